package match

import (
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// gang is what a job asks for, read once from its normalized spec.
type gang struct {
	spec  *events.JobSpec
	pools []*demand
	size  int
	// avoid holds the nodes where the job has already met a fault; they are a last resort.
	avoid map[string]bool
}

// demand is what each task of one pool needs.
type demand struct {
	*events.Pool
	labels   map[string]string
	features []string
	choices  []choice
	// leastMilli is the least GPU that any of the choices can take, in thousandths.
	leastMilli int
}

// choice is one of a pool's alternatives for GPUs.
type choice struct {
	events.GPUChoice
	named gpumodel.GPU
	kind  events.GPUKind
}

func newGang(spec *events.JobSpec) *gang {
	g := &gang{spec: spec}
	for i := range spec.Pools {
		pool := &spec.Pools[i]
		d := &demand{Pool: pool, labels: spec.NodeLabels, features: featuresOf(spec, pool)}
		for _, asked := range pool.Resources.GPU {
			d.choices = append(d.choices, newChoice(asked))
			if milli := max(1, asked.Milli, asked.Count*events.WholeGPU); d.leastMilli == 0 || milli < d.leastMilli {
				d.leastMilli = milli
			}
		}
		g.pools = append(g.pools, d)
		g.size += pool.Size()
	}
	return g
}

func gangOf(job *state.Job) *gang {
	g := newGang(&job.Spec)
	for _, attempt := range job.Attempts {
		if ended := attempt.Outcome; ended != nil && ended.Reason.Node != "" && ended.Reason.Code.IsFault() {
			if g.avoid == nil {
				g.avoid = map[string]bool{}
			}
			g.avoid[ended.Reason.Node] = true
		}
	}
	return g
}

func featuresOf(spec *events.JobSpec, pool *events.Pool) []string {
	features := []string{events.FeatureProcess}
	if pool.Image != "" {
		features[0] = events.FeatureImage
	}
	if len(spec.Mounts) > 0 {
		features = append(features, events.FeatureMounts)
	}
	if pool.Resources.SHM > 0 {
		features = append(features, events.FeatureSHM)
	}
	return features
}

// newChoice asks for whole cards unless the name itself says slice, vGPU or slot.
func newChoice(asked events.GPUChoice) choice {
	c := choice{GPUChoice: asked, kind: events.KindCard}
	if asked.Model != "" {
		c.named = gpumodel.Identify(gpumodel.SourceUser, asked.Model)
	}
	switch {
	case c.named.Shared:
		c.kind = events.KindSlot
	case c.named.VGPUProfile != "":
		c.kind = events.KindVGPU
	case c.named.MIGProfile != "":
		c.kind = events.KindMIG
	}
	// A size that the model only implies was not asked for, and must not rule out an odd card.
	if c.kind != events.KindCard || c.named.MemoryGiB == gpumodel.Identify(gpumodel.SourceUser, c.named.Model).MemoryGiB {
		c.named.MemoryGiB = 0
	}
	return c
}

func (c *choice) accepts(model string) bool { return c.named.Model == "" || c.named.Model == model }

func (d *demand) accepts(model string) bool {
	return slices.ContainsFunc(d.choices, func(c choice) bool { return c.accepts(model) })
}

// cpuMilli is the CPU that a task books when it gets so many devices.
func (d *demand) cpuMilli(devices int) int64 {
	if d.Resources.CPU != nil {
		return int64(*d.Resources.CPU)
	}
	return int64(max(1, devices)) * int64(events.Core)
}

// preference ranks a site's backend among those that the job allows, or is -1.
func (g *gang) preference(site *state.Site) int {
	if len(g.spec.Backends) == 0 && !site.Paid {
		return 0
	}
	return slices.IndexFunc(g.spec.Backends, func(name string) bool { return name == site.Backend || name == site.BackendKind })
}
