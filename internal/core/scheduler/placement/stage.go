package placement

import (
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// WithoutStage returns a copy of a job as it will be once its stage is done.
func WithoutStage(job *state.Job) *state.Job {
	accepted := *job.JobAccepted
	accepted.Spec.Stage = nil
	staged := &state.Job{
		JobAccepted: &accepted,
		Accepted:    job.Accepted,
		Team:        job.Team,
		Within:      job.Within,
		State:       events.Queued,
		Awaits:      job.Awaits,
		Paused:      job.Paused,
		NotBefore:   job.NotBefore,
	}
	staged.UpdateShape()
	return staged
}

// stageBackends returns the backends on which a job's stage may run. Staged data does not move, so
// they are those on which the job's gang could follow.
func stageBackends(st *state.State, job *state.Job) map[string]bool {
	backends, tried := map[string]bool{}, map[string]bool{}
	ideal := IdealFleet(st)
	g := newShape(WithoutStage(job), job.User, st.Rules)
	for _, site := range st.Sites() {
		if tried[site.Backend] || g.preference(site) < 0 || !g.reachesReservationFrom(site.Backend) {
			continue
		}
		tried[site.Backend] = true
		there := *g
		there.backends = map[string]bool{site.Backend: true}
		if ideal.Place(&there) != nil {
			backends[site.Backend] = true
		}
	}
	return backends
}

// reachesReservationFrom is false of a backend other than that of the gang's reservation. Staged
// there, even a job that may spill could not use its reservation.
func (g *Gang) reachesReservationFrom(backend string) bool {
	if g.Within != nil && !g.Within.Over() && backend != g.Within.Backend {
		return false
	}
	return g.reservedOn == "" || backend == g.reservedOn
}
