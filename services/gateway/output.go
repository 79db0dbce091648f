package gateway

import (
	"cmp"
	"context"
	"slices"

	"github.com/berth/berth/internal/bus"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// readOutput returns a page of an attempt's output.
func (g *gateway) readOutput(ctx context.Context, caller state.Caller, q events.OutputQuery) (page events.OutputPage, err error) {
	of, err := g.outputOf(caller, q)
	if err != nil {
		return page, err
	}
	ended := func(st *state.State) bool {
		job := st.Job(of.Job)
		return job == nil || len(job.Attempts) < of.Attempt || job.Attempts[of.Attempt-1].State.Final()
	}
	read := func() {
		// An attempt ends only once its output is stored, so look at the state first.
		var complete bool
		g.Log.Read(func(st *state.State) { complete = ended(st) })
		page, err = g.output.Read(ctx, of, q.After)
		page.Done = complete && !page.More
	}
	waiting, printed := context.WithCancel(ctx)
	defer printed()
	if q.Wait {
		stop, err := g.output.Notify(of, printed)
		if err != nil {
			return page, err
		}
		defer stop()
	}
	if read(); err == nil && q.Wait && !page.Done && len(page.Output) == 0 {
		g.waitAWhile(waiting, ended)
		read()
	}
	return page, err
}

func (g *gateway) outputOf(caller state.Caller, q events.OutputQuery) (of bus.TaskID, err error) {
	g.Log.Read(func(st *state.State) { of, err = taskOf(st, caller, q) })
	return of, err
}

func taskOf(st *state.State, caller state.Caller, q events.OutputQuery) (bus.TaskID, error) {
	job, refusal := st.FindJob(caller, q.Job)
	if refusal != nil {
		return bus.TaskID{}, refusal
	}
	of := bus.TaskID{Job: job.ID, Attempt: cmp.Or(q.Attempt, len(job.Attempts)), Task: -1}
	if of.Attempt < 1 || of.Attempt > len(job.Attempts) {
		return of, caller.Refuse(events.CodeNotFound, "job %s has no attempt %d; it has had %d", job.ID, max(1, of.Attempt), len(job.Attempts))
	} else if q.Rank == nil {
		return of, nil
	}
	of.Task = slices.IndexFunc(job.Attempts[of.Attempt-1].Tasks, func(task events.Task) bool { return task.Rank != nil && *task.Rank == *q.Rank })
	if of.Task < 0 {
		return of, caller.Refuse(events.CodeNotFound, "job %s has no rank %d", job.ID, *q.Rank)
	}
	return of, nil
}
