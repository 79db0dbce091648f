package jobs

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) discard() *cobra.Command {
	command := &cobra.Command{
		Use:   "discard JOB",
		Short: "Delete the stored outputs of a job or an array that has ended",
		Long: `Delete the stored outputs for good, so that they no longer count towards your team's share.
The room is free within ten minutes, or once they are an hour old.`,
		Example: "  berth cp train:ckpt . && berth discard train",
		Args:    console.Arguments(1, 1, "a job"),
	}
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
		job, err := berth.Job(ctx, args[0])
		if err != nil {
			return err
		} else if !job.State.Final() {
			return fmt.Errorf("%s is %s, and its next attempt would need its outputs", args[0], job.State)
		}
		members := []events.Job{job}
		if isArray(job) {
			members, err = berth.Jobs(ctx, events.JobsQuery{Jobs: []string{job.Reference()}, All: true, Brief: true})
			if err != nil {
				return err
			}
		}
		result, discarded := copied{Job: job.ID}, 0
		for _, member := range members {
			gone, err := berth.DiscardOutputs(ctx, member.Reference())
			if err != nil {
				return err
			}
			discarded += len(gone.Outputs)
			for _, output := range gone.Outputs {
				result.Files += output.Files
				result.Bytes += output.Bytes
			}
		}
		return a.Result(result, func() {
			if discarded == 0 {
				a.Printf("%s has no stored outputs", job.Reference())
				return
			}
			a.Printf("discarded %s of outputs of %s", events.Size(result.Bytes).Rounded(), job.Reference())
		})
	})
	return command
}
