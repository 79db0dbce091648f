package study

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/pkg/events"
)

// maxTraceBytes is room for a log of some million jobs.
const maxTraceBytes = 16 << 30

// simFlags is what berth sim is asked.
type simFlags struct {
	*app
	fleet, jobs, teams, config, policy, events, report string
	addFleets                                          []string
	dropUnplaced                                       bool
	fill                                               int
	seed                                               int64
}

func (a *app) sim() *cobra.Command {
	command := &cobra.Command{
		Use:   "sim --fleet FILE --jobs FILE",
		Short: "Replay jobs through the real intake and matcher in virtual time",
		Long: `Replay jobs through the real intake and matcher in virtual time, with no stack. The jobs are
JSON lines like {"at": 0, "duration": 3600, "spec": {"resources": {"gpu": "H100:8"}}}, the
CSV of the Alibaba or the Philly trace, or the output of berth events --all, which also brings
the fleet, the teams and the settings.`,
		Example: `  berth sim --fleet examples/fleet.yaml --jobs examples/sim/jobs.jsonl --report report.html
  berth events --all > log.jsonl && berth sim --jobs log.jsonl --add-fleet examples/sim/more-h100s.yaml`,
		Args: cobra.NoArgs,
	}
	s, flags := &simFlags{app: a}, command.Flags()
	flags.SortFlags = false
	flags.StringVar(&s.fleet, "fleet", "", "a fleet `file`, or the Alibaba trace's node list")
	flags.StringVar(&s.jobs, "jobs", "", "the `file` of jobs, or - for standard input")
	flags.StringArrayVar(&s.addFleets, "add-fleet", nil, "a `file` of further nodes")
	flags.StringVar(&s.teams, "teams", "", "a `file` of teams' weights, quotas and ceilings")
	flags.StringVar(&s.config, "config", "", "a settings `file`")
	flags.StringVar(&s.policy, "policy", "berth", "berth, or a `baseline`: best-fit, fifo or greedy")
	flags.BoolVar(&s.dropUnplaced, "drop-unplaced", false, "discard a job that cannot start on arrival")
	flags.IntVar(&s.fill, "fill", 0,
		"test packing alone: shuffle the jobs, cut or draw more until they ask for this `percent` of the GPUs, "+
			"let none end or wait")
	flags.Int64Var(&s.seed, "seed", 42, "the `number` that --fill shuffles by")
	flags.StringVar(&s.events, "events", "", "write the resulting events to this `file`, one on each line")
	flags.StringVar(&s.report, "report", "", "write an HTML report with plots to this `file`")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if flags.Changed("seed") && s.fill == 0 {
			return console.Usagef("--seed goes with --fill; without it, nothing in a simulation is random")
		}
		setup, arrivals, err := s.read()
		if err != nil {
			return err
		}
		return s.simulate(command.Context(), setup, arrivals)
	}
	return command
}

func (s *simFlags) check() error {
	inputs := append([]string{s.fleet, s.jobs, s.teams, s.config}, s.addFleets...)
	for _, output := range []string{s.events, s.report} {
		written, err := os.Stat(output)
		if err == nil && slices.ContainsFunc(inputs, func(input string) bool {
			read, err := os.Stat(input)
			return err == nil && read.Mode().IsRegular() && os.SameFile(read, written)
		}) {
			return console.Usagef("%s is an input, and would be overwritten; write to another file", output)
		}
	}
	switch {
	case s.jobs == "":
		return console.Usagef("give the jobs with --jobs FILE")
	case s.events != "" && s.events == s.report:
		return console.Usagef("--events and --report are the same file; give each its own")
	case s.fill < 0 || s.fill > 1000:
		return console.Usagef("--fill %d is out of range; give a percentage up to 1000, like 130", s.fill)
	case !slices.Contains(Policies(), s.policy):
		return console.Usagef("--policy %q is not known; give berth, best-fit, fifo or greedy", s.policy)
	}
	return nil
}

func (s *simFlags) read() (setup sim.Setup, arrivals []sim.Arrival, err error) {
	if err := s.check(); err != nil {
		return setup, nil, err
	}
	gpusPerNode := 0
	for _, path := range append([]string{s.fleet}, s.addFleets...) {
		nodes, err := console.ReadWith(s.App, path, sim.ReadFleet)
		if err != nil {
			return setup, nil, err
		}
		for _, node := range nodes {
			setup.Nodes = append(setup.Nodes, node)
			gpusPerNode = max(gpusPerNode, len(node.GPUs))
		}
	}
	name, data, err := s.ReadUpTo(s.jobs, maxTraceBytes)
	if err != nil {
		return setup, nil, err
	}
	trace, err := sim.ReadTrace(name, data, gpusPerNode)
	if err != nil {
		return setup, nil, err
	}
	if s.fleet == "" {
		setup.Nodes = append(trace.Nodes, setup.Nodes...)
	}
	if len(setup.Nodes) == 0 {
		return setup, nil, console.Usagef(
			"give the nodes with --fleet FILE; only the output of berth events brings its own, " +
				"unless the log has been trimmed")
	}
	named := map[string]bool{}
	for _, node := range setup.Nodes {
		if named[node.Name] {
			return setup, nil, console.Usagef("two nodes are called %s; rename the one that --add-fleet brings",
				node.Name)
		}
		named[node.Name] = true
	}
	if err := s.readPolicy(&setup, trace); err != nil {
		return setup, nil, err
	}
	setup.DropUnplaced = s.dropUnplaced || s.fill > 0
	arrivals = trace.Arrivals
	if s.fill > 0 {
		arrivals = sim.Fill(arrivals, setup.Nodes, s.fill, s.seed)
	}
	s.warnOfIdleTeams(setup.Teams[len(trace.Teams):], arrivals)
	return setup, arrivals, nil
}

// warnOfIdleTeams catches a slip in a team's name, which would pass for a change without effect.
func (s *simFlags) warnOfIdleTeams(teams []events.Team, arrivals []sim.Arrival) {
	for _, team := range teams {
		if !slices.ContainsFunc(arrivals, func(arrival sim.Arrival) bool { return arrival.Team == team.Name }) {
			s.Notef("warning: %s sets the team %s, which has no job here", s.teams, team.Name)
		}
	}
}

// readPolicy puts the files of teams and settings over what the trace brings.
func (s *simFlags) readPolicy(setup *sim.Setup, trace sim.Trace) error {
	if s.policy != "berth" {
		setup.Policy = sim.Policy(s.policy)
	}
	settings, err := console.ReadWith(s.App, s.config, stack.Kinds.ReadSettings)
	setup.Rules = stack.Kinds.Rules()
	setup.Settings = trace.Settings
	if s.config != "" {
		setup.Settings = settings.Policy
	}
	if err != nil {
		return err
	}
	teams, err := console.ReadWith(s.App, s.teams, func(name string, data []byte) ([]events.Team, error) {
		return config.ReadTeams(name, data, func(team string) (known events.Team) {
			i := slices.IndexFunc(trace.Teams, func(logged events.Team) bool { return logged.Name == team })
			if i >= 0 {
				known = trace.Teams[i]
			}
			return known
		})
	})
	setup.Teams = append(trace.Teams, teams...)
	return err
}

// writing calls use with a file that is created first, so that a bad path fails before a long run.
func (a *app) writing(path string, use func(io.Writer) error) error {
	switch path {
	case "":
		return use(nil)
	case "-":
		return use(a.Out)
	}
	file, err := os.Create(path)
	if err != nil {
		return console.Usagef("cannot write %s: %v", path, errors.Unwrap(err))
	}
	buffered := bufio.NewWriter(file)
	return errors.Join(use(buffered), buffered.Flush(), file.Close())
}

func (s *simFlags) simulate(ctx context.Context, setup sim.Setup, arrivals []sim.Arrival) error {
	said := time.Now()
	setup.Progress = func(arrived int) {
		if time.Since(said) > time.Second {
			said = time.Now()
			s.Notef("%d of %d jobs have arrived (%d%%)", arrived, len(arrivals), 100*arrived/len(arrivals))
		}
	}
	var result *sim.Result
	err := s.writing(s.report, func(report io.Writer) error {
		err := s.writing(s.events, func(facts io.Writer) (err error) {
			if facts != nil {
				setup.Fact = func(fact events.Event) error { return console.WriteJSON(facts, fact) }
			}
			result, err = sim.Run(ctx, setup, arrivals)
			return err
		})
		if err != nil || report == nil {
			return err
		}
		return result.WriteHTML(report, filepath.Base(s.jobs))
	})
	if err != nil || s.events == "-" || s.report == "-" {
		return err
	}
	return s.Result(result, func() {
		s.Table("", result.Summary())
		if !setup.DropUnplaced && result.Started > 0 {
			_, _ = fmt.Fprintln(s.Out)
			s.Table("",
				slices.Concat(sim.WaitRows("SIZE", append(result.BySize, result.Waits)), [][]string{make([]string, 7)},
					sim.WaitRows("TEAM", result.ByTeam)))
		}
	})
}

func Policies() []string {
	return []string{"berth", string(sim.BestFit), string(sim.FIFO), string(sim.Greedy)}
}
