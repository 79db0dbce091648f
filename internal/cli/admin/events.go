package admin

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/support/printable"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const recentFacts = 100

func (a *app) events() *cobra.Command {
	command := &cobra.Command{
		Use:   "events",
		Short: "Print what has happened, or follow it",
		Long: `Print the facts that you may see: readable lines on a terminal, and otherwise one CloudEvent on
each line. It starts from the newest 100 in the log; with a filter and without --follow, from the
oldest. Each CloudEvent has its place in the log as logsequence, from which --after resumes without a gap.`,
		Example: `  berth events --follow
  berth events --job llama-sft
  berth events --node gpu-7 --type gpu,job.finished --since 2d
  berth events --all | jq -r .type`,
		Args: cobra.NoArgs,
	}
	var query events.EventsQuery
	flags := command.Flags()
	all := flags.BoolP("all", "a", false, "start from the oldest fact that is kept")
	after := flags.Uint64("after", 0, "start after this `sequence`")
	flags.BoolVarP(&query.Wait, "follow", "f", false, "wait for new facts")
	flags.StringVar(&query.Job, "job", "", "only this `job`'s facts, from its first")
	flags.StringVar(&query.Team, "team", "", "only this `team`'s facts; capacity is under fleet")
	flags.StringVar(&query.Node, "node", "",
		"only the facts about this `node`, and about what is placed or reserved there")
	flags.StringSliceVar(&query.Types, "type", nil, "only these `types`, like job.placed or node")
	resolvePeriod := a.PeriodFlags(flags, &query.Since, &query.Until)
	readable := flags.Bool("text", false, "print readable lines, also into a pipe or a file")
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
		filtered := query.Team != "" || query.Node != "" || len(query.Types) > 0 || query.Until != ""
		switch {
		case flags.Changed("after") && *all, query.Since != "" && (*all || flags.Changed("after")):
			return console.Usagef("--all, --after and --since each say where to start; keep one")
		case query.Wait && query.Until != "":
			return console.Usagef("--follow has no end, and --until gives one; keep one")
		case *readable && a.JSON:
			return console.Usagef("--text and --json both say how to print; keep one")
		case flags.Changed("after"):
			query.After = after
		case !*all && query.Job == "" && query.Since == "" && (query.Wait || !filtered):
			query.Last = new(uint64(recentFacts))
		}
		if err := resolvePeriod(); err != nil {
			return err
		}
		forPeople := *readable || (!a.JSON && console.IsTerminal(a.Stdout))
		found := false
		err := berth.Events(ctx, query, func(fact events.Event) error {
			found = true
			if forPeople {
				_, err := fmt.Fprintln(a.Out, printable.Line(factLine(fact)))
				return err
			}
			return console.WriteJSON(a.Out, fact)
		})
		if err == nil && forPeople && !found {
			a.Notef("no fact matches")
		}
		return err
	})
	return command
}
