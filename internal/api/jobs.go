package api

import (
	"context"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

// WithTarget calls read with what a reference names.
func (s *Server) WithTarget(lookup state.Lookup, reference string, read func(*state.State, state.Target)) error {
	return withTarget(s.Log.Read, lookup, reference, read)
}

func withTarget(
	from view.Reader, lookup state.Lookup, reference string, read func(*state.State, state.Target),
) (err error) {
	from(func(st *state.State) {
		if target, refusal := st.Find(lookup, reference); refusal != nil {
			err = refusal
		} else {
			read(st, target)
		}
	})
	return err
}

func (s *Server) job(ctx context.Context, caller state.Caller, q events.JobQuery) (status events.Job, err error) {
	lookup := state.Lookup{Caller: caller}
	if q.Wait {
		lookup.Intent = state.Await
	}
	read := func(st *state.State, target state.Target) {
		status = view.Status(st, target)
		view.FitTasks(&status, q.TasksFrom, eventlog.LargestGang(s.Conn)/2)
	}
	if err := s.WithTarget(lookup, q.Job, read); err != nil || !q.Wait || status.State.Final() {
		return status, err
	}
	reference := status.Reference()
	s.waitAWhile(ctx, func(st *state.State) bool {
		if job := st.Job(reference); job != nil {
			return job.State.Final() || (q.Attempt > 0 && len(job.Attempts) >= q.Attempt)
		}
		_, _, over := st.Span(st.Exact(reference))
		return over
	})
	err = s.WithTarget(lookup, reference, read)
	return status, err
}

func (s *Server) jobs(_ context.Context, caller state.Caller, q events.JobsQuery) (page events.JobsPage, err error) {
	s.Log.Query(func(st *state.State) { page, err = view.Jobs(st, caller, q) })
	return page, err
}

func (s *Server) jobTable(
	_ context.Context, caller state.Caller, q events.JobTableQuery,
) (table events.JobTable, err error) {
	s.Log.Query(func(st *state.State) { table, err = view.JobTable(st, caller, q) })
	return table, err
}

func (s *Server) why(_ context.Context, caller state.Caller, q events.JobQuery) (plan events.Plan, err error) {
	err = withTarget(s.Log.Query, state.Lookup{Caller: caller}, q.Job, func(st *state.State, target state.Target) {
		plan = view.WhyOf(st, target, time.Now().UTC())
	})
	return plan, err
}

func (s *Server) plan(_ context.Context, caller state.Caller, job events.JobSpec) (plan events.Plan, err error) {
	s.Log.Query(func(st *state.State) {
		var refusal *events.Refusal
		plan, refusal = admission.Plan(st, caller, job, time.Now().UTC())
		if refusal != nil {
			err = refusal
		}
	})
	return plan, err
}
