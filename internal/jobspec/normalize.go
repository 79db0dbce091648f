package jobspec

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// Normalize returns a valid spec in its normal form: a list of pools that each say all that they run and need,
// with the built-in defaults filled in. The result is valid, and normalizing it again changes nothing.
// Defaults from the settings come later, in ApplyDefaults, so that a change of the settings cannot make a
// repeated request look like a different one.
func Normalize(job events.JobSpec) events.JobSpec {
	pools := slices.Clone(job.Pools)
	if len(pools) == 0 {
		pools = []events.Pool{{Nodes: job.Nodes, Resources: job.Resources}}
	}
	for i := range pools {
		// A reducer's own image is a server with an entrypoint, not a place for the job's command.
		if pools[i].Command.IsZero() && (pools[i].Role != events.Reducer || pools[i].Image == "") {
			pools[i].Command = job.Command
		}
		pools[i].Image = cmp.Or(pools[i].Image, job.Image)
	}
	// Reducers without a command or an image are left for a backend that brings its own.
	reducers := job.Reducers
	if reducers.Count > 0 && (!reducers.Command.IsZero() || reducers.Image != "") {
		pools = append(pools, events.Pool{
			Role: events.Reducer, Nodes: &reducers.Count, Resources: reducers.Resources,
			Image: cmp.Or(reducers.Image, job.Image), Command: reducers.Command,
		})
		job.Reducers = events.Reducers{}
	}
	for i := range pools {
		pool := &pools[i]
		pool.Name, pool.Role = poolIdentity(*pool)
		pool.Nodes = new(pool.Size())
		pool.Resources.GPU = normalizeGPUs(pool.Resources)
	}
	job.Pools = pools
	job.Nodes = nil
	job.Resources = events.Resources{}
	if job.Array != nil && !job.IsArray() && !slices.Contains(job.Tags, job.Array.Name) {
		job.Tags = append(slices.Clip(job.Tags), job.Array.Name)
	}
	fillDefaults(&job)
	return job
}

func normalizeGPUs(resources events.Resources) events.GPUChoices {
	if len(resources.GPU) == 0 && resources.MinVRAM.Size > 0 {
		return events.GPUChoices{{Count: 1}}
	}
	var choices events.GPUChoices
	for _, choice := range resources.GPU {
		if choice.Model != "" {
			choice.Model = gpumodel.Identify(gpumodel.SourceUser, choice.Model).String()
		}
		if choice.Devices() > 0 && !slices.Contains(choices, choice) {
			choices = append(choices, choice)
		}
	}
	return choices
}

func poolIdentity(pool events.Pool) (name string, role events.Role) {
	role = cmp.Or(pool.Role, events.Worker)
	return cmp.Or(pool.Name, string(role)), role
}

func wantsGPU(resources events.Resources) bool { return len(normalizeGPUs(resources)) > 0 }

func hasReducers(job *events.JobSpec) bool { return job.Reducers.Auto || job.Reducers.Count > 0 }

// HasImage reports whether any task of a job, or its stage, runs in a container.
func HasImage(job events.JobSpec) bool {
	job = Normalize(job)
	return job.Reducers.Image != "" || (job.Stage != nil && job.Stage.Image != "") ||
		slices.ContainsFunc(job.Pools, func(pool events.Pool) bool { return pool.Image != "" })
}

func isZero(resources events.Resources) bool { return reflect.ValueOf(resources).IsZero() }

// WithReducers returns a normalized job with one more pool, if it asks the backend to bring reducers.
// That pool has neither an image nor a command. Count is its size for "reducers: auto".
func WithReducers(job events.JobSpec, count int) events.JobSpec {
	if !hasReducers(&job) {
		return job
	}
	if !job.Reducers.Auto {
		count = job.Reducers.Count
	}
	pool := events.Pool{
		Name: string(events.Reducer), Role: events.Reducer, Nodes: &count, Resources: job.Reducers.Resources,
	}
	pool.Resources.GPU = normalizeGPUs(pool.Resources)
	job.Pools = append(slices.Clip(job.Pools), pool)
	return job
}

// StageOf returns a normalized job's stage as a job of its own, with the same mounts and terms.
func StageOf(job events.JobSpec) events.JobSpec {
	stage := job.Stage
	job.Pools = []events.Pool{{
		Name: string(events.Stager), Role: events.Stager, Nodes: new(1), Resources: stage.Resources,
		Image: cmp.Or(stage.Image, job.Image, job.Pools[0].Image), Command: stage.Command, Env: maps.Clone(stage.Env),
	}}
	job.Stage = nil
	job.Ports = nil
	job.Stdin = false
	job.Terminal = nil
	job.Setup = ""
	job.Reducers = events.Reducers{}
	job.Reservation = ""
	job.Spill = false
	job.Same = ""
	job.DoneWhen = events.DoneWhenAll
	return job
}
