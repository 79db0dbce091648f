// Package bench measures a real stack from outside, through the subjects that any client uses.
// Read bench.go first: it lists the scenarios.
package bench

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// Scenario is one thing to measure.
type Scenario struct {
	Name, About string
	// Nodes and Jobs are its default sizes.
	Nodes, Jobs int
	// Shared says that it leaves a stack as it found it, and so may run on one that is in use.
	Shared bool

	node    func(count int) config.FleetNode
	without string // a service that its own stack leaves out
	apart   bool   // the agent has a process of its own, and all use TLS, as on several machines
	run     func(*runner, context.Context) error
}

// Scenarios lists them, the default first.
func Scenarios() []Scenario {
	return []Scenario{
		{
			Name:   "run",
			About:  "no-op jobs from submit to finished, and from submit to their process",
			Nodes:  1,
			Jobs:   2000,
			Shared: true,
			node:   cpuNodes,
			run:    (*runner).runJobs,
		},
		{
			Name:    "place",
			About:   "one-GPU jobs from submit to placed, in a burst and one at a time",
			Nodes:   1200,
			Jobs:    4000,
			Shared:  true,
			node:    gpuNodes,
			without: "launcher",
			run:     (*runner).placeJobs,
		},
		{
			Name:    "members",
			About:   "the one-GPU members of an array, from submit to placed",
			Nodes:   1200,
			Jobs:    4000,
			node:    gpuNodes,
			without: "launcher",
			run:     (*runner).placeMembers,
		},
		{
			Name:  "xargs",
			About: "no-op jobs through the command line, beside xargs starting the same processes",
			Nodes: 1,
			Jobs:  5000,
			node:  cpuNodes,
			run:   (*runner).besideXargs,
		},
		{
			Name:  "stall",
			About: "the slowest placement in a minute, while many jobs wait, during a snapshot and a stream of why",
			Nodes: 1200,
			Jobs:  100_000,
			node:  gpuNodes,
			run:   (*runner).stall,
		},
		{
			Name:  "backlog",
			About: "how soon a freed GPU is reused and why answers, while many jobs wait",
			Nodes: 1200,
			Jobs:  100_000,
			node:  gpuNodes,
			run:   (*runner).backlog,
		},
		{
			Name:  "array",
			About: "submit, jobs, status and cancel of an array of --jobs members, through the command line",
			Nodes: 4,
			Jobs:  100_000,
			node:  gpuNodes,
			run:   (*runner).array,
		},
		{
			Name:   "output",
			About:  "placing beside a job that prints --jobs lines, which are then read back",
			Nodes:  1,
			Jobs:   13_000_000,
			Shared: true,
			node:   cpuNodes,
			run:    (*runner).output,
		},
		{
			Name:  "files",
			About: "exec, cp, forward, a folder of --jobs files and an output, beside ssh, scp and rsync",
			Nodes: 1,
			Jobs:  10_000,
			node:  cpuNodes,
			apart: true,
			run:   (*runner).transfers,
		},
		{
			Name:  "history",
			About: "memory and the time to restart, as the facts of many jobs go through the log",
			Nodes: 1,
			Jobs:  1_000_000,
			node:  gpuNodes,
			run:   (*runner).history,
		},
		{
			Name:    "agents",
			About:   "the server's cost with --nodes agents at rest, each on a connection of its own",
			Nodes:   1000,
			without: "agent",
			run:     (*runner).agents,
		},
		{
			Name:   "idle",
			About:  "the cost of a stack at rest",
			Shared: true,
			node:   gpuNodes,
			run:    (*runner).idle,
		},
	}
}

// Options shape a run. Sizes that are zero are the scenario's own.
type Options struct {
	Scenario    Scenario
	Nodes, Jobs int
	// Specs, if set, are submitted in place of the scenario's jobs.
	Specs []events.JobSpec
	// Window is how many requests await their verdict at once, and Singles how many jobs are timed one at a time.
	Window, Singles int
	// Rest is for how long a stack at rest is watched.
	Rest time.Duration

	// Local, if set, starts a stack for the run.
	// Otherwise Config reaches one, and PID is its berth up if that is on this machine.
	Local  *Local
	Config client.Config
	PID    int

	Progress func(format string, args ...any)
}

// runner runs one scenario on one stack.
type runner struct {
	Options
	*Report
	pids  []int
	stack *localStack // nil on a stack that it did not start
	berth *client.Client
	load  *load
}

// Run measures a scenario. On a stack of its own, it then audits every fact.
func Run(ctx context.Context, options Options) (report Report, err error) {
	options.Nodes = cmp.Or(options.Nodes, options.Scenario.Nodes)
	if options.Specs != nil {
		options.Specs = options.Specs[:min(len(options.Specs), cmp.Or(options.Jobs, len(options.Specs)))]
	}
	options.Jobs = cmp.Or(len(options.Specs), options.Jobs, options.Scenario.Jobs)
	report.Scenario = options.Scenario.Name
	s := &runner{Options: options, Report: &report}
	if options.Local != nil {
		s.Progress("starting a stack")
		began := time.Now()
		s.stack, err = options.Local.start(ctx, options.Scenario, options.Nodes)
		if err != nil {
			return report, err
		}
		defer func() { err = errors.Join(err, s.stack.close()) }()
		s.Config = s.stack.config
		s.pids = s.stack.pids()
		s.add("stack_ready_seconds", time.Since(began).Seconds())
	} else if options.PID != 0 {
		s.pids = []int{options.PID}
	}
	s.berth, err = client.Connect(s.Config)
	if err != nil {
		return report, err
	}
	defer s.berth.Close()
	s.load, err = openLoad(s.Config, s.Window, s.Progress)
	if err != nil {
		return report, err
	}
	defer s.load.close()
	if s.stack == nil {
		defer func() { err = errors.Join(err, s.cancelLeftovers(context.WithoutCancel(ctx))) }()
	}
	err = options.Scenario.run(s, ctx)
	if err != nil {
		return report, err
	}
	if used, known := usageOf(s.pids); known {
		s.add("memory_mib", mebibytes(used.resident))
		s.add("peak_memory_mib", mebibytes(used.peak))
	}
	if s.stack != nil && s.Local.Profile == "" {
		err = s.audit(ctx)
	}
	return report, err
}

// workload is the given specs, or else the scenario's job so many times.
func (s *runner) workload(job events.JobSpec) []events.JobSpec {
	if s.Specs != nil {
		return s.Specs
	}
	return slices.Repeat([]events.JobSpec{job}, s.Jobs)
}

// Compare runs a scenario with another berth binary too. It adds that one's figures, and their ratios to this one's.
func Compare(ctx context.Context, options Options, other string) (Report, error) {
	report, err := Run(ctx, options)
	if err != nil {
		return report, err
	}
	local := *options.Local
	local.Executable = other
	options.Local = &local
	others, err := Run(ctx, options)
	for _, own := range slices.Clone(report.Figures) {
		at := slices.IndexFunc(others.Figures, func(figure Figure) bool { return figure.Name == own.Name })
		hasUnit := func(unit string) bool { return strings.HasSuffix(own.Name, unit) }
		isCost := slices.ContainsFunc([]string{"seconds", "_mib", "_p50_ms", "_max_ms", "_per_job"}, hasUnit)
		if at >= 0 && own.Value > 0 && isCost {
			report.add("other_"+own.Name, others.Figures[at].Value)
			report.add("other_over_own_"+own.Name, others.Figures[at].Value/own.Value)
		}
	}
	return report, err
}
