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
		deadline = state.Earliest(deadline, noticeOf(job))
	}
	return deadline
}

func (s *step) requeuesAtLimit() bool { return s.job.Spec.OnTimeLimit == events.RequeueOnTimeLimit }

// gaveWay reports whether a task's exit counts as reaching the limit: it was warned, and then said with
// its exit code that its work is not done. Where the job would fail either way, that code says more.
func (s *step) gaveWay(seen Observation) bool {
	unfinished := seen.Failure == "" && seen.GPUFault == "" && seen.ExitCode != nil && *seen.ExitCode != 0
	return seen.Warned && unfinished && (s.requeuesAtLimit() || s.limitIsCut())
}

// savingUntil is how long a gang runs on after the task that failed first gave way, or zero. The rest have
// had the same warning, and the one that saves the work is often the last to exit.
func (s *step) savingUntil(failed int) time.Time {
	if failed < 0 || !s.gaveWay(s.progress.seen[failed]) || s.attempt.Eviction != nil || s.all(notReducer, hasExited) {
		return time.Time{}
	}
	until := s.tasks[failed].ExitedAt.Add(time.Duration(s.job.Spec.Warn.Before))
	if s.attempt.Reservation != nil {
		until = state.Earliest(until, noticeOf(s.job))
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
