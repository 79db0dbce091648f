package admission

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// A control is what one kind of request does to each job that it selects.
type control struct {
	// decide returns the data of the fact about a job or a block, or nil to pass over it.
	// A refusal refuses the whole request.
	decide func(*state.Job) (any, *events.Refusal)
	// isDone, if set, says that the request is already true of a job, so that no fact is needed.
	isDone func(*state.Job) bool
	// idle completes "job X is STATE, ..." for one that was named and passed over.
	idle string
	// warn, if set, is the warning for so many changed jobs that have been placed.
	warn func(placed int) string
}

// apply carries a control out on every job of a target, or on none.
func (d *decision) apply(target events.Target, c control) (Verdict, *events.Refusal) {
	selection, picks, refusal := d.selectJobs(target)
	if refusal != nil {
		return Verdict{}, refusal
	}
	applied := &events.RequestApplied{Request: d.Type}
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
		if d.st.IsPlaced(job.ID) {
			placed++
		}
		if c.isDone == nil || !c.isDone(job) {
			facts = append(facts, job.Facts(data)...)
		}
		updated, ok := data.(*events.JobUpdated)
		if ok && applied.Warnings == nil {
			applied.Warnings = updated.Warnings
		}
	}
	for i := range facts {
		facts[i].CausationID = d.ID
		facts[i].TraceParent = cmp.Or(d.TraceParent, facts[i].TraceParent)
	}
	if target.ID != "" {
		return d.verdictOnOne(selection.Targets[0], facts, last, c)
	}
	applied.Skipped = countOf(picks) - applied.Changed
	if placed > 0 && c.warn != nil {
		applied.Warnings = []string{c.warn(placed)}
	}
	return d.unstored(d.Caller.Team, d.id, applied, facts), nil
}

func (d *decision) selectJobs(target events.Target) (*state.Selection, []state.Pick, *events.Refusal) {
	selector := target.Select
	if target.ID != "" {
		selector.Jobs = []string{target.ID}
	}
	selection, refusal := d.st.Select(d.Caller, state.Change, selector)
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
func (d *decision) verdictOnOne(
	target state.Target,
	facts []events.Event,
	data any,
	c control,
) (Verdict, *events.Refusal) {
	id := cmp.Or(target.Job, target.Reference())
	name, current := d.st.NameAndState(target)
	team := d.st.Picks(target)[0].Entry.Team
	_, cancels := d.Data.(*events.JobCancel)
	job := d.st.Job(id)
	switch {
	case len(facts) == 1 && facts[0].Subject == id && facts[0].Noun() == events.NounJob:
		return Verdict{Fact: facts[0]}, nil
	case cancels && len(facts) == 0 && job != nil && job.Cancellation != nil && job.Cancellation.Subject == id &&
		(current == events.Cancelled || !current.Final()):
		return Verdict{Fact: *job.Cancellation, Repeat: true}, nil
	case data == nil && cancels && current == events.Cancelled:
		data = &events.JobCancelling{Name: name, By: d.Caller.User}
	case data == nil && current.Final():
		return d.refuse(events.CodeAlreadyEnded, "job %.80s has already ended, and is %s", id, current)
	case data == nil:
		return d.refuse(events.CodeWrongState, "job %.80s is %s, %s", id, current, c.idle)
	}
	if about := events.NewArrayChanged("", nil, data).Of(id); about != nil {
		data = about
	}
	return d.unstored(team, id, data, facts), nil
}

// unstored is a verdict that only the caller gets, once the facts that it sums up are stored.
func (d *decision) unstored(team, subject string, data any, facts []events.Event) Verdict {
	verdict := d.verdictFor(team, subject, data)
	verdict.Fact.ID, verdict.Fact.Source, verdict.Fact.Time = "verdict-"+d.id, state.Source("intake"), d.now
	verdict.Repeat, verdict.Facts = true, facts
	return verdict
}

func (d *decision) cancel(data *events.JobCancel) (Verdict, *events.Refusal) {
	return d.apply(events.Target{ID: data.ID, Select: data.Select}, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			return &events.JobCancelling{ID: job.ID, Name: job.Name, By: d.Caller.User, Force: data.Force}, nil
		},
		isDone: func(job *state.Job) bool {
			return job.CancelledBy != "" && (job.Forced || !data.Force || !d.st.IsPlaced(job.ID))
		},
	})
}

// isLeaving is true of a job that will not run again.
func isLeaving(st *state.State, job *state.Job) bool {
	return job.CancelledBy != "" || (job.State == events.Stopping && !st.IsPlaced(job.ID))
}

func (d *decision) pause(data *events.JobPause) (Verdict, *events.Refusal) {
	return d.apply(data.Target, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			if isLeaving(d.st, job) {
				return nil, nil
			}
			return &events.JobPaused{ID: job.ID, Name: job.Name, By: d.Caller.User}, nil
		},
		isDone: func(job *state.Job) bool { return job.Paused },
		idle:   "so it cannot be paused",
		warn: func(placed int) string {
			return fmt.Sprintf("a pause stops nothing that has started, as %d of these have; "+
				"berth requeue then puts them back in the queue", placed)
		},
	})
}

func (d *decision) resume(data *events.JobResume) (Verdict, *events.Refusal) {
	return d.apply(data.Target, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			return &events.JobResumed{ID: job.ID, Name: job.Name, By: d.Caller.User}, nil
		},
		isDone: func(job *state.Job) bool { return !job.Paused },
	})
}

func (d *decision) requeue(data *events.JobRequeue) (Verdict, *events.Refusal) {
	done := func(job *state.Job) int {
		return slices.IndexFunc(job.Attempts, func(attempt *state.Attempt) bool { return attempt.RequeueKey == d.id })
	}
	return d.apply(data.Target, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			attempt := done(job) + 1
			if attempt == 0 && (!d.st.IsPlaced(job.ID) || job.State == events.Stopping) {
				return nil, nil
			}
			return &events.JobRequeueing{
				ID:      job.ID,
				Name:    job.Name,
				Attempt: cmp.Or(attempt, len(job.Attempts)),
				By:      d.Caller.User,
				Key:     d.id,
			}, nil
		},
		isDone: func(job *state.Job) bool { return done(job) >= 0 },
		idle:   "and only a job that runs can be requeued",
	})
}

// mostSignals bounds what the state and each order carry for one attempt.
const mostSignals = 1000

func (d *decision) signal(data *events.JobSignal) (Verdict, *events.Refusal) {
	if data.Signal == "" {
		return d.refuse(events.CodeInvalid, "signal: this is missing; give a name like USR1")
	}
	isDone := func(job *state.Job) bool {
		return slices.ContainsFunc(job.Attempts, func(attempt *state.Attempt) bool {
			return slices.ContainsFunc(attempt.Signals,
				func(sent *events.JobSignalled) bool { return sent.Key == d.id })
		})
	}
	return d.apply(data.Target, control{
		decide: func(job *state.Job) (any, *events.Refusal) {
			attempt := job.Last()
			switch {
			case isDone(job):
			case !d.st.IsPlaced(job.ID) || attempt.StartedAt.IsZero() || attempt.State.Final():
				return nil, nil
			case !attempts.CanSignal(d.st.SiteOf(attempt.Tasks[0])):
				return nil, d.Caller.Refuse(events.CodeUnsupported,
					"job %s runs on %s, which has no way to send a task a signal", job.ID, attempt.Backend)
			case len(attempt.Signals) >= mostSignals:
				return nil, d.Caller.Refuse(events.CodeTooLarge,
					"job %s has been sent %d signals, which is the most for one attempt", job.ID, mostSignals)
			}
			return &events.JobSignalled{
				ID:      job.ID,
				Name:    job.Name,
				Attempt: len(job.Attempts),
				Signal:  data.Signal,
				By:      d.Caller.User,
				Key:     d.id,
			}, nil
		},
		isDone: isDone,
		idle:   "and only a job that runs can be sent a signal",
	})
}
