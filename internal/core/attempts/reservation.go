package attempts

import (
	"fmt"
	"time"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// SpecOf returns what a job's newest attempt runs: the stage or the gang. In a reservation, the time limit is
// cut to the reservation's end, so that the backend stops the attempt in time even while berth is down.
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
	stopAt := reservationStopTime(job)
	left := events.Duration(stopAt.Sub(attempt.PlacedAt))
	if bounded.Time == 0 || left < bounded.Time {
		bounded.Time = max(left, events.Duration(time.Millisecond))
	}
	bounded.Grace = new(events.Duration(attempt.Reservation.End.Sub(stopAt)))
	return &bounded
}

// reservationStopTime is when an attempt in a reservation gets SIGTERM: one grace period before the end. If it
// was placed with no more than that left, it is halfway to the end.
func reservationStopTime(job *state.Job) time.Time {
	attempt := job.Last()
	end := attempt.Reservation.End
	grace := job.Grace()
	left := end.Sub(attempt.PlacedAt)
	if left < grace+time.Second {
		grace = min(grace, max(0, left/2))
	}
	return end.Add(-grace)
}

// endedByReservation reports whether the attempt ends because its reservation does. Failed is the task that
// failed first, or -1.
func (s *step) endedByReservation(failed int) bool {
	switch {
	case s.attempt.Reservation == nil:
		return false
	case failed < 0:
		return !s.now.Before(reservationStopTime(s.job)) && s.heardOfAll()
	}
	seen := s.tasks[failed]
	limit := time.Duration(s.job.Spec.Time)
	if seen.Warned {
		limit -= time.Duration(s.job.Spec.Warn.Before)
	}
	// If the task hit a limit before the job's own, that was the reservation's end, which has since been extended.
	early := !seen.ExitedAt.IsZero() && seen.ExitedAt.Sub(s.attempt.PlacedAt) < limit
	return seen.Failure == events.CodeTimeLimit && (s.limitIsCut() || early)
}

// limitIsCut reports whether the attempt's time limit is its reservation's, and not the job's own.
func (s *step) limitIsCut() bool { return SpecOf(s.job).Time != s.job.Spec.Time }

// heardOfAll is false while some task may have ended unnoticed, as can happen while berth is down.
func (s *step) heardOfAll() bool {
	for i, seen := range s.tasks {
		if seen.Phase == Unheard && s.progress.mayRun[i] {
			return false
		}
	}
	return true
}

func (s *step) reservationOutcome() *events.Outcome {
	r := s.attempt.Reservation
	message := fmt.Sprintf("it was stopped for the end of its reservation %s at %s", r.Name, events.FormatTime(r.End))
	return &events.Outcome{
		State:  events.Failed,
		Reason: events.Reason{Code: events.CodeReservationEnded, Message: message},
	}
}

// canRunAgain reports whether a job that was stopped for the end of its reservation can run again: outside it,
// or in an extension that came too late for this attempt.
func (s *step) canRunAgain() bool {
	r := s.attempt.Reservation
	return s.job.Spec.Spill ||
		(!r.Over() && r.End.After(s.attempt.ReservedUntil) && reservationStopTime(s.job).After(s.now))
}
