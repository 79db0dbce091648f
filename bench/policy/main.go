// Command policy measures the matcher beside its baselines, in simulation.
//
// Packing follows Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), on Alibaba's
// cluster-trace-gpu-v2023. Waits come from Microsoft's Philly trace (Jeon et al., USENIX ATC 2019).
//
//	go run ./bench/policy -nodes NODES.csv -philly philly.csv PODS.csv...
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/pkg/events"
)

// The paper's method.
const (
	firstSeed   = 42
	fillPercent = 130
)

const phillyFleet = "nodes: [{name: node, count: 64, gpus: [{name: V100-32GB, count: 8}], cpu: 64, memory: 512GB}]"

func main() {
	nodes := flag.String("nodes", "", "the Alibaba trace's node list, a CSV `file`")
	philly := flag.String("philly", "", "the Philly trace, a CSV `file`")
	seeds := flag.Int("seeds", 10, "how many seeds to average")
	flag.Parse()
	if (flag.NArg() == 0 && *philly == "") || (flag.NArg() > 0 && *nodes == "") || *seeds < 1 {
		flag.Usage()
		os.Exit(2)
	}
	var err error
	for _, pods := range flag.Args() {
		if err == nil {
			err = packing(*nodes, pods, *seeds)
		}
	}
	if err == nil && *philly != "" {
		err = waits(*philly)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "policy:", err)
		os.Exit(1)
	}
}

func readJobs(path string, nodes []events.Node) ([]sim.Arrival, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	trace, err := sim.ReadTrace(path, data, len(nodes[0].GPUs))
	return trace.Arrivals, err
}

func packing(nodesPath, podsPath string, seeds int) error {
	data, err := os.ReadFile(nodesPath)
	if err != nil {
		return err
	}
	nodes, err := sim.ReadFleet(nodesPath, data)
	if err != nil {
		return err
	}
	pods, err := readJobs(podsPath, nodes)
	if err != nil {
		return err
	}
	for _, policy := range []sim.Policy{sim.Berth, sim.BestFit} {
		var result *sim.Result
		var allocations []float64
		var sum float64
		var slowest time.Duration
		for seed := range int64(seeds) {
			began := time.Now()
			setup := sim.Setup{Nodes: nodes, Policy: policy, DropUnplaced: true}
			result, err = sim.Run(context.Background(), setup, sim.Fill(pods, nodes, fillPercent, firstSeed+seed))
			if err != nil {
				return err
			}
			allocations = append(allocations, result.ByDemand[100])
			sum += result.ByDemand[100]
			slowest = max(slowest, time.Since(began))
		}
		fmt.Printf("%s  %-8s  allocation at 100%% demand %.2f%% (seeds from %.2f to %.2f), slowest seed %.1fs\n",
			filepath.Base(podsPath), result.Policy, sum/float64(seeds),
			slices.Min(allocations), slices.Max(allocations), slowest.Seconds())
	}
	return nil
}

func waits(path string) error {
	nodes, err := sim.ReadFleet("fleet", []byte(phillyFleet))
	if err != nil {
		return err
	}
	jobs, err := readJobs(path, nodes)
	if err != nil {
		return err
	}
	for _, policy := range []sim.Policy{sim.Berth, sim.FIFO, sim.Greedy} {
		began := time.Now()
		result, err := sim.Run(context.Background(), sim.Setup{Nodes: nodes, Policy: policy}, jobs)
		if err != nil {
			return err
		}
		all, gangs := result.Waits, result.GangWaits
		fmt.Printf("%s  %-8s  %d of %d started; wait: mean %s, p99 %s; gangs: mean %s, p99 %s; took %.1fs\n",
			filepath.Base(path), result.Policy, result.Started, result.Jobs,
			sim.Span(all.Mean), sim.Span(all.P99), sim.Span(gangs.Mean), sim.Span(gangs.P99),
			time.Since(began).Seconds())
		for _, size := range result.BySize {
			fmt.Printf("    %-15s mean %s, p99 %s\n", size.Name, sim.Span(size.Mean), sim.Span(size.P99))
		}
	}
	return nil
}
