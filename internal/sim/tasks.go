package sim

import (
	"time"

	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// attempt stands in for the processes of one attempt.
type attempt struct {
	progress *attempts.Progress
	end      time.Time     // zero if they never end by themselves
	saves    time.Duration // of the work, if they reach the time limit
	over     bool
}

// launch starts a placed gang at once, and arranges its end.
func (s *simulation) launch(job *state.Job) {
	sim, placed := s.jobs[job.ID], job.Last()
	a := &attempt{progress: attempts.NewProgress(placed.Number, len(placed.Tasks), true, s.now)}
	sim.attempt = a
	s.report(job, a, attempts.Observation{Phase: attempts.Running, Started: true})

	result := attempts.Observation{ExitCode: new(0)}
	duration := sim.Duration - sim.done
	if placed.Stage {
		duration = sim.StageDuration
	}
	limit := time.Duration(attempts.SpecOf(job).Time)
	if limit > 0 && (duration == Forever || duration > limit) {
		if duration != Forever && keepsProgress(job, placed) {
			a.saves = limit
		}
		duration = limit
		result = attempts.Observation{ExitCode: new(sigterm), Failure: events.CodeTimeLimit}
	} else if sim.Fails && !placed.Stage {
		result.ExitCode = new(1)
	}
	if duration != Forever {
		a.end = s.now.Add(duration)
		s.at(a.end, func() { s.end(job, a, result) })
	}
}

// keepsProgress reports whether an attempt's work is kept if it reaches the time limit. A job that asks to
// be queued again then is taken to save checkpoints.
func keepsProgress(job *state.Job, attempt *state.Attempt) bool {
	return job.Spec.OnTimeLimit == events.RequeueOnTimeLimit && !attempt.Stage
}

const sigterm = 128 + 15

// evict lets a victim use all of its grace period, unless it would end sooner anyway.
func (s *simulation) evict(job *state.Job) {
	a := s.jobs[job.ID].attempt
	s.report(job, a, attempts.Observation{})
	gone := s.now.Add(job.Grace())
	if a.end.IsZero() || gone.Before(a.end) {
		result := attempts.Observation{ExitCode: new(sigterm), Failure: events.CodeCancelled}
		s.at(gone, func() { s.end(job, a, result) })
	}
}

func (s *simulation) end(job *state.Job, a *attempt, result attempts.Observation) {
	if !a.over {
		a.over = true
		result.Phase = attempts.Gone
		result.Started = true
		result.ExitedAt = s.now
		s.report(job, a, result)
		if job.Last().Outcome.Reason.Code == events.CodeTimeLimit {
			s.jobs[job.ID].done += a.saves
		}
	}
}

// report says the same of every task, and writes what the launcher makes of that.
func (s *simulation) report(job *state.Job, a *attempt, seen attempts.Observation) {
	for task := range job.Last().Tasks {
		a.progress.Observe(task, seen)
	}
	s.write("launcher-hosts", attempts.Step(s.st, job, a.progress, s.now).Facts...)
}
