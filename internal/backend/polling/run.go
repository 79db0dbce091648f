package polling

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/pkg/events"
)

// run is one attempt. All of it is under the session's lock.
type run struct {
	*session
	key     string
	attempt *backend.Attempt
	wanted  context.Context
	dismiss context.CancelFunc
	// toStart ends once no job should be made for it any more.
	toStart  context.Context
	withdraw context.CancelFunc

	job *Job // the one that has been made or adopted
	// seenAt is when the job was last known to be as it is.
	seenAt time.Time
	// doubtSince is the last time at which a job may have been made without a word of it. It is zero if none can have been.
	doubtSince time.Time
	busy       bool // a request about it is under way
	trouble    string
	refusal    *Refusal
	// stoppedFor is why berth has told the job to stop: CodeCancelled, CodeTimeLimit or CodeEvicted.
	stoppedFor events.Code
	// interruptedAt is when berth learnt that some task had been told to stop.
	interruptedAt time.Time

	transcripts []*Transcript
	told        []attempts.Observation
	gone        bool
}

func (s *session) newRun(key string, attempt *backend.Attempt) *run {
	r := &run{session: s, key: key, attempt: attempt, told: make([]attempts.Observation, len(attempt.Tasks))}
	r.wanted, r.dismiss = context.WithCancel(s.ctx)
	if !s.synced {
		r.doubtSince = s.opened // an earlier launcher may have got that far
	}
	r.toStart, r.withdraw = context.WithCancel(r.wanted)
	return r
}

func (r *run) wants(goal attempts.Goal) bool { return slices.Contains(r.attempt.Goals, goal) }

func (r *run) advance() {
	if r.gone {
		return
	}
	r.adopt()
	if r.job == nil {
		r.begin()
		return
	}
	if r.job.Phase != Ended {
		r.confirm()
		r.stopIfDue()
	}
	r.report()
}

// adopt takes the job as listed. Of several it takes the first that was made, as any launcher would.
func (r *run) adopt() {
	jobs := slices.DeleteFunc(slices.Clone(r.listed[r.key]), func(job Job) bool { return r.job != nil && job.ID != r.job.ID })
	// An earlier launcher may have kept a later one, and stopped the rest.
	if kept := slices.DeleteFunc(slices.Clone(jobs), func(job Job) bool { return job.Stopping || job.Failure == events.CodeCancelled }); len(kept) > 0 {
		jobs = kept
	}
	if len(jobs) > 0 && !r.busy && (r.job == nil || r.listedAt.After(r.seenAt)) {
		r.update(slices.MinFunc(jobs, func(a, b Job) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) }), r.listedAt)
	}
}

// update lets no job go back, since a list may be stale and a stopped job can be started again by hand.
func (r *run) update(job Job, at time.Time) {
	if job.Phase == Running && job.StartedAt.IsZero() {
		job.StartedAt = time.Now()
	}
	r.seenAt = at
	if r.job != nil {
		r.job.Stopping = job.Stopping
		if job.Phase < r.job.Phase || r.job.Phase == Ended {
			return
		}
		job.StartedAt = cmp.Or(r.job.StartedAt, job.StartedAt)
	}
	r.job = &job
	if job.Phase == Ended {
		r.job.EndedAt = cmp.Or(job.EndedAt, time.Now())
		backend.Notify(r.toRead)
	}
}

// begin is for an attempt without a job. It makes one only when it is sure that there is none.
func (r *run) begin() {
	sure := !r.busy && (r.doubtSince.IsZero() || r.listedAt.Sub(r.doubtSince) > r.Lag)
	switch {
	case r.refusal != nil:
		r.end(attempts.Observation{Failure: r.refusal.Code, Detail: r.refusal.Message})
	case sure && r.wants(attempts.Stop):
		r.end(attempts.Observation{Failure: events.CodeCancelled, Detail: "it was stopped before it started"})
	case sure && r.wants(attempts.Watch):
		r.end(attempts.Observation{Failure: events.CodeTaskLost, Detail: r.Backend + " has no job for it"})
	case sure && r.wants(attempts.Start):
		r.create()
	case !r.wants(attempts.Watch) && !r.wants(attempts.Stop):
		r.tellAll(attempts.Observation{Phase: attempts.Ready, Doing: r.stuck()})
	}
}

// stuck names a trouble without its details, since each change of the text would count as progress.
func (r *run) stuck() string {
	if r.trouble != "" || r.listFails {
		return r.Backend + " does not take it for now; the launcher's log has the cause"
	}
	return ""
}

func (r *run) create() {
	r.busy = true
	attempt := r.attempt
	r.call(r.toStart, r.creates, func() func() {
		if r.toStart.Err() != nil {
			return func() { r.busy = false }
		}
		job, err := r.API.Create(r.ctx, attempt)
		refusal, refused := errors.AsType[*Refusal](err)
		return func() {
			r.busy = false
			switch {
			case refused:
				r.refusal = refusal
			case err == nil && job.ID != "":
				r.update(job, time.Now())
			default:
				r.doubtSince = time.Now()
				if err != nil && err.Error() != r.trouble && r.ctx.Err() == nil {
					r.trouble = err.Error()
					r.Logger.Warn("a job may not have been created; it is looked for before it is sent again", "job", attempt.Job, "cause", err)
				}
			}
			backend.Notify(r.toList)
		}
	})
}

// confirm asks after a job that the lists no longer have. Only the cloud's word that it is gone makes it lost.
func (r *run) confirm() {
	if r.busy || r.listedAt.Sub(r.seenAt) <= r.Lag {
		return
	}
	r.busy = true
	known := *r.job
	r.call(r.ctx, r.others, func() func() {
		job, err := r.API.Get(r.ctx, known)
		if errors.Is(err, ErrGone) {
			job, err = Job{ID: known.ID, Key: known.Key, Phase: Ended, Failure: events.CodeCancelled, Detail: "it has been deleted"}, nil
		}
		return func() {
			r.busy, r.seenAt = false, time.Now()
			if err == nil && job.ID == known.ID {
				r.update(job, r.seenAt)
			}
		}
	})
}

func (r *run) stopIfDue() {
	// The entry script keeps the limit as it was at first. This keeps a shorter one, and that of an image's own command.
	limit := time.Duration(r.attempt.Spec.Time)
	if r.wants(attempts.Stop) {
		r.stoppedFor = cmp.Or(r.stoppedFor, events.CodeCancelled)
	} else if limit > 0 && !r.job.StartedAt.IsZero() && time.Since(r.job.StartedAt) > limit {
		r.stoppedFor = cmp.Or(r.stoppedFor, events.CodeTimeLimit)
	}
	finished := r.Lingers && len(r.transcripts) > 1
	for i, t := range r.transcripts {
		end, _, _ := t.look(false, r.Lag)
		if end != nil && end.how == "stopped" {
			r.interruptedAt = cmp.Or(r.interruptedAt, time.Now())
		}
		finished = finished && (r.attempt.Tasks[i].Role == events.Reducer || end != nil && end.how == "exited")
	}
	// A job that goes on after the cloud has stopped a task would run that task again, or never end.
	if !r.interruptedAt.IsZero() && r.seenAt.Sub(r.interruptedAt) > r.Lag && !r.job.Stopping {
		r.stoppedFor = cmp.Or(r.stoppedFor, events.CodeEvicted)
	} else if finished {
		r.stoppedFor = cmp.Or(r.stoppedFor, events.CodeCancelled)
	}
	if r.stoppedFor != "" && !r.job.Stopping {
		r.ask(r.stops, *r.job, "stopped", r.API.Stop)
	}
}

func (r *run) end(seen attempts.Observation) {
	seen.Phase, r.gone = attempts.Gone, true
	r.tellAll(seen)
}

func (r *run) tellAll(seen attempts.Observation) {
	for task := range r.told {
		r.tell(task, seen)
	}
}

func (r *run) tell(task int, seen attempts.Observation) {
	seen.Port = workerPort
	if seen.Supersedes(r.told[task]) {
		r.told[task] = seen
		r.observe(backend.Update{Job: r.attempt.Job, Attempt: r.attempt.Attempt, Task: task, Observation: seen})
	}
}
