package placement

import (
	"time"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
)

// Cache keeps what placement has worked out about one state as it grows. All of it can be
// worked out again, so a new Cache decides as an old one would. The zero value is ready.
type Cache struct {
	// Imagining says that the job in question is not in the state.
	Imagining bool
	// Loss, if set, scores fits in place of the packing that is learnt from past jobs.
	Loss LossFunc
	// Exhaustive turns every shortcut off, so that tests can compare the two ways.
	Exhaustive bool

	rules  jobspec.KindRules
	shapes map[ShapeKey]*Gang
	// untrimmed counts the calls of trim since one last walked through the shapes.
	untrimmed int
	layout    *layout
	packing   *packing
	recent    recentJobs
	indexes   indexes
}

// shapeCache is what has been worked out about a shape. The gangs of all its jobs share it.
// Each version is the one for which the value before it holds.
type shapeCache struct {
	description string
	objections  map[string]document.Problems // by the kind of backend
	accepted    map[string]bool              // whether each of the offers' patterns takes its reservation

	everFits        map[string]bool // by team
	everFitsVersion uint64

	stageBackends        map[string]bool
	stageBackendsVersion uint64

	needs        map[string]int64
	needsVersion uint64
}

func newShapeCache() *shapeCache {
	return &shapeCache{objections: map[string]document.Problems{}, accepted: map[string]bool{}}
}

// Fleet brings the cache up to date, and returns a scratch copy of the fleet for one round.
// The caller must set its Holds.
func (c *Cache) Fleet(st *state.State, now time.Time) *Fleet {
	c.rules = st.Rules
	if c.layout == nil || c.layout.version != st.FleetVersion {
		c.layout = newLayout(st, c.Exhaustive)
		c.trim()
	}
	c.updatePacking(st)
	f := &Fleet{
		Calendar: NewCalendar(st, now),
		overlay:  &overlay{},
		layout:   c.layout,
		st:       st,
		packing:  c.packing,
		indexes:  &c.indexes,
	}
	for _, deviceType := range st.DeviceTypes() {
		f.free = append(f.free, deviceType.Free)
	}
	return f
}

func (c *Cache) updatePacking(st *state.State) {
	sample := sampleOf(st, c.Imagining)
	if c.packing == nil || c.packing.sample != sample {
		if c.packing == nil || c.packing.sample.expired != sample.expired {
			c.dropShapes() // expiry has moved the entries up in their list
		}
		c.trim()
		c.packing = &packing{sample: sample, override: c.Loss}
	}
	k := c.packing
	k.due = func() {
		if k.sizes == nil && k.override == nil {
			k.workload = learnWorkload(st.DeviceTypes(), c.recentShapes(st, sample.entries))
		}
		k.updateScarcity(st)
	}
}

// maxCached bounds the shapes and fits that a cache keeps.
const maxCached = 500_000

func (c *Cache) trim() {
	const shapesPerCall = 1000
	if c.untrimmed++; c.untrimmed*shapesPerCall < len(c.shapes) {
		return
	}
	c.untrimmed = 0
	entries := 0
	for _, g := range c.shapes {
		entries += 1 + len(g.Spec.NodeNames) + len(g.Spec.ExcludeNodes)
		for _, pool := range g.Pools {
			entries += pool.cachedEntries()
		}
	}
	if entries > maxCached {
		c.dropShapes()
	}
}

func (p *Pool) cachedEntries() int {
	entries := len(p.suits) + len(p.footprints)
	for _, known := range p.classFits {
		entries += cap(known.fits)
	}
	for _, last := range p.searches {
		entries += len(last.recheck)
	}
	return entries
}

func (c *Cache) dropShapes() {
	c.shapes = map[ShapeKey]*Gang{}
	c.recent = recentJobs{}
}

// ShapeKey is equal for jobs that fit in exactly the same places.
type ShapeKey struct {
	shape state.Shape
	user  string
}

// anyUser stands for all whom no host names, so that their jobs share one shape.
const anyUser = "?"

// KeyOf returns the key of what a job's next attempt needs.
func (c *Cache) KeyOf(job *state.Job) ShapeKey { return c.key(job.Shape, job.User) }

func (c *Cache) key(shape state.Shape, user string) ShapeKey {
	if c.layout != nil && !c.layout.listedUsers[user] {
		user = anyUser
	}
	return ShapeKey{shape, user}
}

// LeastMilli is the least GPU that a job's next attempt can take, in thousandths.
func (c *Cache) LeastMilli(job *state.Job) int64 { return c.shapeOf(job).LeastMilli }

// shapeOf returns the gang that all the jobs with one key share. It must not be changed.
func (c *Cache) shapeOf(job *state.Job) *Gang {
	key := c.KeyOf(job)
	g := c.shapes[key]
	if g == nil {
		g = newShape(job, key.user, c.rules)
		if c.shapes != nil {
			c.shapes[key] = g
		}
	}
	return g
}

// shapeAfterStage is the shape of the job's own tasks, however far its stage has come.
func (c *Cache) shapeAfterStage(job *state.Job) *Gang {
	if job.Spec.Stage == nil {
		return c.shapeOf(job)
	}
	if known := c.shapes[c.key(job.GangShape, job.User)]; known != nil {
		return known
	}
	return c.shapeOf(WithoutStage(job))
}

// GangOf returns what a job's next attempt asks for.
func (c *Cache) GangOf(st *state.State, job *state.Job) *Gang {
	c.rules = st.Rules
	g := *c.shapeOf(job)
	if g.IsStage {
		cached := g.cached
		if cached.stageBackends == nil || cached.stageBackendsVersion != st.FleetVersion {
			cached.stageBackends, cached.stageBackendsVersion = stageBackends(st, job), st.FleetVersion
		}
		g.backends = cached.stageBackends
		if len(g.backends) == 0 {
			g = *c.shapeAfterStage(job) // those tasks fit nowhere, so they are what the job waits for
		}
	}
	g.Job = job
	g.faulted = faultedNodes(job)
	return &g
}
