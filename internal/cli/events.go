package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const recentFacts = 100

func (a *app) events() *cobra.Command {
	command := &cobra.Command{
		Use:   "events",
		Short: "Print the facts in the log, one CloudEvent on each line",
		Long: `Print the facts that you may see, one CloudEvent on each line, from the newest 100 in the log
on. Each has its place in the log as logsequence, from which --after resumes without a gap.`,
		Example: `  berth events --follow
  berth events --all | jq -r .type
  berth events --job llama-sft`,
		Args: cobra.NoArgs,
	}
	var query events.EventsQuery
	flags := command.Flags()
	all := flags.BoolP("all", "a", false, "start from the oldest fact that is kept")
	after := flags.Uint64("after", 0, "start after this `sequence`")
	flags.BoolVarP(&query.Wait, "follow", "f", false, "wait for new facts")
	flags.StringVar(&query.Job, "job", "", "only this `job`'s facts, from its first")
	command.RunE = a.connected(func(ctx context.Context, berth *client.Client, _ []string) error {
		switch {
		case flags.Changed("after") && *all:
			return usagef("--all and --after both say where to start; keep one")
		case flags.Changed("after"):
			query.After = after
		case !*all && query.Job == "":
			query.Last = new(uint64(recentFacts))
		}
		encoder := newEncoder(a.Out)
		return berth.Events(ctx, query, func(fact events.Event) error { return encoder.Encode(fact) })
	})
	return command
}
