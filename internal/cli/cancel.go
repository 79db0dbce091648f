package cli

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) cancel() *cobra.Command {
	command := &cobra.Command{
		Use:   "cancel JOB...",
		Short: "Cancel jobs",
		Long:  "Cancel jobs. Their tasks get SIGTERM, and SIGKILL after the grace period; berth wait waits for that.",
		Example: `  berth cancel llama-sft
  berth cancel --tag sweep-12`,
	}
	selected := selectJobs(command)
	command.RunE = a.connected(func(ctx context.Context, berth *client.Client, args []string) error {
		jobs, err := selected.find(ctx, berth, args)
		if err != nil {
			return err
		}
		for _, job := range jobs {
			if job.State.Final() && selected.tag == "" && len(jobs) == len(args) {
				a.notef("job %s has already ended, so there is nothing to cancel", job.ID)
			}
		}
		for _, wave := range cancelWaves(jobs) {
			if err := cancelTogether(ctx, berth, wave); err != nil {
				return err
			}
		}
		// By their IDs, since a name may have passed to a newer job.
		for i := range args {
			args[i] = jobs[i].ID
		}
		if jobs, err = selected.find(ctx, berth, args); err != nil {
			return err
		}
		return a.result(selected.shape(jobs), func() { a.printEnds(jobs) })
	})
	return command
}

// waveSize is how many cancellations are under way at once.
const waveSize = 100

// cancelWaves puts a job in a later wave than any that its end would start or fail, so that
// those end as cancelled and never run: queued jobs first, and of those the newest.
func cancelWaves(jobs []events.Job) (waves [][]string) {
	awaited, seen := map[string]bool{}, map[string]bool{}
	var placed []string
	for _, job := range slices.Backward(jobs) {
		if job.State.Final() || seen[job.ID] {
			continue
		}
		if seen[job.ID] = true; job.State != events.Queued {
			placed = append(placed, job.ID)
			continue
		}
		if len(waves) == 0 || len(waves[len(waves)-1]) == waveSize || awaited[job.ID] {
			waves = append(waves, nil)
			clear(awaited)
		}
		waves[len(waves)-1] = append(waves[len(waves)-1], job.ID)
		for _, id := range job.Spec.After {
			awaited[id] = true
		}
	}
	return slices.AppendSeq(waves, slices.Chunk(placed, waveSize))
}

func cancelTogether(ctx context.Context, berth *client.Client, ids []string) error {
	failures := make([]error, len(ids))
	var group sync.WaitGroup
	for i, id := range ids {
		group.Go(func() {
			if _, err := berth.Cancel(ctx, id); !hasEnded(err) {
				failures[i] = err
			}
		})
	}
	group.Wait()
	return cmp.Or(failures...)
}
