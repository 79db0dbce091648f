package gateway

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/berth/berth/internal/bus"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

// events returns a page of facts. A tail is a run of such pages, each asked for by the
// sequence at which the last ended, so it resumes on any gateway without a gap.
func (g *gateway) events(ctx context.Context, caller state.Caller, q events.EventsQuery) (page events.EventsPage, err error) {
	types, err := view.FactTypes(q.Types)
	since, until, periodErr := view.Period(q.Since, q.Until, time.Now())
	if err = cmp.Or(err, periodErr); err != nil {
		return page, caller.Refuse(events.CodeInvalid, "%v", err)
	}
	if err := g.checkFilters(caller, q.Team, q.Node); err != nil {
		return page, err
	}
	if q.After != nil && bus.Replicas(g.Conn) > 1 { // another gateway may have been a moment ahead
		g.waitAWhile(ctx, func(st *state.State) bool { return st.Sequence >= *q.After })
	}
	after, err := g.Log.Oldest(ctx)
	if err != nil {
		return page, err
	}
	g.Log.Read(func(st *state.State) { page.Head = st.Sequence })
	// Facts that are gone matter only if the tail would have had them.
	first, last := uint64(1), page.Head
	hasNews := func(st *state.State) bool { return st.Sequence > after }
	if q.Job != "" {
		err = g.withJob(caller, q.Job, func(_ *state.State, job *state.Job) {
			q.Job, first, last = job.ID, job.Accepted.Sequence, job.LastSequence
		})
		hasNews = func(st *state.State) bool {
			job := st.Job(q.Job)
			return job == nil || job.LastSequence > after
		}
	}
	switch {
	case err != nil:
		return page, err
	case q.After != nil && *q.After < min(after, last) && first <= after:
		return page, caller.Refuse(events.CodeTrimmed, "the facts from %d to %d have been trimmed from the log", *q.After+1, after)
	case q.After != nil && *q.After > page.Head:
		return page, caller.Refuse(events.CodeInvalid, "the log ends at %d, so there is nothing after %d to resume from", page.Head, *q.After)
	case q.After != nil:
		after = max(after, *q.After)
	case q.Last != nil:
		after = max(after, page.Head-min(page.Head, *q.Last))
	}
	after = max(after, first-1)
	if !since.IsZero() && q.After == nil {
		if after, err = g.Log.Before(ctx, since, after, page.Head); err != nil {
			return page, err
		}
	}
	if !until.IsZero() {
		if page.Head, err = g.Log.Before(ctx, until, after, page.Head); err != nil {
			return page, err
		}
	} else if q.Wait {
		g.waitAWhile(ctx, hasNews)
		g.Log.Read(func(st *state.State) { page.Head = st.Sequence })
	}
	facts, next, err := g.Log.History(ctx, after, page.Head, q.Job)
	facts = slices.DeleteFunc(facts, func(fact events.Event) bool {
		return !caller.Sees(fact.Team) || (q.Team != "" && q.Team != fact.Team) || (len(types) > 0 && !types[fact.Type()])
	})
	if q.Node != "" {
		facts = view.FactsOfNode(g.Log.Read, facts, q.Node)
	}
	page.Events, page.Next = append([]events.Event{}, facts...), next
	return page, err
}

// checkFilters refuses a team or a node of which no fact could ever come to the caller, since an empty answer would hide the slip.
func (g *gateway) checkFilters(caller state.Caller, team, node string) (err error) {
	if team != "" && !caller.Sees(team) {
		return caller.Refuse(events.CodeForbidden, "only an admin sees another team, such as %.64q; yours is %s", team, caller.Team)
	}
	if team != "" && !events.ValidName(team) {
		return caller.Refuse(events.CodeInvalid, "no team can be called %.64q; berth team list names them", team)
	}
	g.Log.Read(func(st *state.State) {
		if node != "" && st.Node(node) == nil && st.SiteOf(events.Task{Offer: node}) == nil {
			err = caller.Refuse(events.CodeNotFound, "there is no node %.80q; berth nodes lists them", node)
		}
	})
	return err
}

// readOutput returns a page of an attempt's output.
func (g *gateway) readOutput(ctx context.Context, caller state.Caller, q events.OutputQuery) (page events.OutputPage, err error) {
	of, err := g.outputOf(caller, q)
	if err != nil {
		return page, err
	}
	ended := func(st *state.State) bool {
		job := st.Job(of.Job)
		return job == nil || job.Attempts[of.Attempt-1].State.Final()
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
	var refusal error
	err = g.withJob(caller, q.Job, func(_ *state.State, job *state.Job) {
		if of = (bus.TaskID{Job: job.ID, Attempt: q.Attempt, Task: -1}); q.Attempt == 0 {
			of.Attempt = len(job.Attempts)
		}
		if of.Attempt < 1 || of.Attempt > len(job.Attempts) {
			refusal = caller.Refuse(events.CodeNotFound, "job %s has no attempt %d; it has had %d", job.ID, max(1, of.Attempt), len(job.Attempts))
		} else if q.Rank != nil {
			of.Task = slices.IndexFunc(job.Attempts[of.Attempt-1].Tasks, func(task events.Task) bool { return task.Rank != nil && *task.Rank == *q.Rank })
			if of.Task < 0 {
				refusal = caller.Refuse(events.CodeNotFound, "job %s has no rank %d", job.ID, *q.Rank)
			}
		}
	})
	if err == nil {
		err = refusal
	}
	return of, err
}
