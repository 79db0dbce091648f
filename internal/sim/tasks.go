package sim

import (
	"cmp"
	"container/heap"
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
	if limit := time.Duration(attempts.SpecOf(job).Time); limit > 0 && (duration == Forever || duration > limit) {
		if duration != Forever && goesOn(job, placed) {
			a.saves = limit
		}
		duration, result = limit, attempts.Observation{ExitCode: new(sigterm), Failure: events.CodeTimeLimit}
	} else if sim.Fails && !placed.Stage {
		result.ExitCode = new(1)
	}
	if duration != Forever {
		a.end = s.now.Add(duration)
		s.at(a.end, func() { s.end(job, a, result) })
	}
}

// goesOn reports whether an attempt's work is kept if it reaches the time limit, as that of a job that asks for more is.
func goesOn(job *state.Job, attempt *state.Attempt) bool {
	return job.Spec.OnTimeLimit == events.RequeueOnTimeLimit && !attempt.Stage
}

const sigterm = 128 + 15

// evict lets a victim use all of its grace period, unless it would end sooner anyway.
func (s *simulation) evict(job *state.Job) {
	a := s.jobs[job.ID].attempt
	s.report(job, a, attempts.Observation{})
	if gone := s.now.Add(job.Grace()); a.end.IsZero() || gone.Before(a.end) {
		s.at(gone, func() { s.end(job, a, attempts.Observation{ExitCode: new(sigterm), Failure: events.CodeCancelled}) })
	}
}

func (s *simulation) end(job *state.Job, a *attempt, result attempts.Observation) {
	if !a.over {
		a.over, result.Phase, result.Started, result.ExitedAt = true, attempts.Gone, true, s.now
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

type timer struct {
	at    time.Time
	order int
	fire  func()
}

// timers is a heap. Those for one moment fire in the order in which they were set.
type timers struct {
	due []timer
	set int
}

func (s *simulation) at(when time.Time, fire func()) {
	if when.Before(s.now) {
		when = s.now
	}
	s.timers.set++
	heap.Push(&s.timers, timer{when, s.timers.set, fire})
}

func (t *timers) Len() int      { return len(t.due) }
func (t *timers) Swap(i, j int) { t.due[i], t.due[j] = t.due[j], t.due[i] }
func (t *timers) Push(x any)    { t.due = append(t.due, x.(timer)) }

func (t *timers) Less(i, j int) bool {
	return cmp.Or(t.due[i].at.Compare(t.due[j].at), cmp.Compare(t.due[i].order, t.due[j].order)) < 0
}

func (t *timers) Pop() any {
	last := t.due[len(t.due)-1]
	t.due = t.due[:len(t.due)-1]
	return last
}
