package attempts

import (
	"fmt"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// maxTimeLimitRequeues ends a job that is queued again at each time limit and never finishes.
const maxTimeLimitRequeues = 100

// Deadline is when the time limit of a task that starts now is reached, or zero if it has none.
func Deadline(job *state.Job, now time.Time) (deadline time.Time) {
	if job.Spec.Time > 0 {
		deadline = now.Add(time.Duration(job.Spec.Time))
	}
	if job.Last().Reservation != nil {
		deadline = state.Earliest(deadline, reservationStopTime(job))
	}
	return deadline
}

func (s *step) requeuesAtLimit() bool { return s.job.Spec.OnTimeLimit == events.RequeueOnTimeLimit }

// exitedOnWarning reports whether a task's exit counts as reaching the time limit: it got the warning signal,
// and then exited with an error. That counts only if the job would be queued again; otherwise its own exit
// code says more.
func (s *step) exitedOnWarning(seen Observation) bool {
	unfinished := seen.Failure == "" && seen.GPUFault == "" && seen.ExitCode != nil && *seen.ExitCode != 0
	return seen.Warned && unfinished && (s.requeuesAtLimit() || s.limitIsCut())
}

// warningEndsAt is how long a gang may run on after its first task has exited on the warning, or zero. The
// other tasks got the same warning, and the one that writes the checkpoint is often the last to exit.
func (s *step) warningEndsAt(failed int) time.Time {
	if failed < 0 || !s.exitedOnWarning(s.progress.seen[failed]) || s.attempt.Eviction != nil ||
		s.all(notReducer, hasExited) {
		return time.Time{}
	}
	until := s.tasks[failed].ExitedAt.Add(time.Duration(s.job.Spec.Warn.Before))
	if s.attempt.Reservation != nil {
		until = state.Earliest(until, reservationStopTime(s.job))
	}
	return until
}

func (s *step) earlierTimeLimits() (count int) {
	for _, earlier := range s.job.Attempts[:len(s.job.Attempts)-1] {
		if earlier.Outcome.Reason.Code == events.CodeTimeLimit {
			count++
		}
	}
	return count
}

func (s *step) timeLimitMessage(seen Observation) string {
	message := fmt.Sprintf("the time limit of %s was reached", s.job.Spec.Time)
	if seen.Warned && seen.ExitCode != nil {
		message += fmt.Sprintf("; it exited with code %d after its warning", *seen.ExitCode)
	}
	if s.requeuesAtLimit() && s.earlierTimeLimits() >= maxTimeLimitRequeues {
		message += fmt.Sprintf("; on_time_limit queues a job again at most %d times", maxTimeLimitRequeues)
	}
	return message
}
