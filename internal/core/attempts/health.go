package attempts

import (
	"fmt"

	"github.com/berth/berth/pkg/events"
)

// failingRounds is how often in a row launches fail on a host before it is drained.
const failingRounds = 5

// gpuFault is the outcome of an attempt with a broken or quarantined GPU under an unfinished task, or nil.
func (s *step) gpuFault() *events.Outcome {
	for i, task := range s.attempt.Tasks {
		cause := s.tasks[i].GPUFault
		for _, gpu := range task.GPUs {
			reason := s.st.SiteOf(task).QuarantineOf(gpu.ID)
			if reason != "" {
				cause = fmt.Sprintf("%s is quarantined: %s", gpu.ID, reason)
			}
		}
		if s.tasks[i].GPUFault != "" || (cause != "" && !succeeded(s.tasks[i])) {
			outcome := s.failedOutcome(i, events.CodeGPUFault)
			outcome.Reason.Message += " lost a GPU: " + cause
			return outcome
		}
	}
	return nil
}

// reassess blames a crash on a hardware fault that was reported only while the gang was stopping. The first
// rank that is seen to die is often not the one with the bad GPU, and never the one on the dead host.
func (s *step) reassess(outcome *events.Outcome) *events.Outcome {
	for i := range s.tasks {
		if s.mayOutliveRequeue(i, outcome) {
			return s.failure(i)
		}
	}
	if outcome.Reason.Code != events.CodeTaskFailed {
		return outcome
	}
	fault := s.gpuFault()
	if fault != nil {
		return fault
	}
	for i := range s.tasks {
		if s.lostWithNode(i) {
			return s.failure(i)
		}
	}
	return outcome
}

// lostWithNode reports whether a task was lost because its node was. A lost task counts only on a host, since
// another backend may lose sight of a task by stopping it.
func (s *step) lostWithNode(index int) bool {
	seen := s.tasks[index]
	onHost := s.st.SiteOf(s.attempt.Tasks[index]).BackendKind == events.HostsBackend
	return seen.Failure == events.CodeNodeLost || (seen.Failure == events.CodeTaskLost && seen.Started && onHost)
}

// neededToReassess reports whether reassess will need to know how a task ended. A task.ended fact would keep
// only the exit code. So none is written before the attempt's end, and a new launcher asks the backend again.
func (s *step) neededToReassess(index int, outcome *events.Outcome) bool {
	if outcome == nil {
		return s.exitedOnWarning(s.progress.seen[index])
	}
	if s.mayOutliveRequeue(index, outcome) {
		return true
	}
	return outcome.Reason.Code == events.CodeTaskFailed && (s.tasks[index].GPUFault != "" || s.lostWithNode(index))
}

// drainIfFailing returns the fact that drains a host, if too many launches in a row have failed there.
func (s *step) drainIfFailing(reason events.Reason) []events.Event {
	site, failures := s.st.LaunchFailuresAfter(s.job, reason)
	if site == nil || site.Drained || !failures.OfNode || failures.Rounds < failingRounds {
		return nil
	}
	// Every team reads this, and the cause may name one team's paths or images.
	why := fmt.Sprintf("%d launches in a row failed; an admin finds the last cause with: berth events --job %s",
		failures.Rounds, s.job.ID)
	return []events.Event{
		{Team: events.FleetTeam, Subject: site.Name, Data: &events.NodeDrained{Name: site.Name, Reason: why}},
	}
}
