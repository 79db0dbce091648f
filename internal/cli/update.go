package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) update() *cobra.Command {
	command := &cobra.Command{
		Use:     "update JOB",
		Short:   "Change a job's time limit or priority",
		Long:    "Change a job's time limit or priority, within its team's limits. A running job's limit still counts from its start.",
		Example: "  berth update llama-sft --time 18h --priority 40",
		Args:    oneArgument(aJob),
	}
	flags := command.Flags()
	flags.String("time", "", "the new time `limit`, or none")
	flags.Int("priority", 0, "the new priority: a `number` from 0 to 100")
	command.PreRunE = func(*cobra.Command, []string) error {
		if !flags.Changed("time") && !flags.Changed("priority") {
			return usagef("there is nothing to change; give --time or --priority")
		}
		return nil
	}
	command.RunE = a.connected(func(ctx context.Context, berth *client.Client, args []string) error {
		limit, err := givenDuration(flags, "time")
		if err != nil {
			return err
		}
		updated, err := berth.Update(ctx, events.JobUpdate{ID: args[0], Time: limit, Priority: givenInt(flags, "priority")})
		if err != nil {
			return locate(err, flagPositions(flags))
		}
		job, err := berth.Job(ctx, updated.ID)
		if err != nil {
			return err
		}
		a.warn(updated.Warnings)
		return a.result(job, func() {
			a.printf("%s has priority %d and the time limit %s", job.ID, updated.Priority, limitOrNone(updated.Time))
		})
	})
	return command
}

func limitOrNone(limit events.Duration) string {
	if limit == 0 {
		return "none"
	}
	return limit.String()
}
