package jobs

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const selectorHelp = `

A job is named by its ID, a prefix of that, or its name. An array's name means all of it, and
'grid[4]' or 'grid[3-7]' some members. Selectors take your own jobs, unless --user or --team is given.`

// selection is the jobs that a command names or selects. Every command on jobs has the same flags for that.
type selection struct {
	events.Selector
	states []string
}

func selectorFlags(command *cobra.Command) *selection {
	s, flags := &selection{}, command.Flags()
	flags.StringVar(&s.Name, "name", "", "every job with this `name`")
	flags.StringVar(&s.Tag, "tag", "", "the jobs with this `tag`")
	flags.StringSliceVar(&s.states, "state", nil, "only the jobs in these `states`, like queued or failed")
	flags.StringVar(&s.User, "user", "", "this `user`'s jobs")
	flags.StringVar(&s.Team, "team", "", "this `team`'s jobs")
	flags.StringVar(&s.Node, "node", "", "only the jobs that run on this `node`, or that ended there")
	return s
}

// selectJobs is for a command that needs at least one job.
func selectJobs(command *cobra.Command) *selection {
	s := selectorFlags(command)
	command.Args = func(_ *cobra.Command, args []string) error { return s.require(command, args) }
	return s
}

// read takes the command's arguments as references.
func (s *selection) read(command *cobra.Command, references []string) error {
	// An unset variable in a script must not widen the selection.
	for _, name := range []string{"name", "tag", "state", "user", "team", "node"} {
		flag := command.Flags().Lookup(name)
		if flag.Changed && (flag.Value.String() == "" || flag.Value.String() == "[]") {
			return errors.New("--" + name + " is empty")
		}
	}
	s.Jobs = references
	for _, state := range s.states {
		s.States = append(s.States, events.State(state))
	}
	return nil
}

func (s *selection) require(command *cobra.Command, references []string) error {
	err := s.read(command, references)
	if err == nil && s.IsZero() {
		err = errors.New("name a job, or select some with --name, --tag, --state, --user, --team or --node")
	}
	return err
}

// isOne reports whether the selection is one reference and nothing else.
func (s *selection) isOne() bool {
	rest := s.Selector
	rest.Jobs = nil
	return len(s.Jobs) == 1 && rest.IsZero()
}

// rows returns what is selected, with one entry for an array. A slip in one name selects nothing.
func (s *selection) rows(ctx context.Context, berth *client.Client, purpose events.Purpose) ([]events.Job, error) {
	query := s.Query(purpose)
	query.Arrays = true
	return berth.Jobs(ctx, query)
}

// find is rows for a command that only reads.
func (a *app) find(ctx context.Context, berth *client.Client, s *selection) ([]events.Job, error) {
	if !s.isOne() {
		rows, err := s.rows(ctx, berth, "")
		if err == nil && len(rows) == 0 {
			err = errors.New("no job matches")
		}
		return rows, err
	}
	job, err := berth.Job(ctx, s.Jobs[0])
	if len(job.Namesakes) > 0 {
		a.Notef("this is the newest %s; others of that name ran beside it: %s", job.Name,
			console.Summarize(job.Namesakes, 3))
	}
	return []events.Job{job}, err
}

// eachAgain visits some rows as they stand now: as rows again, or with each member on its own.
// It goes by their IDs, since a name may have passed to a newer job.
func eachAgain(
	ctx context.Context,
	berth *client.Client,
	rows []events.Job,
	asRows bool,
	visit func(events.Job) error,
) error {
	const mostBytes = 4 << 10 // of one query, below the least that limits.request_size can be
	for len(rows) > 0 {
		query := events.JobsQuery{Arrays: asRows}
		for size := 0; len(rows) > 0 && size < mostBytes; rows = rows[1:] {
			query.Jobs = append(query.Jobs, rows[0].Reference())
			size += len(query.Jobs[len(query.Jobs)-1])
		}
		if err := berth.EachJob(ctx, query, visit); err != nil {
			return err
		}
	}
	return nil
}

// printSelected prints how some rows stand now.
// As JSON, one named job is an object, and anything else a list with each member.
func (a *app) printSelected(
	ctx context.Context,
	berth *client.Client,
	s *selection,
	rows []events.Job,
	asRows bool,
) error {
	if !a.JSON {
		return eachAgain(ctx, berth, rows, asRows, func(job events.Job) error {
			a.Printf("%s %s", shortReference(job), stateOf(job))
			return nil
		})
	}
	if s.isOne() && !slices.ContainsFunc(rows, isArray) {
		return eachAgain(ctx, berth, rows, false, func(job events.Job) error { return a.Result(job, nil) })
	}
	return a.PrintJSONList(
		func(visit func(events.Job) error) error { return eachAgain(ctx, berth, rows, false, visit) })
}

func isArray(job events.Job) bool { return job.Counts != nil }

// oneOrAll is the JSON of a report: an object for one reference, and otherwise a list.
func oneOrAll[T any](s *selection, reports []T) any {
	if s.isOne() {
		return reports[0]
	}
	return reports
}
