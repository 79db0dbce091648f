package study

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/bench"
	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

type benchFlags struct {
	*app
	bench.Options
	stack   bench.Local
	local   bool
	trace   string
	against string
}

func (a *app) bench() *cobra.Command {
	var names, lines []string
	for _, scenario := range bench.Scenarios() {
		names = append(names, scenario.Name)
		lines = append(lines, fmt.Sprintf("  %-8s %s", scenario.Name, scenario.About))
	}
	command := &cobra.Command{
		Use:   "bench [SCENARIO]",
		Short: "Measure a stack: rate, latency, processor time and memory",
		Long: `Send real jobs to the stack that is running, or with --local to a throwaway one with simulated nodes.
The default scenario is run. Processor time and memory are those of the stack's processes on this
machine, without its tasks and their supervisors.

` + strings.Join(lines, "\n"),
		Example: `  berth bench --jobs 200
  berth bench place --local --nodes 12000 --jobs 40000`,
		ValidArgs: names, Args: console.Arguments(0, 1, "at most one scenario"),
	}
	b, flags := &benchFlags{app: a}, command.Flags()
	flags.IntVar(&b.Jobs, "jobs", 0, "how many jobs to send (default: the scenario's, or all of --trace)")
	flags.StringVar(&b.trace, "trace", "", "take the jobs' needs from this `file`, in a format that berth sim reads")
	flags.IntVar(&b.Window, "window", 1000, "how many requests await their verdict at once")
	flags.IntVar(&b.Singles, "singles", 100, "how many jobs to time one at a time")
	flags.DurationVar(&b.Rest, "rest", 40*time.Second, "for how long to watch a stack at rest")
	flags.BoolVar(&b.local, "local", false, "start a throwaway stack, in a folder under TMPDIR")
	flags.IntVar(&b.Nodes, "nodes", 0, "with --local: how many nodes (default: the scenario's)")
	flags.StringVar(&b.stack.Fleet, "fleet", "", "with --local: take the nodes from this `file`")
	flags.BoolVar(&b.stack.Cluster, "cluster", false, "with --local: use three servers; needs nats-server")
	flags.DurationVar(&b.stack.SyncDelay, "sync-delay", 0, "with --local: add this to each disk sync; needs strace")
	flags.StringVar(&b.stack.Profile, "profile", "",
		"with --local: write the services' profiles to this `folder`, and skip the audit")
	flags.StringVar(&b.against, "against", "",
		"with --local: also measure this other berth, a `file`, and compare the two")
	command.RunE = func(_ *cobra.Command, args []string) error {
		chosen := slices.Index(names, append(args, names[0])[0])
		if chosen < 0 {
			return console.Usagef("there is no scenario %q; they are %s", args[0], strings.Join(names, ", "))
		}
		b.Scenario = bench.Scenarios()[chosen]
		if err := b.check(); err != nil {
			return err
		}
		if err := b.read(); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		report, err := b.measure(ctx)
		if err != nil && len(report.Figures) <= 1 {
			return err
		}
		// What was measured before a failure may have taken long.
		return cmp.Or(err, a.Result(report, func() {
			rows := [][]string{{"scenario", report.Scenario}}
			for _, figure := range report.Figures {
				rows = append(rows, []string{strings.ReplaceAll(figure.Name, "_", " "), figure.Text()})
			}
			a.Table("", rows)
		}))
	}
	return command
}

func (b *benchFlags) measure(ctx context.Context) (bench.Report, error) {
	if b.against == "" {
		return bench.Run(ctx, b.Options)
	}
	other, err := exec.LookPath(b.against)
	if err != nil {
		return bench.Report{}, console.Usagef("--against: %v", err)
	}
	return bench.Compare(ctx, b.Options, other)
}

func (b *benchFlags) check() error {
	name := b.Scenario.Name
	switch {
	case min(b.Jobs, b.Nodes, int(b.stack.SyncDelay)) < 0 || min(b.Window, b.Singles, int(b.Rest)) < 1:
		return console.Usagef(
			"--jobs, --nodes and --sync-delay cannot be negative, and --window, --singles and --rest must be above 0")
	case !b.local && !b.Scenario.Shared:
		return console.Usagef("%s needs a stack of its own; add --local", name)
	case !b.local && (b.stack != bench.Local{} || b.Nodes > 0):
		return console.Usagef(
			"--nodes, --fleet, --cluster, --sync-delay and --profile shape a throwaway stack; add --local")
	case b.stack.Fleet != "" && (b.Nodes > 0 || !b.Scenario.Shared):
		return console.Usagef("--fleet is for run, place, output and idle, without --nodes")
	case b.against != "" && !b.local:
		return console.Usagef("--against starts two throwaway stacks; add --local")
	case b.trace != "" && name != "run" && name != "place":
		return console.Usagef("--trace is for run and place")
	case b.stack.Cluster && slices.Contains([]string{"agents", "history", "stall"}, name):
		return console.Usagef("%s measures the embedded server; leave --cluster out", name)
	}
	return nil
}

func (b *benchFlags) read() (err error) {
	trace, err := console.ReadWith(b.App, b.trace,
		func(name string, data []byte) (sim.Trace, error) { return sim.ReadTrace(name, data, 8) })
	if err != nil {
		return err
	}
	for _, arrival := range trace.Arrivals {
		// Only what a job needs is kept, so that a recorded command never runs again.
		job := events.JobSpec{
			Command:   events.Command{Args: []string{"true"}},
			Nodes:     arrival.Spec.Nodes,
			Resources: arrival.Spec.Resources,
			Time:      arrival.Spec.Time,
		}
		for _, pool := range arrival.Spec.Pools {
			job.Pools = append(job.Pools, events.Pool{Name: pool.Name, Nodes: pool.Nodes, Resources: pool.Resources})
		}
		b.Specs = append(b.Specs, job)
	}
	var told time.Time
	var last string
	b.Progress = func(format string, args ...any) {
		if format != last || time.Since(told) > 900*time.Millisecond {
			told, last = time.Now(), format
			b.Notef(format, args...)
		}
	}
	if !b.local {
		b.Config, err = client.LoadConfig(b.Getenv)
		if err != nil {
			return fmt.Errorf("%w\nTo measure a throwaway stack: berth bench --local", err)
		}
		b.PID = stack.ProcessOf(client.Home(b.Getenv), b.Config)
		return nil
	}
	if _, err := b.ReadFleet(b.stack.Fleet); err != nil {
		return err
	}
	b.Local, b.stack.Path, b.stack.Logs = &b.stack, b.Getenv("PATH"), b.Err
	b.stack.Executable, err = os.Executable()
	return err
}
