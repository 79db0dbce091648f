//go:build linux

// Command peers measures berth, kube-scheduler and Slurm one after the other, on this machine
// and on the disk of TMPDIR, and prints the ratios. Slurm takes root.
//
//	PATH=$(.ci/tools peers) go run ./bench/peers -berth bin/berth
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"
)

type options struct {
	berth                          string
	rows                           []string
	nodes, jobs, singles           int
	largeNodes, largeJobs, maxPods int
	noops, starts, queued          int
}

// figures is what either side has measured on one fleet.
type figures struct {
	PerSecond float64
	// Median is in milliseconds, for one job at a time.
	Median float64
	// AttachedMedian is Median for Slurm's srun.
	AttachedMedian float64
	// StepMedian is for srun true inside a job, and ListMedian for squeue.
	StepMedian, ListMedian float64
}

var allRows = []string{"place", "large", "run", "sbatch"}

func main() {
	var o options
	flag.StringVar(&o.berth, "berth", "", "the berth `binary`")
	rows := flag.String("rows", strings.Join(allRows, ","),
		"what to measure: placing, placing on the large fleet, running no-op jobs, and Slurm's commands")
	flag.IntVar(&o.nodes, "nodes", 1200, "place: nodes of 8 GPUs")
	flag.IntVar(&o.jobs, "jobs", 4000, "place: one-GPU jobs in the burst")
	flag.IntVar(&o.singles, "singles", 100, "place, large: jobs that go first, one at a time")
	flag.IntVar(&o.largeNodes, "large-nodes", 12_000, "large: nodes of 8 GPUs")
	flag.IntVar(&o.largeJobs, "large-jobs", 40_000, "large: one-GPU jobs in the burst")
	flag.IntVar(&o.maxPods, "max-pods", 40_000, "give kube-scheduler no larger burst than this")
	flag.IntVar(&o.noops, "noops", 2000, "run: no-op jobs in the burst")
	flag.IntVar(&o.starts, "starts", 21, "run: jobs that go first, one at a time")
	flag.IntVar(&o.queued, "queued", 10_000, "sbatch: jobs that squeue lists")
	timeout := flag.Duration("timeout", time.Hour, "when to give up")
	flag.Parse()
	o.rows = strings.Split(*rows, ",")
	unknown := slices.ContainsFunc(o.rows, func(row string) bool { return !slices.Contains(allRows, row) })
	if o.berth == "" || unknown || flag.NArg() > 0 ||
		min(o.nodes, o.jobs, o.singles, o.largeNodes, o.largeJobs, o.maxPods, o.noops, o.starts, o.queued) < 1 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	measure := compare
	if os.Getenv(isolatedVariable) != "" {
		measure = reportIsolatedSlurm
	}
	err := measure(ctx, o, os.Stdout)
	cancel()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

// comparison is the table so far, and what each side does for its figures.
type comparison struct {
	options
	table *tabwriter.Writer
	notes []string
	slurm func() (figures, error) // two rows share one measurement
}

// compare also prints the rows that came before an error.
func compare(ctx context.Context, o options, out io.Writer) (err error) {
	c := &comparison{options: o, table: tabwriter.NewWriter(out, 0, 0, 3, ' ', 0), notes: []string{berthDoes}}
	c.slurm = sync.OnceValues(func() (figures, error) { return measureSlurm(ctx) })
	_, _ = fmt.Fprintln(c.table, "Measure\tberth\tPeer\tRatio")
	for _, row := range o.rows {
		switch row {
		case "place":
			err = c.place(ctx, o.nodes, o.jobs)
		case "large":
			err = c.place(ctx, o.largeNodes, o.largeJobs)
		case "run":
			err = c.run(ctx)
		case "sbatch":
			err = c.commands(ctx)
		}
		if err != nil {
			break
		}
	}
	err = errors.Join(err, c.table.Flush())
	_, _ = fmt.Fprintf(out, "\n%s\n", strings.Join(c.notes, "\n\n"))
	return err
}

func (c *comparison) place(ctx context.Context, nodes, jobs int) error {
	if jobs+c.singles > nodes*gpusPerNode {
		return fmt.Errorf("%d jobs do not fit on %d nodes", jobs+c.singles, nodes)
	}
	own, err := measureBerth(ctx, c.berth, "place", nodes, jobs, c.singles)
	if err != nil {
		return err
	}
	pods := min(jobs, c.maxPods)
	peer, err := measureKubernetes(ctx, nodes, pods, c.singles)
	if err != nil {
		return fmt.Errorf("kube-scheduler: %w", err)
	}
	name := "kube-scheduler"
	if pods < jobs {
		name += fmt.Sprintf(" with only %d pods", pods)
	}
	c.addRate(fmt.Sprintf("Submit to placed, durable: %d one-GPU jobs on %d nodes", jobs, nodes), own.PerSecond, name,
		peer.PerSecond)
	members, err := measureBerth(ctx, c.berth, "members", nodes, jobs, c.singles)
	if err != nil {
		return err
	}
	c.addRate("The same, as the members of an array", members.PerSecond, name, peer.PerSecond)
	c.addTime("The same, one job at a time, median", own.Median, "kube-scheduler", peer.Median)
	c.note(kubernetesDoes)
	return nil
}

func (c *comparison) run(ctx context.Context) error {
	own, err := measureBerth(ctx, c.berth, "run", 1, c.noops, c.starts)
	if err != nil {
		return err
	}
	peer, err := c.slurm()
	if err != nil {
		return fmt.Errorf("slurm: %w", err)
	}
	c.addRate(fmt.Sprintf("Submit to finished: %d no-op jobs on one host with %d slots", c.noops, slots), own.PerSecond,
		"Slurm", peer.PerSecond)
	c.addTime("Submit to process start on an idle host, median", own.Median, "Slurm's sbatch", peer.Median)
	c.addTime("The same, beside a client that must stay attached", own.Median, "Slurm's srun", peer.AttachedMedian)
	c.note(slurmDoes)
	return nil
}

func (c *comparison) commands(ctx context.Context) error {
	own, err := measureBerthsCommands(ctx, c.options)
	if err != nil {
		return err
	}
	peer, err := c.slurm()
	if err != nil {
		return fmt.Errorf("slurm: %w", err)
	}
	c.addTime("sbatch to the script's start, median", own.Median, "Slurm", peer.Median)
	c.addTime("srun true inside a job, median", own.StepMedian, "Slurm", peer.StepMedian)
	c.addTime(fmt.Sprintf("squeue with %d jobs, median", c.queued), own.ListMedian, "Slurm", peer.ListMedian)
	c.addRate(fmt.Sprintf("An sbatch array of %d no-op jobs", c.noops), own.PerSecond, "Slurm", peer.PerSecond)
	c.note(slurmDoes)
	c.note(commandsDo)
	return nil
}

func (c *comparison) addRate(measure string, own float64, peer string, theirs float64) {
	_, _ = fmt.Fprintf(c.table, "%s\t%.0f/s\t%s, %.0f/s\t%.1fx\n", measure, own, peer, theirs, own/theirs)
}

func (c *comparison) addTime(measure string, own float64, peer string, theirs float64) {
	_, _ = fmt.Fprintf(c.table, "%s\t%.1f ms\t%s, %.1f ms\t%.1fx\n", measure, own, peer, theirs, theirs/own)
}

func (c *comparison) note(text string) {
	if !slices.Contains(c.notes, text) {
		c.notes = append(c.notes, text)
	}
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// medianOf times so many tries, and gives milliseconds.
func medianOf(tries int, try func(number int) (time.Duration, error)) (_ float64, err error) {
	times := make([]time.Duration, tries)
	for i := 0; i < tries && err == nil; i++ {
		times[i], err = try(i)
	}
	slices.Sort(times)
	return times[(tries-1)/2].Seconds() * 1000, err
}
