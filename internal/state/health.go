package state

import (
	"cmp"
	"slices"

	"github.com/berth/berth/pkg/events"
)

// QuarantineOf returns why a device of the site, or its card, is quarantined, or nothing.
func (s *Site) QuarantineOf(gpuID string) string {
	if len(s.Quarantines) == 0 {
		return ""
	}
	if at := s.IndexOf(gpuID); at >= 0 {
		return s.GPUs[at].Quarantine
	}
	return s.Quarantines[gpuID]
}

// setQuarantine ends the quarantine if there is no reason.
func (s *State) setQuarantine(node, gpuID, reason string) {
	s.changeNode(node, func(site *Site) {
		if site.Quarantines == nil {
			site.Quarantines = map[string]string{}
		}
		site.Quarantines[gpuID] = reason
		if reason == "" {
			delete(site.Quarantines, gpuID)
		}
		if len(site.Quarantines) == 0 {
			site.Quarantines = nil
		}
		site.markQuarantined()
		s.updateFingerprint(site)
	})
}

// markQuarantined replaces the devices rather than change them, since they are also a fact's.
func (s *Site) markQuarantined() {
	s.GPUs = slices.Clone(s.GPUs)
	for i, gpu := range s.GPUs {
		s.GPUs[i].Quarantine = cmp.Or(s.Quarantines[gpu.ID], s.Quarantines[gpu.Parent])
	}
}

// LaunchFailures is the launches that have failed on a host since a gang last started there.
type LaunchFailures struct {
	// Rounds counts the failures. Launches that were under way together count once, since one mishap fails all.
	Rounds   int    `json:"rounds"`
	Sequence uint64 `json:"sequence"` // of the end that began the newest round
	User     string `json:"user"`     // of the first
	// OfNode says that no one user's images can be the cause.
	OfNode bool `json:"of_node"`
}

// LaunchFailuresAfter returns the host that is to blame for the end of a job's newest attempt, if any,
// and its failures with that one counted.
func (s *State) LaunchFailuresAfter(job *Job, reason events.Reason) (*Site, LaunchFailures) {
	site, attempt := s.Node(reason.Node), job.Last()
	if reason.Code != events.CodeLaunchFailed || site == nil || site.BackendKind != events.HostsBackend {
		return nil, LaunchFailures{}
	}
	failures := site.LaunchFailures
	if attempt.Sequence > failures.Sequence {
		failures.Rounds++
		failures.Sequence = s.Sequence
	}
	pools := job.AttemptSpec.Pools
	plain := slices.ContainsFunc(pools, func(pool events.Pool) bool {
		return pool.Name == reason.Pool && pool.Image == ""
	})
	failures.User = cmp.Or(failures.User, job.User)
	failures.OfNode = failures.OfNode || plain || failures.User != job.User
	return site, failures
}
