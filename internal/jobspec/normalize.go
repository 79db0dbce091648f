package jobspec

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// Normalize returns a valid spec in its one normal form: as pools that each say all that
// they run and need, with the built-in defaults filled in. It is itself a valid spec, and
// normalizing it again changes nothing. Defaults from the settings come later, in
// ApplyDefaults, so that changing them cannot make a repeated request look like another.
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
	// Reducers with nothing to run stay as they are, for a backend that brings its own.
	if reducers := job.Reducers; reducers.Count > 0 && (!reducers.Command.IsZero() || reducers.Image != "") {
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
	job.Pools, job.Nodes, job.Resources = pools, nil, events.Resources{}
	if job.Array != nil && !job.IsArray() && !slices.Contains(job.Tags, job.Array.Name) {
		job.Tags = append(slices.Clip(job.Tags), job.Array.Name)
	}
	job.DoneWhen = cmp.Or(job.DoneWhen, events.DoneWhenAll)
	job.Priority = cmp.Or(job.Priority, new(events.DefaultPriority))
	job.Requeue = cmp.Or(job.Requeue, new(true))
	return job
}

// ApplyDefaults fills in what the settings decide. The policy has been through FillPolicy.
func ApplyDefaults(job events.JobSpec, policy events.Policy) events.JobSpec {
	job.Time = cmp.Or(job.Time, policy.Defaults.Time)
	job.Grace = cmp.Or(job.Grace, &policy.Defaults.Grace)
	return job
}

// FillPolicy gives every setting that is left out its built-in value.
func FillPolicy(policy events.Policy) events.Policy {
	fill := func(setting *events.Duration, value time.Duration) {
		*setting = cmp.Or(*setting, events.Duration(value))
	}
	fill(&policy.Defaults.Grace, 30*time.Second)
	fill(&policy.Timeouts.Unreachable, 30*time.Second)
	fill(&policy.Timeouts.Lost, 10*time.Minute)
	fill(&policy.Timeouts.Start, 2*time.Minute)
	fill(&policy.Queue.HalfLife, 24*time.Hour)
	fill(&policy.Queue.Patience, 12*time.Hour)
	fill(&policy.Retention.Age, 30*24*time.Hour)
	policy.Retention.Jobs = cmp.Or(policy.Retention.Jobs, 100_000)
	policy.Limits = FillLimits(policy.Limits)
	policy.Limits.Output = cmp.Or(policy.Limits.Output, events.GB)
	if len(policy.HostMounts) == 0 {
		policy.HostMounts = nil
	}
	if len(policy.Volumes) == 0 {
		policy.Volumes = nil // as the log has it
	}
	return policy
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
