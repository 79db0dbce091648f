// Command trace measures a real berth up. It sends the pods of Alibaba's
// cluster-trace-gpu-v2023 (Weng et al., "Beware of Fragmentation", USENIX ATC 2023) as jobs,
// runs them as short processes on that trace's nodes, and audits the facts.
//
//	go run ./bench/trace -berth bin/berth -nodes openb_node_list_gpu_node.csv -pods openb_pod_list_gpuspec33.csv
//
// It needs Linux, and exits with 1 on any fault.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

type options struct {
	berth, nodes, pods   string
	jobs, senders, tries int
	sleep, timeout       time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.berth, "berth", "", "the berth `binary`")
	flag.StringVar(&o.nodes, "nodes", "", "the trace's node list, a CSV `file`")
	flag.StringVar(&o.pods, "pods", "", "the trace's pod list, a CSV `file`")
	flag.IntVar(&o.jobs, "jobs", 2000, "how many pods to send, of those that ask for whole GPUs or none")
	flag.IntVar(&o.senders, "senders", 64, "how many requests are in flight")
	flag.IntVar(&o.tries, "tries", 7, "how often to time run --local")
	flag.DurationVar(&o.sleep, "sleep", 0, "how long each job runs (default: it runs true)")
	flag.DurationVar(&o.timeout, "timeout", 10*time.Minute, "when to give up")
	flag.Parse()
	if o.berth == "" || o.nodes == "" || o.pods == "" || min(o.jobs, o.senders, o.tries) < 1 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, os.Stdout)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "trace:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	fleet, nodesErr := readNodes(o.nodes)
	jobs, podsErr := readPods(o.pods, o.jobs, o.sleep)
	berth, pathErr := filepath.Abs(o.berth)
	if err := errors.Join(nodesErr, podsErr, pathErr); err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", "berth-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	site := site{berth: berth, folder: folder}
	printf := func(label, format string, args ...any) {
		_, _ = fmt.Fprintf(out, "%-20s %s\n", label, fmt.Sprintf(format, args...))
	}

	local, err := site.timeLocalRun(ctx, o.tries)
	if err != nil {
		return err
	}
	printf("run --local -- true", "%s (median of %d)", local.Round(time.Millisecond), o.tries)
	idle, err := site.idleMemory(ctx)
	if err != nil {
		return err
	}
	printf("idle up", "%d MiB resident", idle>>20)

	r, err := site.replay(ctx, fleet, jobs, o.senders)
	if err != nil {
		return err
	}
	printf("fleet", "%d nodes, ready in %s", len(fleet.Nodes), r.startup.Round(time.Millisecond))
	printf("accepted", "%d jobs in %s", r.audit.Jobs, r.accepting.Round(time.Millisecond))
	if len(r.tooLarge) > 0 {
		printf("refused", "%d that no node could hold: %s", len(r.tooLarge), strings.Join(r.tooLarge, ", "))
	}
	printf("finished", "%d jobs in %s: %.1f jobs/s", r.audit.Jobs, r.elapsed.Round(time.Millisecond), float64(r.audit.Jobs)/r.elapsed.Seconds())
	printf("processor time", "%s in up, %s in supervisors and tasks", r.cpuUp, r.cpuTasks)
	printf("peak memory", "%d MiB in up (VmHWM), %d MiB with its supervisors (PSS, sampled)", r.peakUp>>20, r.peakAll>>20)
	printf("audit", "%d facts, %d placements, at most %d at once, %d void, %d faults",
		r.facts, r.audit.Placements, r.audit.PeakAttempts, len(r.audit.Voided), len(r.audit.Faults))
	for _, finding := range r.audit.Faults {
		r.faults = append(r.faults, errors.New(finding.String()))
	}
	return errors.Join(r.faults...)
}
