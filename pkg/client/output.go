package client

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/pkg/events"
)

// OutputOptions choose which of a job's output to read.
type OutputOptions struct {
	// Attempt is the attempt to begin with. The default is the newest.
	Attempt int
	// All begins with the first attempt, and goes on through the others.
	All bool
	// Tail, if set, leaves out all but the last so many lines of what each attempt has printed so far.
	Tail *int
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
	// Dropped is how many bytes before these are missing. At the end of a task's output, or
	// where none of it is kept, that comes without any Data.
	Dropped int64
	// Unsent says that those bytes have not arrived from the task's node, and still may.
	Unsent bool
	// Cut says that berth lost sight of the task, so it may have printed more than this.
	Cut bool
}

// Output calls visit with what a job's tasks have printed, each task's in order and once.
func (c *Client) Output(ctx context.Context, job string, options OutputOptions, visit func(Printed) error) error {
	status, err := c.status(ctx, events.JobQuery{Job: job}, options.Follow)
	if err == nil && status.Counts != nil {
		return fmt.Errorf("%s is an array, whose members each have their own output; name one, like %s", job,
			status.ID+"[0]")
	}
	if err == nil && !options.Follow && status.State == events.Queued && len(status.Attempts) == 0 &&
		options.Queued != nil {
		options.Queued(status)
	}
	number := options.Attempt
	if number == 0 && options.All {
		number = 1
	} else if number == 0 {
		number = max(1, len(status.Attempts))
	}
	earlier := len(status.Attempts)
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
		if number > earlier {
			options.Tail = nil
		}
		err = c.attemptOutput(ctx, &status, number, options, visit)
		if !options.All && (!options.Follow || !options.Later) {
			break
		}
	}
	return err
}

func (c *Client) attemptOutput(
	ctx context.Context,
	job *events.Job,
	number int,
	options OutputOptions,
	visit func(Printed) error,
) error {
	q := events.OutputQuery{Job: job.ID, Attempt: number, Rank: options.Rank, Tail: options.Tail, Wait: options.Follow}
	seen := map[int]int64{} // bytes, by task
	ends := map[int]events.OutputEnd{}
	for {
		page, err := query[events.OutputPage](ctx, c, events.QueryOutput, q, options.Follow)
		if err != nil || number > len(job.Attempts) {
			return err
		}
		attempt := &job.Attempts[number-1]
		for _, output := range page.Output {
			if _, known := seen[output.Task]; !known && options.Tail != nil {
				seen[output.Task] = output.Offset // what comes before is not missing
			}
			// An agent sends output again if the stream has meanwhile dropped all of it.
			repeated := min(max(0, seen[output.Task]-output.Offset), int64(len(output.Data)))
			output.Data = output.Data[repeated:]
			output.Offset = output.Offset + repeated
			if len(output.Data) == 0 {
				ends[output.Task] = events.OutputEnd{Task: output.Task, Bytes: output.Offset}
				continue
			}
			if err := visit(
				Printed{Output: output, Attempt: attempt, Dropped: output.Offset - seen[output.Task]}); err != nil {
				return err
			}
			seen[output.Task] = output.Offset + int64(len(output.Data))
		}
		if page.Done || (!options.Follow && !page.More) {
			for _, end := range page.Ends {
				end.Bytes = max(end.Bytes, ends[end.Task].Bytes)
				ends[end.Task] = end
				// A task may have no line in the tail. Next is 0 only if no output is stored at all.
				if _, known := seen[end.Task]; !known && options.Tail != nil && page.Next > 0 && !end.Unsent {
					seen[end.Task] = end.Bytes
				}
			}
			return visitEnds(attempt, ends, seen, visit)
		}
		q.After, q.Tail = page.Next, nil
	}
}

// visitEnds tells of what is missing after each task's last output.
func visitEnds(
	attempt *events.Attempt,
	ends map[int]events.OutputEnd,
	seen map[int]int64,
	visit func(Printed) error,
) error {
	for _, task := range slices.Sorted(maps.Keys(ends)) {
		end := ends[task]
		last := Printed{Attempt: attempt, Dropped: max(0, end.Bytes-seen[task]), Unsent: end.Unsent, Cut: end.Cut}
		last.Task, last.Offset = task, seen[task]+last.Dropped
		if last.Dropped == 0 && !last.Cut {
			continue
		}
		if err := visit(last); err != nil {
			return err
		}
	}
	return nil
}
