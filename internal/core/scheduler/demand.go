package scheduler

import (
	"slices"
	"sync"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// gang is what a job asks for, read once from its normalized spec.
type gang struct {
	spec  *events.JobSpec
	pools []*demand
	size  int
	// leastMilli is the least GPU that it can take in all, in thousandths.
	leastMilli int64
	known      *known
	names      *nodeNames
	// within is the reservation that it may run in, and with spills also outside of.
	within        *state.Reservation
	spills, stage bool
	// reservedOn, instead of within, is the backend that keeps the reservation which the spec names.
	reservedOn, team string
	auto             bool // the last pool is reducers, whose count follows from the workers' machines

	// The rest is set for one job, on a copy.
	job *state.Job
	// backends, if set, is the only ones that it may use, paid or not.
	backends map[string]bool
	// barred says why the job may not have a model now. The empty model is work without a GPU.
	barred map[string]events.Code
	ledger *ledger // set if quotas or ceilings may refuse a placement
	// heldBehind counts the holds on each node that are not those of jobs ahead in the line.
	heldBehind map[string]int
	// avoid holds the nodes where the job has already met a fault; they are a last resort.
	avoid map[string]bool
}

// known is what has been worked out about a shape, shared by the copies of its gang.
type known struct {
	rules       jobspec.KindRules
	description string
	objections  map[string]document.Problems // by the kind of backend
	accepted    map[string]bool              // whether each of the offers' patterns takes its reservation
	// everFits holds as of the state's Reshaped. It goes by team if quotas and ceilings make teams differ.
	everFits map[string]bool
	reshaped uint64
	// backends is those on which the gang could follow this stage.
	backends     map[string]bool
	backendsAsOf uint64
	// needs is what a ledger holds against its limits, as of so many sorts, or with node names as of Reshaped.
	needs     map[string]int64
	needsAsOf uint64
}

// demand is what each task of one pool needs.
type demand struct {
	*events.Pool
	spec     *events.JobSpec
	known    *known
	pins     func() map[string]string // which few sites ask about
	names    *nodeNames
	labels   map[string]string
	same     string
	user     string // empty for a reservation
	features []string
	mounts   []events.Mount
	choices  []choice
	// leastMilli is the least GPU that any of the choices can take, in thousandths.
	leastMilli int

	// What is remembered of each build, of the classes and of the last search.
	suited     map[uint64]bool
	footprints map[uint64]footprints
	fittings   map[binding]*fitting
	precedents map[binding]*precedent
}

// choice is one of a pool's alternatives for GPUs.
type choice struct {
	events.GPUChoice
	named gpumodel.GPU
	kind  events.GPUKind
}

func newGangOf(job *state.Job, user string, rules jobspec.KindRules) *gang {
	g := newGang(job.AttemptSpec, rules)
	for _, d := range g.pools {
		d.user = user
	}
	g.stage, g.team = job.NeedsStage(), job.Team
	if !g.stage {
		g.within, g.reservedOn, g.spills = job.Within, job.ReservedOn, job.Spec.Spill
	}
	return g
}

// confined reports whether the gang can run only on its reservation's nodes.
func (g *gang) confined() bool { return g.within != nil && !g.spills }

// isHeldBehind reports whether a site is held for a job later in the line, and not for this one.
func (g *gang) isHeldBehind(site *state.Site) bool {
	return g.heldBehind[site.Name] > 0 && !g.holds(site)
}

// holds reports whether the log has a site as held for the gang's job.
func (g *gang) holds(site *state.Site) bool {
	return g.job.Hold != nil && slices.Contains(g.job.Hold.Nodes, site.Name)
}

// remembered counts what the matcher keeps for the gang.
func (g *gang) remembered() int {
	entries := 1 + len(g.spec.NodeNames) + len(g.spec.ExcludeNodes)
	for _, d := range g.pools {
		entries += len(d.suited) + len(d.footprints)
		for _, known := range d.fittings {
			entries += cap(known.fits)
		}
		for _, known := range d.precedents {
			entries += len(known.open)
		}
	}
	return entries
}

func newGang(job *events.JobSpec, rules jobspec.KindRules) *gang {
	g := &gang{spec: job, known: &known{rules: rules, objections: map[string]document.Problems{}, accepted: map[string]bool{}}, auto: job.Reducers.Auto}
	g.names = newNodeNames(job)
	if job.Reducers.Auto || job.Reducers.Count > 0 {
		g.spec = new(jobspec.WithReducers(*job, 1))
	}
	for i := range g.spec.Pools {
		pool := &g.spec.Pools[i]
		d := &demand{
			Pool: pool, spec: g.spec, known: g.known, pins: sync.OnceValue(func() map[string]string { return rules.Pins(job, pool) }),
			names: g.names, labels: job.NodeLabels, same: job.Same, features: featuresOf(job, pool), mounts: job.Mounts,
			suited: map[uint64]bool{}, footprints: map[uint64]footprints{}, fittings: map[binding]*fitting{}, precedents: map[binding]*precedent{},
		}
		for _, asked := range pool.Resources.GPU {
			d.choices = append(d.choices, newChoice(asked))
			if milli := max(1, asked.Milli, asked.Count*events.WholeGPU); d.leastMilli == 0 || milli < d.leastMilli {
				d.leastMilli = milli
			}
		}
		g.pools = append(g.pools, d)
		g.size, g.leastMilli = g.size+pool.Size(), g.leastMilli+int64(pool.Size()*d.leastMilli)
	}
	return g
}

func featuresOf(job *events.JobSpec, pool *events.Pool) []string {
	if pool.Role == events.Reducer && pool.Image == "" && pool.Command.IsZero() {
		return []string{events.FeatureReducers}
	}
	features := []string{events.FeatureProcess}
	if pool.Image != "" {
		features[0] = events.FeatureImage
	}
	if len(job.Mounts) > 0 {
		features = append(features, events.FeatureMounts)
	}
	if pool.Resources.SHM > 0 {
		features = append(features, events.FeatureSHM)
	}
	if job.Warn.Signal != "" {
		features = append(features, events.FeatureSignals)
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

// preference ranks a site's backend among those that the job allows, or is -1 where it can never go.
// It ignores node names, so that one node can speak for its class.
func (g *gang) preference(site *state.Site) int {
	own := g.within != nil && g.within.Has(site)
	switch {
	case (g.confined() && !own) || (g.backends != nil && !g.backends[site.Backend]):
		return -1
	case (g.reservedOn != "" && !g.spills || site.Terms.Reservation != nil) && !g.inCloudReservation(site), !g.mayPayFor(site):
		return -1
	case len(g.spec.Backends) == 0 && (!site.Paid || own || g.backends != nil || site.Backend == g.reservedOn):
		return 0
	}
	return slices.IndexFunc(g.spec.Backends, func(name string) bool { return name == site.Backend || name == site.BackendKind })
}
