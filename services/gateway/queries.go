package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"runtime/debug"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

// longestWait is how long a query waits for news. It is short, so that a client soon
// notices a gateway that has gone.
const longestWait = 3 * time.Second

// answer runs a query on a state that has every fact stored before it was asked.
func (g *gateway) answer(ctx context.Context, caller state.Caller, name string, data []byte) (reply events.QueryReply) {
	defer work(ctx)()
	// A query changes nothing, so a fault in one need not take the other services of the process down.
	defer func() {
		if fault := recover(); fault != nil {
			g.Logger.Error("a query has met a fault in berth", "query", name, "cause", fault, "stack", string(debug.Stack()))
			reply = events.QueryReply{Error: caller.Refuse(events.CodeUnsupported, "this query has met a fault in berth; the gateway's log has the details")}
		}
	}()
	var result any
	err := g.Log.CatchUp(ctx)
	if err == nil {
		result, err = g.dispatch(ctx, caller, name, data)
	}
	if err == nil {
		reply.Result, err = json.Marshal(result)
	}
	if err != nil {
		reply.Error = asRefusal(caller, err)
	}
	return reply
}

func asRefusal(caller state.Caller, err error) *events.Refusal {
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		return refusal
	}
	return caller.Refuse(events.CodeUnavailable, "%v", err)
}

func (g *gateway) dispatch(ctx context.Context, caller state.Caller, name string, data []byte) (any, error) {
	switch name {
	case events.QueryJob:
		return run(ctx, caller, data, g.job)
	case events.QueryJobs:
		return run(ctx, caller, data, g.jobs)
	case events.QueryWhy:
		return run(ctx, caller, data, g.why)
	case events.QueryPlan:
		return g.plan(caller, data)
	case events.QueryNodes:
		return run(ctx, caller, data, g.nodes)
	case events.QueryOffers:
		return run(ctx, caller, data, g.offers)
	case events.QueryOutput:
		return run(ctx, caller, data, g.maskedOutput)
	case events.QueryEvents:
		return run(ctx, caller, data, g.events)
	case events.QueryReservation:
		return run(ctx, caller, data, g.reservation)
	case events.QueryReservations:
		return run(ctx, caller, data, g.reservations)
	case events.QueryReservationPlan:
		return g.planReservation(caller, data)
	case events.QueryTeams:
		return run(ctx, caller, data, g.teams)
	case events.QueryUsage:
		return run(ctx, caller, data, g.usage)
	case events.QueryAccounts:
		return run(ctx, caller, data, g.accounts)
	case events.QueryAccountChange:
		return run(ctx, caller, data, g.changeAccount)
	case events.QueryPass:
		return run(ctx, caller, data, g.pass)
	case events.QuerySecrets:
		return run(ctx, caller, data, g.secrets)
	}
	return nil, caller.Refuse(events.CodeUnknownType, "there is no query %.80q; the server may be older than this client", name)
}

func run[Query, Result any](ctx context.Context, caller state.Caller, data []byte, query func(context.Context, state.Caller, Query) (Result, error)) (any, error) {
	var q Query
	if len(data) > 0 {
		if err := json.Unmarshal(data, &q); err != nil {
			return nil, caller.Refuse(events.CodeInvalid, "the query cannot be read: %v", err)
		}
	}
	return query(ctx, caller, q)
}

// withTarget calls read with what a reference names.
func (g *gateway) withTarget(lookup state.Lookup, reference string, read func(*state.State, state.Target)) (err error) {
	g.Log.Read(func(st *state.State) {
		if target, refusal := st.Find(lookup, reference); refusal != nil {
			err = refusal
		} else {
			read(st, target)
		}
	})
	return err
}

// waitAWhile waits for a condition, but not so long that the caller gives up.
func (g *gateway) waitAWhile(ctx context.Context, holds func(*state.State) bool) {
	defer rest(ctx)()
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	_ = g.Log.Wait(ctx, holds) // either way, the answer is how things stand now
}

func (g *gateway) job(ctx context.Context, caller state.Caller, q events.JobQuery) (status events.Job, err error) {
	lookup := state.Lookup{Caller: caller}
	if q.Wait {
		lookup.Intent = state.Await
	}
	read := func(st *state.State, target state.Target) {
		status = view.Status(st, target)
		view.FitTasks(&status, q.TasksFrom, eventlog.LargestGang(g.Conn)/2)
	}
	if err := g.withTarget(lookup, q.Job, read); err != nil || !q.Wait || status.State.Final() {
		return status, err
	}
	reference := status.Reference()
	g.waitAWhile(ctx, func(st *state.State) bool {
		if job := st.Job(reference); job != nil {
			return job.State.Final() || (q.Attempt > 0 && len(job.Attempts) >= q.Attempt)
		}
		_, _, over := st.Span(st.Exact(reference))
		return over
	})
	err = g.withTarget(lookup, reference, read)
	return status, err
}

func (g *gateway) jobs(_ context.Context, caller state.Caller, q events.JobsQuery) (page events.JobsPage, err error) {
	g.Log.Read(func(st *state.State) { page, err = view.Jobs(st, caller, q) })
	return page, err
}

func (g *gateway) why(_ context.Context, caller state.Caller, q events.JobQuery) (plan events.Plan, err error) {
	err = g.withTarget(state.Lookup{Caller: caller}, q.Job, func(st *state.State, target state.Target) {
		plan = view.WhyOf(st, target, time.Now().UTC())
	})
	return plan, err
}

func (g *gateway) plan(caller state.Caller, data []byte) (plan events.Plan, err error) {
	job, err := jobspec.DecodeJob(data)
	if err != nil {
		return plan, admission.Refuse(caller, events.CodeInvalidSpec, err)
	}
	g.Log.Read(func(st *state.State) {
		var refusal *events.Refusal
		plan, refusal = admission.Plan(st, caller, job, time.Now().UTC())
		if refusal != nil {
			err = refusal
		}
	})
	return plan, err
}

func (g *gateway) nodes(_ context.Context, caller state.Caller, q events.NodesQuery) (page events.NodesPage, _ error) {
	g.Log.Read(func(st *state.State) { page = view.Nodes(st, caller, q.After, g.loads.of, time.Now()) })
	return page, nil
}

func (g *gateway) offers(context.Context, state.Caller, struct{}) (offers []events.OfferStatus, _ error) {
	g.Log.Read(func(st *state.State) { offers = view.Offers(st, time.Now()) })
	return offers, nil
}

func (g *gateway) secrets(_ context.Context, caller state.Caller, _ struct{}) (secrets []events.Secret, _ error) {
	g.Log.Read(func(st *state.State) { secrets = st.Secrets(caller.Team, caller.User) })
	return secrets, nil
}

func (g *gateway) teams(_ context.Context, caller state.Caller, _ struct{}) (teams []events.TeamStatus, _ error) {
	g.Log.Read(func(st *state.State) { teams = view.Teams(st, caller, time.Now()) })
	return teams, nil
}

func (g *gateway) usage(_ context.Context, caller state.Caller, q events.UsageQuery) (usage events.Usage, err error) {
	if err := g.checkFilters(caller, q.Team, ""); err != nil {
		return usage, err
	}
	g.Log.Read(func(st *state.State) { usage, err = view.Usage(st, caller, q, g.loads.of, time.Now().UTC()) })
	if err != nil {
		return usage, caller.Refuse(events.CodeInvalid, "%v", err)
	}
	return usage, nil
}
