package scheduler

import (
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// stageBackends returns the backends on which a job's gang could follow its stage, since the data does not move.
func stageBackends(st *state.State, job *state.Job) map[string]bool {
	backends, tried, ideal := map[string]bool{}, map[string]bool{}, newFleet(st, true)
	g := newGangOf(withoutStage(job), job.User, st.Rules)
	for _, site := range st.Sites() {
		// Staged elsewhere, even a job that may spill could not use its reservation.
		if tried[site.Backend] || g.preference(site) < 0 || (g.within != nil && !g.within.Over() && site.Backend != g.within.Backend) ||
			(g.reservedOn != "" && site.Backend != g.reservedOn) {
			continue
		}
		there := *g
		tried[site.Backend], there.backends = true, map[string]bool{site.Backend: true}
		if ideal.place(&there) != nil {
			backends[site.Backend] = true
		}
	}
	return backends
}

// withoutStage imagines a job as it will be once its stage is done.
func withoutStage(job *state.Job) *state.Job {
	accepted := *job.JobAccepted
	accepted.Spec.Stage = nil
	staged := &state.Job{JobAccepted: &accepted, Accepted: job.Accepted, Team: job.Team, Within: job.Within, State: events.Queued, Awaits: job.Awaits}
	staged.Paused, staged.NotBefore = job.Paused, job.NotBefore
	staged.UpdateShape()
	return staged
}

// whyWithStage explains the stage if that is what waits, and otherwise the gang that follows it.
func whyWithStage(st *state.State, job *state.Job, now time.Time) events.Plan {
	gang := why(st, withoutStage(job), now)
	if gang.Verdict == events.Never {
		return gang
	}
	stage := why(st, job, now)
	if stage.Verdict != events.Now {
		return stage
	}
	gang.Stage = &stage.Tasks[0]
	return gang
}

// StageHasRoom reports whether a job's stage could start somewhere, without waiting for a
// reservation to end, if the nodes were empty.
func StageHasRoom(st *state.State, job *state.Job, now time.Time) bool {
	ideal := newFleet(st, true)
	ideal.calendar = newCalendar(st, now)
	return ideal.place(new(Scheduler).gangIn(st, job)) != nil
}
