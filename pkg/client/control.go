package client

import (
	"context"

	"github.com/berth/berth/pkg/events"
)

// The server applies each of these calls to all the jobs that its selector picks, or refuses it whole.

// CancelAll asks for jobs to be stopped: with their grace, or with force at once.
func (c *Client) CancelAll(ctx context.Context, jobs events.Selector, force bool) (*events.RequestApplied, error) {
	return c.apply(ctx, &events.JobCancel{Select: jobs, Force: force})
}

// UpdateAll changes the time limit of jobs, their priority, or both. Nil leaves one as it is.
func (c *Client) UpdateAll(
	ctx context.Context,
	jobs events.Selector,
	limit *events.Duration,
	priority *int,
) (*events.RequestApplied, error) {
	return c.apply(ctx, &events.JobUpdate{Select: jobs, Time: limit, Priority: priority})
}

// Pause keeps jobs in the queue until Resume. Those that run go on.
func (c *Client) Pause(ctx context.Context, jobs events.Selector) (*events.RequestApplied, error) {
	return c.apply(ctx, &events.JobPause{Target: events.Target{Select: jobs}})
}

// Resume ends a pause.
func (c *Client) Resume(ctx context.Context, jobs events.Selector) (*events.RequestApplied, error) {
	return c.apply(ctx, &events.JobResume{Target: events.Target{Select: jobs}})
}

// Requeue stops running jobs with their grace, and queues them again at no cost in retries.
func (c *Client) Requeue(ctx context.Context, jobs events.Selector) (*events.RequestApplied, error) {
	return c.apply(ctx, &events.JobRequeue{Target: events.Target{Select: jobs}})
}

// Signal sends a signal to every task of running jobs.
func (c *Client) Signal(
	ctx context.Context,
	jobs events.Selector,
	signal events.Signal,
) (*events.RequestApplied, error) {
	return c.apply(ctx, &events.JobSignal{Target: events.Target{Select: jobs}, Signal: signal})
}

// Rerun submits a new job in place of each of the caller's that has ended. Members stay within their array.
func (c *Client) Rerun(ctx context.Context, rerun events.JobRerun) (*events.RequestApplied, error) {
	return c.apply(ctx, &rerun)
}

func (c *Client) apply(ctx context.Context, request any) (*events.RequestApplied, error) {
	return verdictOn[events.RequestApplied](ctx, c, events.Event{Data: request})
}
