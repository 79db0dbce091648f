package jobspec

import (
	"maps"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// Objections lists what a kind of backend would refuse in a normalized job that has been
// through WithReducers, or in StageOf one. The stage itself is not looked at.
func Objections(kind string, job *events.JobSpec) (ps document.Problems) {
	switch kind {
	case KindLepton:
		ps = leptonObjections(job)
	case KindVertex:
		ps = vertexObjections(job)
	}
	if job.Warn.Signal != "" && kind != events.HostsBackend {
		ps.Add("warn", "only hosts deliver signals, and a backend of kind %s does not; "+
			"remove this, and save on SIGTERM or by BERTH_DEADLINE", kind)
	}
	return ps
}

// ObjectedFields tells apart jobs that are alike in all but what some backend would refuse.
func ObjectedFields(job *events.JobSpec) (fields string) {
	if job.Warn.Signal != "" {
		fields = "/warn"
	}
	if len(job.Pools) == 0 || job.Pools[0].Image == "" {
		return fields // no cloud runs a plain process
	}
	job = new(WithReducers(*job, 1))
	for _, problem := range append(leptonObjections(job), vertexObjections(job)...) {
		fields += "/" + problem.Field
	}
	return fields
}

// Pins returns the keys of a job that choose among a cloud's machines for the tasks of a pool,
// with their values. A machine whose terms have such a key must list the value.
func Pins(job *events.JobSpec, pool *events.Pool) map[string]string {
	pins := leptonPins(job, pool.Role)
	maps.Copy(pins, vertexPins(job, pool))
	maps.DeleteFunc(pins, func(_, value string) bool { return value == "" })
	return pins
}

// WithReducers returns a normalized job with a pool for the reducers that a backend is to bring,
// if it asks for such. The pool has neither an image nor a command. Count sizes it for auto.
func WithReducers(job events.JobSpec, count int) events.JobSpec {
	if !hasReducers(&job) {
		return job
	}
	if !job.Reducers.Auto {
		count = job.Reducers.Count
	}
	pool := events.Pool{Name: string(events.Reducer), Role: events.Reducer, Nodes: &count, Resources: job.Reducers.Resources}
	pool.Resources.GPU = normalizeGPUs(pool.Resources)
	job.Pools = append(job.Pools[:len(job.Pools):len(job.Pools)], pool)
	return job
}
