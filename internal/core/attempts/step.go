package attempts

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	// maxFaults ends a job that meets a fault wherever it goes, which is then likely its own doing.
	maxFaults  = 10
	maxBackoff = 30 * time.Second
	// progressInterval keeps a long pull from filling the log.
	progressInterval = 5 * time.Second
)

// step is one look at an attempt.
type step struct {
	st       *state.State
	job      *state.Job
	attempt  *state.Attempt
	progress *Progress
	tasks    []Observation
	now      time.Time
}

// Step decides what happens next to a placed job. The facts must be in the log before
// the goals are acted on.
func Step(st *state.State, job *state.Job, progress *Progress, now time.Time) Decision {
	attempt := job.Last()
	if attempt.State.Final() {
		return Decision{Facts: []events.Event{job.Fact(&events.JobFinished{Name: job.Name, Outcome: *attempt.Outcome})}}
	}
	s := step{st: st, job: job, attempt: attempt, progress: progress, now: now}
	s.gather()
	if progress.advanced {
		progress.since, progress.advanced = now, false
	}

	var decision Decision
	write := func(data any) { decision.Facts = append(decision.Facts, job.Fact(data)) }
	if attempt.StartedAt.IsZero() && s.all(anyRole, hasStarted) {
		write(&events.JobStarted{Name: job.Name, Attempt: attempt.Number, Stage: attempt.Stage})
	}
	outcome := attempt.Outcome
	if outcome == nil {
		outcome = s.outcome()
		if attempt.Stage && outcome != nil && outcome.Reason.Code == events.CodeTaskFailed {
			outcome.Reason.Code = events.CodeStageFailed
		}
	}
	if outcome == nil {
		decision.Goals, decision.Wake = s.runningGoals()
		if attempt.Reservation != nil && noticeOf(job).After(now) {
			decision.Wake = state.Earliest(decision.Wake, noticeOf(job))
		}
		decision.Wake = state.Earliest(decision.Wake, s.savingUntil(s.firstFailure()))
		if doing, at := s.doing(); doing != "" && at.After(now) {
			decision.Wake = state.Earliest(decision.Wake, at)
		} else if doing != "" {
			progress.toldAt = now
			write(&events.AttemptStarting{Name: job.Name, Attempt: attempt.Number, Message: doing})
		}
	} else {
		s.giveUpUnstarted()
		if s.all(anyRole, isGone) {
			outcome = s.inHindsight(outcome)
			decision.Facts = append(decision.Facts, s.drainFailing(outcome.Reason)...)
			if attempt.EvictionUnannounced { // the matcher has not lived to say so, and after the end none will
				write(attempt.Eviction)
			}
			ended := s.end(*outcome)
			write(ended)
			if !ended.Requeued {
				write(&events.JobFinished{Name: job.Name, Outcome: *outcome})
			}
			return decision
		}
		if attempt.Outcome == nil {
			write(&events.AttemptStopping{Name: job.Name, Attempt: attempt.Number, Outcome: *outcome})
		}
		decision.Goals, decision.Wake = s.stoppingGoals(*outcome)
		decision.StopMode = s.stopMode(outcome.Reason.Code)
	}
	for i, seen := range s.tasks {
		if isGone(seen) && !attempt.Tasks[i].Ended && !s.isEvidence(i, outcome) {
			write(&events.TaskEnded{
				Name: job.Name, Attempt: attempt.Number, Task: i, ExitCode: seen.ExitCode, Kept: seen.Kept, Written: seen.Written,
			})
		}
	}
	return decision
}

// gather adds to the backend's observations what the log knows better.
func (s *step) gather() {
	s.tasks = slices.Clone(s.progress.seen)
	for i, task := range s.attempt.Tasks {
		seen, site := &s.tasks[i], s.st.SiteOf(task)
		switch {
		case task.Ended:
			// One that could not start may have an exit code too, but then the attempt is stopping.
			*seen = Observation{Phase: Gone, Started: seen.Started || s.attempt.Outcome == nil, ExitCode: task.ExitCode, GPUFault: seen.GPUFault}
			seen.Kept = task.Kept
			seen.Written = task.Written
		case site.IsOffer || (!site.Removed && site.Health != events.Lost):
		case seen.Phase == Unheard && s.progress.mayRun[i] && site.BackendKind != events.HostsBackend && !site.Retired:
			// Its backend outlives the node, and may know that the task ended before that went.
		case seen.Phase < Exited:
			seen.Phase, seen.Failure, seen.Detail = Gone, events.CodeNodeLost, "its node was silent for too long"
			seen.Written.Cut = seen.Started || !s.attempt.StartedAt.IsZero()
			if site.Removed {
				seen.Detail = "its node was removed"
			}
		case seen.Phase < Gone:
			seen.Phase, seen.Written.Cut = Gone, true
		}
		seen.Started = seen.Started || !s.attempt.StartedAt.IsZero()
		if s.gaveWay(*seen) {
			seen.Failure = events.CodeTimeLimit
		}
	}
}

func (s *step) giveUpUnstarted() {
	for i := range s.tasks {
		if !s.progress.mayRun[i] {
			s.tasks[i].Phase = Gone
		}
	}
}

func anyRole(events.Role) bool         { return true }
func isReducer(role events.Role) bool  { return role == events.Reducer }
func notReducer(role events.Role) bool { return role != events.Reducer }

func isReady(seen Observation) bool    { return seen.Phase >= Ready }
func hasStarted(seen Observation) bool { return seen.Started }
func hasExited(seen Observation) bool  { return seen.Phase >= Exited }
func isGone(seen Observation) bool     { return seen.Phase == Gone }

func (s *step) all(role func(events.Role) bool, holds func(Observation) bool) bool {
	for i, task := range s.attempt.Tasks {
		if role(task.Role) && !holds(s.tasks[i]) {
			return false
		}
	}
	return true
}

// runningGoals starts the reducers once every task is ready, and the rest once those run.
func (s *step) runningGoals() (goals []Goal, wake time.Time) {
	ready := s.all(anyRole, isReady)
	reducersRun := s.all(isReducer, hasStarted)
	goals = make([]Goal, len(s.tasks))
	for i, seen := range s.tasks {
		switch {
		case seen.Started:
			goals[i] = Watch
			continue
		case ready && (reducersRun || isReducer(s.attempt.Tasks[i].Role)):
			goals[i], s.progress.mayRun[i] = Start, true
		default:
			goals[i] = Prepare
		}
		wake = s.startDeadline()
	}
	return goals, wake
}

// doing returns what the first task that is still starting is busy with, if that is news, and when it may be logged.
func (s *step) doing() (message string, at time.Time) {
	for i, seen := range s.tasks {
		if seen.Doing != "" && !seen.Started {
			message = Describe(s.attempt.Tasks, i) + ": " + seen.Doing
			if message == s.attempt.Doing {
				break
			}
			return message, s.progress.toldAt.Add(progressInterval)
		}
	}
	return "", at
}

// startDeadline counts from the last progress, or from when this launcher first saw the
// attempt, since nothing could start while there was none.
func (s *step) startDeadline() time.Time { return s.progress.since.Add(time.Duration(s.timeToStart())) }

func (s *step) timeToStart() (longest events.Duration) {
	for _, task := range s.attempt.Tasks {
		longest = max(longest, cmp.Or(s.st.SiteOf(task).StartWithin, s.st.Policy.Timeouts.Start))
	}
	return longest
}

// stoppingGoals stops the reducers last. After a success, workers that are still busy
// first get the grace period to end by themselves.
func (s *step) stoppingGoals(outcome events.Outcome) (goals []Goal, wake time.Time) {
	othersGone := s.all(notReducer, isGone)
	if outcome.State == events.Succeeded && s.job.CancelledBy == "" && !othersGone {
		since := s.attempt.StoppingAt
		if since.IsZero() {
			since = s.now
		}
		if until := since.Add(s.job.Grace()); until.After(s.now) {
			wake = until
		}
	}
	goals = make([]Goal, len(s.tasks))
	for i, seen := range s.tasks {
		goals[i] = Stop
		spared := !wake.IsZero() || (isReducer(s.attempt.Tasks[i].Role) && !othersGone)
		if spared && seen.Phase != Gone && !s.job.Forced {
			goals[i] = Watch
		}
	}
	return goals, wake
}

// planned is the causes of a stop of which a job is warned.
var planned = []events.Code{events.CodePreempted, events.CodeRequeued, events.CodeReservationEnded, events.CodeTimeLimit}

func (s *step) stopMode(cause events.Code) StopMode {
	switch {
	case s.job.Forced:
		return Kill
	case s.job.Spec.Warn.Signal != "" && s.job.CancelledBy == "" && slices.Contains(planned, cause):
		return WarnFirst
	}
	return Terminate
}

// isBlameless reports whether an attempt's end counts neither as a retry nor as a fault.
func (s *step) isBlameless(code events.Code) bool {
	if code == events.CodeTimeLimit {
		return s.requeuesAtLimit()
	}
	return code == events.CodeCompleted || code.IsShortage() || slices.Contains(planned, code)
}

// end says whether the job gets another attempt.
func (s *step) end(outcome events.Outcome) *events.AttemptEnded {
	ended := &events.AttemptEnded{Name: s.job.Name, Attempt: s.attempt.Number, Outcome: outcome, Tasks: slices.Clone(s.attempt.Tasks)}
	for i, seen := range s.tasks {
		ended.Tasks[i].Ended, ended.Tasks[i].ExitCode = true, seen.ExitCode
		ended.Tasks[i].Kept = seen.Kept
		ended.Tasks[i].Written = seen.Written
	}
	switch code := outcome.Reason.Code; {
	case outcome.State != events.Failed:
		ended.Requeued = s.attempt.Stage && outcome.State == events.Succeeded
		return ended
	case code.IsShortage(): // nothing has run, and the offer's rest is the back-off
		ended.Requeued = true
		return ended
	case code == events.CodeRequeued:
		ended.Requeued = true
		return ended
	case code == events.CodeTimeLimit && s.requeuesAtLimit():
		ended.Requeued = s.earlierTimeLimits() < maxTimeLimitRequeues
		return ended
	case code == events.CodePreempted || code == events.CodeReservationEnded:
		ended.Requeued = *s.job.Spec.Requeue && (code == events.CodePreempted || s.mayGoOn())
		return ended
	}
	fault := outcome.Reason.Code.IsFault()
	alike := 0 // earlier attempts that ended in the same way: by a fault, or by the job's own failure
	for _, earlier := range s.job.Attempts[:len(s.job.Attempts)-1] {
		if code := earlier.Outcome.Reason.Code; code.IsFault() == fault && !s.isBlameless(code) {
			alike++
		}
	}
	if !fault {
		if outcome.Reason.Code == events.CodeStoppedOutside {
			return ended
		}
		ended.Requeued = alike < s.job.Spec.Retries
	} else if ended.Requeued = *s.job.Spec.Requeue && alike < maxFaults; ended.Requeued {
		ended.NotBefore = s.now.Add(min(time.Second<<alike, maxBackoff))
	}
	return ended
}
