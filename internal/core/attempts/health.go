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
			if reason := s.st.SiteOf(task).QuarantineOf(gpu.ID); reason != "" {
				cause = fmt.Sprintf("%s is quarantined: %s", gpu.ID, reason)
			}
		}
		if s.tasks[i].GPUFault != "" || (cause != "" && !succeeded(s.tasks[i])) {
			outcome := s.blame(i, events.CodeGPUFault)
			outcome.Reason.Message += " lost a GPU: " + cause
			return outcome
		}
	}
	return nil
}

// inHindsight lays a crash to a fault that was heard of only while the gang stopped. The first
// rank to be seen dying is often not the one with the bad card, and never the one on the dead host.
func (s *step) inHindsight(outcome *events.Outcome) *events.Outcome {
	for i := range s.tasks {
		if s.mayOutliveRequeue(i, outcome) {
			return s.failure(i)
		}
	}
	if outcome.Reason.Code != events.CodeTaskFailed {
		return outcome
	}
	if fault := s.gpuFault(); fault != nil {
		return fault
	}
	for i := range s.tasks {
		if s.wentWithItsNode(i) {
			return s.failure(i)
		}
	}
	return outcome
}

// wentWithItsNode believes a lost task only of a host, since another backend may lose sight of one by stopping it.
func (s *step) wentWithItsNode(index int) bool {
	seen, onHost := s.tasks[index], s.st.SiteOf(s.attempt.Tasks[index]).BackendKind == events.HostsBackend
	return seen.Failure == events.CodeNodeLost || (seen.Failure == events.CodeTaskLost && seen.Started && onHost)
}

// isEvidence reports whether hindsight will need how a task ended. The log would keep only its
// exit code, so its end is left out until the attempt's, and the next launcher asks again.
func (s *step) isEvidence(index int, outcome *events.Outcome) bool {
	if outcome == nil {
		return s.gaveWay(s.progress.seen[index])
	}
	if s.mayOutliveRequeue(index, outcome) {
		return true
	}
	return outcome.Reason.Code == events.CodeTaskFailed && (s.tasks[index].GPUFault != "" || s.wentWithItsNode(index))
}

// drainFailing returns the fact that drains a host, if this end is one failed launch too many.
func (s *step) drainFailing(reason events.Reason) []events.Event {
	site, failures := s.st.LaunchFailuresAfter(s.job, reason)
	if site == nil || site.Drained || !failures.OfNode || failures.Rounds < failingRounds {
		return nil
	}
	// Every team reads this, and the cause may name one team's paths or images.
	why := fmt.Sprintf("%d launches in a row failed; an admin finds the last cause with: berth events --job %s", failures.Rounds, s.job.ID)
	return []events.Event{{Team: events.FleetTeam, Subject: site.Name, Data: &events.NodeDrained{Name: site.Name, Reason: why}}}
}
