package admission

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// A control is what one kind of request does to each job that it selects.
type control struct {
	// decide returns the data of the fact about a job or a block, or nil to pass over it. A refusal refuses the whole request.
	decide func(*state.Job) (any, *events.Refusal)
	// isDone, if set, says that the request is already true of a job, so that no fact is needed.
	isDone func(*state.Job) bool
	// idle completes "job X is STATE, ..." for one that was named and passed over.
	idle string
	// warn, if set, is the warning for so many changed jobs that have been placed.
	warn func(placed int) string
}

// apply carries a control out on every job of a target, or on none.
func (r *Request) apply(st *state.State, target events.Target, now time.Time, c control) (Verdict, *events.Refusal) {
	selection, picks, refusal := r.selectJobs(st, target)
	if refusal != nil {
		return Verdict{}, refusal
	}
	applied := &events.RequestApplied{Request: r.Type}
	var facts []events.Event
	var last any
	placed := 0
	for _, job := range inSafeOrder(picks) {
		data, refusal := c.decide(job)
		if refusal != nil {
			return Verdict{}, refusal
		} else if data == nil {
			continue
		}
		last = data
		applied.Changed += job.Size()
		if st.IsPlaced(job.ID) {
			placed++
		}
		if c.isDone == nil || !c.isDone(job) {
			facts = append(facts, job.Facts(data)...)
		}
		if updated, ok := data.(*events.JobUpdated); ok && applied.Warnings == nil {
			applied.Warnings = updated.Warnings
		}
	}
	for i := range facts {
		facts[i].CausationID = r.ID
		facts[i].TraceParent = cmp.Or(r.TraceParent, facts[i].TraceParent)
	}
	if target.ID != "" {
		return r.verdictOnOne(st, selection.Targets[0], facts, last, c, now)
	}
	applied.Skipped = countOf(picks) - applied.Changed
	if placed > 0 && c.warn != nil {
		applied.Warnings = []string{c.warn(placed)}
	}
	return r.unstored(r.Caller.Team, r.id, applied, facts, now), nil
}

func (r *Request) selectJobs(st *state.State, target events.Target) (*state.Selection, []state.Pick, *events.Refusal) {
	selector := target.Select
	if target.ID != "" {
		selector.Jobs = []string{target.ID}
	}
	selection, refusal := st.Select(r.Caller, state.Change, selector)
	if refusal != nil {
		return nil, nil, refusal
	}
	picks := selection.All()
	if len(picks) == 0 {
		return nil, nil, selection.Nothing()
	}
	return selection, picks, nil
}

func countOf(picks []state.Pick) (jobs int) {
	for _, pick := range picks {
		jobs += pick.Indices.Len()
	}
	return jobs
}

// inSafeOrder puts a job before any whose end would start or fail it, since a large request takes
// several writes: queued jobs first, and of those the newest.
func inSafeOrder(picks []state.Pick) []*state.Job {
	var queued, others []*state.Job
	for _, pick := range slices.Backward(picks) {
		for _, job := range slices.Backward(pick.Unfinished()) {
			if job.State == events.Queued {
				queued = append(queued, job)
			} else {
				others = append(others, job)
			}
		}
	}
	return append(queued, others...)
}

// verdictOnOne answers a request with an id by the fact about that job, or by one like it about that array.
func (r *Request) verdictOnOne(st *state.State, target state.Target, facts []events.Event, data any, c control, now time.Time) (Verdict, *events.Refusal) {
	id := cmp.Or(target.Job, target.Reference())
	name, standing := st.NameAndState(target)
	team := st.Picks(target)[0].Entry.Team
	_, cancels := r.Data.(*events.JobCancel)
	switch job := st.Job(id); {
	case len(facts) == 1 && facts[0].Subject == id && facts[0].Noun() == events.NounJob:
		return Verdict{Fact: facts[0]}, nil
	case cancels && len(facts) == 0 && job != nil && job.Cancellation != nil && job.Cancellation.Subject == id &&
		(standing == events.Cancelled || !standing.Final()):
		return Verdict{Fact: *job.Cancellation, Repeat: true}, nil
	case data == nil && cancels && standing == events.Cancelled:
		data = &events.JobCancelling{Name: name, By: r.Caller.User}
	case data == nil && standing.Final():
		return Verdict{}, r.Caller.Refuse(events.CodeAlreadyEnded, "job %.80s has already ended, and is %s", id, standing)
	case data == nil:
		return Verdict{}, r.Caller.Refuse(events.CodeWrongState, "job %.80s is %s, %s", id, standing, c.idle)
	}
	if about := events.NewArrayChanged("", nil, data).Of(id); about != nil {
		data = about
	}
	return r.unstored(team, id, data, facts, now), nil
}

// unstored is a verdict that only the caller gets, once the facts that it sums up are stored.
func (r *Request) unstored(team, subject string, data any, facts []events.Event, now time.Time) Verdict {
	verdict := r.verdictFor(team, subject, data)
	verdict.Fact.ID, verdict.Fact.Source, verdict.Fact.Time = "verdict-"+r.id, state.Source("intake"), now
	verdict.Repeat, verdict.Facts = true, facts
	return verdict
}

func cancel(st *state.State, r *Request, data *events.JobCancel, now time.Time) (Verdict, *events.Refusal) {
	return r.apply(st, events.Target{ID: data.ID, Select: data.Select}, now, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			return &events.JobCancelling{ID: job.ID, Name: job.Name, By: r.Caller.User, Force: data.Force}, nil
		},
		isDone: func(job *state.Job) bool {
			return job.CancelledBy != "" && (job.Forced || !data.Force || !st.IsPlaced(job.ID))
		},
	})
}

// isLeaving is true of a job that will not run again.
func isLeaving(st *state.State, job *state.Job) bool {
	return job.CancelledBy != "" || (job.State == events.Stopping && !st.IsPlaced(job.ID))
}

func pause(st *state.State, r *Request, data *events.JobPause, now time.Time) (Verdict, *events.Refusal) {
	return r.apply(st, data.Target, now, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			if isLeaving(st, job) {
				return nil, nil
			}
			return &events.JobPaused{ID: job.ID, Name: job.Name, By: r.Caller.User}, nil
		},
		isDone: func(job *state.Job) bool { return job.Paused },
		idle:   "so it cannot be paused",
		warn: func(placed int) string {
			return fmt.Sprintf("a pause stops nothing that has started, as %d of these have; berth requeue then puts them back in the queue", placed)
		},
	})
}

func resume(st *state.State, r *Request, data *events.JobResume, now time.Time) (Verdict, *events.Refusal) {
	return r.apply(st, data.Target, now, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			return &events.JobResumed{ID: job.ID, Name: job.Name, By: r.Caller.User}, nil
		},
		isDone: func(job *state.Job) bool { return !job.Paused },
	})
}

func requeue(st *state.State, r *Request, data *events.JobRequeue, now time.Time) (Verdict, *events.Refusal) {
	done := func(job *state.Job) int {
		return slices.IndexFunc(job.Attempts, func(attempt *state.Attempt) bool { return attempt.RequeueKey == r.id })
	}
	return r.apply(st, data.Target, now, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			attempt := done(job) + 1
			if attempt == 0 && (!st.IsPlaced(job.ID) || job.State == events.Stopping) {
				return nil, nil
			}
			return &events.JobRequeueing{ID: job.ID, Name: job.Name, Attempt: cmp.Or(attempt, len(job.Attempts)), By: r.Caller.User, Key: r.id}, nil
		},
		isDone: func(job *state.Job) bool { return done(job) >= 0 },
		idle:   "and only a job that runs can be requeued",
	})
}

// mostSignals bounds what the state and each order carry for one attempt.
const mostSignals = 1000

func signal(st *state.State, r *Request, data *events.JobSignal, now time.Time) (Verdict, *events.Refusal) {
	if data.Signal == "" {
		return Verdict{}, r.Caller.Refuse(events.CodeInvalid, "signal: this is missing; give a name like USR1")
	}
	isDone := func(job *state.Job) bool {
		return slices.ContainsFunc(job.Attempts, func(attempt *state.Attempt) bool {
			return slices.ContainsFunc(attempt.Signals, func(sent *events.JobSignalled) bool { return sent.Key == r.id })
		})
	}
	return r.apply(st, data.Target, now, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			switch attempt := job.Last(); {
			case isDone(job):
			case !st.IsPlaced(job.ID) || attempt.StartedAt.IsZero() || attempt.State.Final():
				return nil, nil
			case !attempts.CanSignal(st.SiteOf(attempt.Tasks[0])):
				return nil, r.Caller.Refuse(events.CodeUnsupported, "job %s runs on %s, which has no way to send a task a signal", job.ID, attempt.Backend)
			case len(attempt.Signals) >= mostSignals:
				return nil, r.Caller.Refuse(events.CodeTooLarge, "job %s has been sent %d signals, which is the most for one attempt", job.ID, mostSignals)
			}
			return &events.JobSignalled{ID: job.ID, Name: job.Name, Attempt: len(job.Attempts), Signal: data.Signal, By: r.Caller.User, Key: r.id}, nil
		},
		isDone: isDone,
		idle:   "and only a job that runs can be sent a signal",
	})
}

func update(st *state.State, r *Request, data *events.JobUpdate, now time.Time) (Verdict, *events.Refusal) {
	switch {
	case data.Time == nil && data.Priority == nil:
		return Verdict{}, r.Caller.Refuse(events.CodeInvalid, "there is nothing to change; give time or priority")
	case data.Priority != nil && (*data.Priority < 0 || *data.Priority > 100):
		return Verdict{}, r.Caller.Refuse(events.CodeInvalid, "priority: %d is out of range; give 0 to 100", *data.Priority)
	}
	return r.apply(st, events.Target{ID: data.ID, Select: data.Select}, now, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			if isLeaving(st, job) {
				return nil, nil
			}
			return updateOne(st, r, job, data, now)
		},
		idle: "so it cannot be changed",
	})
}
