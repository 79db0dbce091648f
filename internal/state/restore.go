package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pkg/events"
)

// MayHaveStarted returns the jobs and blocks that may have started between this state and a later time.
// A restore from a backup pauses them, so that none runs twice unasked.
func (s *State) MayHaveStarted(later time.Time) (jobs []*Job) {
	for class := range s.Classes() {
		jobs = append(jobs, class.Jobs...)
		jobs = append(jobs, class.Blocks...)
	}
	for job := range s.EachPlaced() {
		if job.State == events.Stopping && job.CancelledBy == "" && !job.Last().State.Final() {
			jobs = append(jobs, job)
		}
	}
	jobs = slices.DeleteFunc(jobs, func(job *Job) bool { return job.Paused || job.NotBefore.After(later) })
	slices.SortFunc(jobs, func(a, b *Job) int {
		return cmp.Or(cmp.Compare(a.Accepted.Sequence, b.Accepted.Sequence), strings.Compare(a.key(), b.key()))
	})
	return jobs
}

func (s *State) pauseAfterRestore(at time.Time) {
	s.restored = s.Sequence
	for _, job := range s.MayHaveStarted(at) {
		s.changeQueuedJob(job, at, func() { job.Paused = true })
	}
}
