package client

import (
	"context"

	"github.com/berth/berth/pkg/events"
)

// Job returns a job's status. Here and everywhere, a job or an array is named by its ID, a
// unique prefix of that, or a name, and members like grid[3-7]. A name means the caller's newest of
// that name, and is refused as ambiguous while it could as well mean another.
func (c *Client) Job(ctx context.Context, job string) (events.Job, error) {
	return c.status(ctx, events.JobQuery{Job: job}, false)
}

// Wait returns a job's status once it has ended.
func (c *Client) Wait(ctx context.Context, job string) (events.Job, error) {
	status, err := c.status(ctx, events.JobQuery{Job: job, Wait: true}, true)
	for err == nil && !status.State.Final() {
		status, err = c.status(ctx, events.JobQuery{Job: status.Reference(), Wait: true}, true)
	}
	return status, err
}

// status asks about a job, and then for whatever tasks the answer had no room for.
func (c *Client) status(ctx context.Context, q events.JobQuery, forever bool) (events.Job, error) {
	job, err := query[events.Job](ctx, c, events.QueryJob, q, forever)
	if err == nil {
		err = c.fillTasks(ctx, &job, forever)
	}
	return job, err
}

func (c *Client) fillTasks(ctx context.Context, job *events.Job, forever bool) error {
	for i := len(job.Attempts) - 1; i >= 0; i-- {
		if !job.Attempts[i].TasksOmitted {
			continue
		}
		earlier, err := query[events.Job](ctx, c, events.QueryJob, events.JobQuery{Job: job.ID, TasksFrom: i + 1},
			forever)
		if err != nil {
			return err
		}
		copy(job.Attempts[:i+1], earlier.Attempts)
	}
	return nil
}

// Jobs lists jobs, oldest first.
func (c *Client) Jobs(ctx context.Context, q events.JobsQuery) ([]events.Job, error) {
	jobs := []events.Job{}
	err := c.EachJob(ctx, q, func(job events.Job) error {
		jobs = append(jobs, job)
		return nil
	})
	return jobs, err
}

// EachJob is Jobs for a list that may be too long to hold.
func (c *Client) EachJob(ctx context.Context, q events.JobsQuery, visit func(events.Job) error) error {
	for {
		page, err := query[events.JobsPage](ctx, c, events.QueryJobs, q, false)
		for i := 0; i < len(page.Jobs) && err == nil; i++ {
			err = c.fillTasks(ctx, &page.Jobs[i], false)
			if err == nil {
				err = visit(page.Jobs[i])
			}
		}
		if err != nil || page.Next == 0 {
			return err
		}
		q.After = page.Next
	}
}

// Why says why a job waits, or where it runs.
func (c *Client) Why(ctx context.Context, job string) (events.Plan, error) {
	return query[events.Plan](ctx, c, events.QueryWhy, events.JobQuery{Job: job}, false)
}

// Plan says what would become of a job if it were submitted now. It changes nothing.
func (c *Client) Plan(ctx context.Context, spec events.JobSpec) (events.Plan, error) {
	return query[events.Plan](ctx, c, events.QueryPlan, spec, false)
}

// Nodes lists the nodes with their GPUs, by name.
func (c *Client) Nodes(ctx context.Context) ([]events.NodeStatus, error) {
	return c.FindNodes(ctx, events.NodesQuery{})
}

// FindNodes lists the nodes that a query selects. With Brief, those that are alike share their labels and GPUs.
func (c *Client) FindNodes(ctx context.Context, q events.NodesQuery) ([]events.NodeStatus, error) {
	nodes, _, err := c.findNodes(ctx, q)
	return nodes, err
}

// FreeNodes lists the nodes that may have a free GPU, and counts the GPUs of the others by their states.
func (c *Client) FreeNodes(ctx context.Context) (_ []events.NodeStatus, others map[events.GPUState]int, _ error) {
	return c.findNodes(ctx, events.NodesQuery{Free: true})
}

func (c *Client) findNodes(
	ctx context.Context, q events.NodesQuery,
) ([]events.NodeStatus, map[events.GPUState]int, error) {
	var pages []events.NodesPage
	var err error
	count := 0 // so that the list, which is large, is made once
	for more := true; more; more = err == nil && q.After != "" {
		var page events.NodesPage
		page, err = query[events.NodesPage](ctx, c, events.QueryNodes, q, false)
		pages, q.After = append(pages, page), page.Next
		count += max(len(page.Nodes), len(page.Rows))
	}
	nodes, leftOut := make([]events.NodeStatus, 0, count), map[events.GPUState]int{}
	for _, page := range pages {
		if page.Rows == nil {
			nodes = append(nodes, page.Nodes...)
		}
		for _, row := range page.Rows {
			node := page.Nodes[row.Like]
			node.Name, node.Address, node.Booked, node.Tasks = row.Name, row.Address, row.Booked, row.Tasks
			node.MemoryBytes, node.DiskBytes = row.MemoryBytes, row.DiskBytes
			nodes = append(nodes, node)
		}
		for state, gpus := range page.LeftOut {
			leftOut[state] += gpus
		}
	}
	return nodes, leftOut, err
}

// Offers lists the machines that can be had on request, by name.
func (c *Client) Offers(ctx context.Context) ([]events.OfferStatus, error) {
	return query[[]events.OfferStatus](ctx, c, events.QueryOffers, struct{}{}, false)
}

// Secrets lists the secrets that the caller's jobs can use. No call returns a value.
func (c *Client) Secrets(ctx context.Context) ([]events.Secret, error) {
	return query[[]events.Secret](ctx, c, events.QuerySecrets, struct{}{}, false)
}

// Teams lists the teams with their settings and their use.
func (c *Client) Teams(ctx context.Context) ([]events.TeamStatus, error) {
	return query[[]events.TeamStatus](ctx, c, events.QueryTeams, struct{}{}, false)
}

// Usage sums up GPU-hours and cost, and lists the GPUs that are held but idle.
func (c *Client) Usage(ctx context.Context, q events.UsageQuery) (events.Usage, error) {
	return query[events.Usage](ctx, c, events.QueryUsage, q, false)
}

// Events calls visit with each fact that the query selects, in order and without gaps. With
// Wait set in the query, it follows the log until ctx ends, or until the query's job has.
// Otherwise it ends at the fact that was newest when it began.
func (c *Client) Events(ctx context.Context, q events.EventsQuery, visit func(events.Event) error) error {
	follow, end := q.Wait && q.Until == "", uint64(0)
	if q.Job != "" {
		job, err := c.Job(ctx, q.Job)
		if err != nil {
			return err
		}
		q.Job, follow = job.Reference(), follow && !job.State.Final()
	}
	for q.Wait = false; ; q.Wait = follow {
		page, err := query[events.EventsPage](ctx, c, events.QueryEvents, q, q.Wait)
		if err != nil {
			return err
		}
		if end == 0 {
			end = page.Head
		}
		for _, fact := range page.Events {
			if !follow && fact.Sequence > end {
				return nil
			}
			if err := visit(fact); err != nil || (q.Job == fact.Subject && fact.Type() == events.TypeJobFinished) {
				return err
			}
		}
		if !follow && page.Next >= end {
			return nil
		}
		// The other filters may keep back the fact that says that the job has ended.
		if follow && q.Job != "" && len(page.Events) == 0 && page.Next >= page.Head {
			job, err := c.status(ctx, events.JobQuery{Job: q.Job}, true)
			if err != nil {
				return err
			}
			follow, end = !job.State.Final(), 0
		}
		q.After = new(page.Next)
	}
}
