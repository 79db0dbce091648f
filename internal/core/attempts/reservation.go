package attempts

import (
	"fmt"
	"time"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// SpecOf returns what a job's newest attempt runs: the stage or the gang. In a reservation its
// time limit is cut to that, so that the backend stops it in time even while berth is down.
func SpecOf(job *state.Job) *events.JobSpec {
	attempt := job.Last()
	if attempt.Stage {
		return new(jobspec.StageOf(job.Spec))
	}
	reducers := 0
	for _, task := range attempt.Tasks {
		if isReducer(task.Role) {
			reducers++
		}
	}
	bounded := jobspec.WithReducers(job.Spec, reducers)
	if attempt.Reservation == nil {
		return &bounded
	}
	// Counted from the placement, since a start may be logged late and must not make the limit too short.
	notice := noticeOf(job)
	if left := events.Duration(notice.Sub(attempt.PlacedAt)); bounded.Time == 0 || left < bounded.Time {
		bounded.Time = max(left, events.Duration(time.Millisecond))
	}
	bounded.Grace = new(events.Duration(attempt.Reservation.End.Sub(notice)))
	return &bounded
}

// noticeOf is when an attempt in a reservation gets SIGTERM: its grace period before the end,
// or halfway there if it was placed with no more than that left.
func noticeOf(job *state.Job) time.Time {
	attempt := job.Last()
	end, grace := attempt.Reservation.End, job.Grace()
	if left := end.Sub(attempt.PlacedAt); left < grace+time.Second {
		grace = min(grace, max(0, left/2))
	}
	return end.Add(-grace)
}

// outlasts reports whether the attempt's reservation is what ends it. Failed is the task that failed first, or -1.
func (s *step) outlasts(failed int) bool {
	switch {
	case s.attempt.Reservation == nil:
		return false
	case failed < 0:
		return !s.now.Before(noticeOf(s.job)) && s.heardOfAll()
	}
	seen, limit := s.tasks[failed], time.Duration(s.job.Spec.Time)
	if seen.Warned {
		limit -= time.Duration(s.job.Spec.Warn.Before)
	}
	// An end before the job's own limit was for the reservation's, which an extension has since moved.
	early := !seen.ExitedAt.IsZero() && seen.ExitedAt.Sub(s.attempt.PlacedAt) < limit
	return seen.Failure == events.CodeTimeLimit && (s.limitIsCut() || early)
}

// limitIsCut reports whether the attempt's time limit is its reservation's, and not the job's own.
func (s *step) limitIsCut() bool { return SpecOf(s.job).Time != s.job.Spec.Time }

// heardOfAll is false while a task may have ended by itself, unseen, as it may have while berth was down.
func (s *step) heardOfAll() bool {
	for i, seen := range s.tasks {
		if seen.Phase == Unheard && s.progress.mayRun[i] {
			return false
		}
	}
	return true
}

func (s *step) outlasted() *events.Outcome {
	r := s.attempt.Reservation
	message := fmt.Sprintf("it was stopped for the end of its reservation %s at %s", r.Name, events.FormatTime(r.End))
	return &events.Outcome{State: events.Failed, Reason: events.Reason{Code: events.CodeReservationEnded, Message: message}}
}

// mayGoOn reports whether a job that its reservation has stopped has somewhere left to run:
// outside, or in an extension that came too late for this attempt.
func (s *step) mayGoOn() bool {
	r := s.attempt.Reservation
	return s.job.Spec.Spill || (!r.Over() && r.End.After(s.attempt.ReservedUntil) && noticeOf(s.job).After(s.now))
}
