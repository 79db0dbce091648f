package client

import (
	"context"
	"fmt"

	"github.com/berth/berth/pkg/events"
)

// OutputOptions choose which of a job's output to read.
type OutputOptions struct {
	// Attempt is the attempt to begin with. The default is the newest.
	Attempt int
	// Rank, if set, picks one worker.
	Rank *int
	// Follow waits for more until the attempt has ended.
	Follow bool
	// Later, with Follow, goes on through later attempts until the job has ended.
	Later bool
	// Queued, if set, is called now and then while Follow waits for a placement. Without
	// Follow, it is called once if the job has yet to be placed.
	Queued func(events.Job)
}

// Printed is a run of a task's output.
type Printed struct {
	events.Output
	Attempt *events.Attempt
	// Dropped is how many bytes before these are no longer kept.
	Dropped int64
}

// Output calls visit with what a job's tasks have printed, each task's in order and once.
func (c *Client) Output(ctx context.Context, job string, options OutputOptions, visit func(Printed) error) error {
	status, err := c.status(ctx, events.JobQuery{Job: job}, options.Follow)
	if err == nil && status.Counts != nil {
		return fmt.Errorf("%s is an array, whose members each have their own output; name one, like %s", job, status.ID+"[0]")
	}
	if err == nil && !options.Follow && status.State == events.Queued && len(status.Attempts) == 0 && options.Queued != nil {
		options.Queued(status)
	}
	number := options.Attempt
	if number == 0 {
		number = max(1, len(status.Attempts))
	}
	for first := true; err == nil; first, number = false, number+1 {
		for err == nil && options.Follow && len(status.Attempts) < number && !status.State.Final() {
			status, err = c.status(ctx, events.JobQuery{Job: status.ID, Wait: true, Attempt: number}, true)
			if err == nil && status.State == events.Queued && len(status.Attempts) < number && options.Queued != nil {
				options.Queued(status)
			}
		}
		// An attempt that was asked for by number, and that never was, gets the gateway's refusal.
		if err != nil || (len(status.Attempts) < number && (!first || options.Attempt == 0 || options.Later)) {
			break
		}
		if err = c.attemptOutput(ctx, &status, number, options, visit); !options.Follow || !options.Later {
			break
		}
	}
	return err
}

func (c *Client) attemptOutput(ctx context.Context, job *events.Job, number int, options OutputOptions, visit func(Printed) error) error {
	q := events.OutputQuery{Job: job.ID, Attempt: number, Rank: options.Rank, Wait: options.Follow}
	seen := map[int]int64{} // bytes, by task
	for {
		page, err := query[events.OutputPage](ctx, c, events.QueryOutput, q, options.Follow)
		if err != nil || number > len(job.Attempts) {
			return err
		}
		for _, output := range page.Output {
			// An agent sends output again if the stream has meanwhile dropped all of it.
			repeated := min(max(0, seen[output.Task]-output.Offset), int64(len(output.Data)))
			if output.Data, output.Offset = output.Data[repeated:], output.Offset+repeated; len(output.Data) == 0 {
				continue
			}
			if err := visit(Printed{output, &job.Attempts[number-1], output.Offset - seen[output.Task]}); err != nil {
				return err
			}
			seen[output.Task] = output.Offset + int64(len(output.Data))
		}
		if page.Done || (!options.Follow && !page.More) {
			return nil
		}
		q.After = page.Next
	}
}
