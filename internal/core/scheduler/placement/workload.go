package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	// The workload is learnt from so many recent jobs, and learnt anew after so many more.
	sampleJobs   = 2000
	relearnEvery = 200
	// maxPerArray keeps one array from being all that is known of the workload.
	maxPerArray = sampleJobs / 4
	// maxTaskSizes is how many of the commonest sizes count on each type of device.
	maxTaskSizes = 64
	// A job for one whole card is expected even before any is seen, as if so many had been.
	assumedWholeCards = 4
)

// workload is what the recent jobs suggest about those to come.
type workload struct {
	sizes      [][]taskSize   // by device type
	perGPU     events.Booking // what goes with one GPU on average, counting the work that takes none
	restricted []restrictedDemand
}

// taskSize is what one task takes. Its weight is its share of the tasks that could use a device type, in units.
type taskSize struct {
	devices, milli int
	booked         events.Booking
	weight         int64
}

// restrictedDemand is the share of all demand for GPUs, in units, that only some device types can meet.
type restrictedDemand struct {
	deviceTypes []int
	share       int64
}

// sample says which jobs a workload is learnt from: the last of the state's first so many entries.
// It follows from the state alone, so a new scheduler packs as an old one would.
type sample struct{ entries, expired, deviceTypes int }

// sampleOf moves on often while there are few jobs. It leaves out the newest job, as it must an
// imagined one, so that a plan and the placement that follows it agree.
func sampleOf(st *state.State, imagining bool) sample {
	entries := len(st.Entries())
	if !imagining {
		entries = max(0, entries-1)
	}
	step := 1
	for step*8 <= entries && step < relearnEvery {
		step = min(2*step, relearnEvery)
	}
	return sample{entries - entries%step, st.Expired(), len(st.DeviceTypes())}
}

// recentJobs is the shapes of the last jobs before a position in the state's entries.
type recentJobs struct {
	shapes []*Gang
	end    int
}

// recentShapes opens only the jobs that it has not seen. Of those that have ended it opens one of
// each shape, since they may have to be read from an archive.
func (c *Cache) recentShapes(st *state.State, end int) []*Gang {
	recent := &c.recent
	byShape := map[uint64]*Gang{}
	for _, entry := range st.Entries()[max(recent.end, end-sampleJobs):end] {
		if entry.Expired {
			continue
		}
		jobs := 1
		if sub := entry.Submission(); sub != nil {
			jobs = min(sub.Indices.Len(), maxPerArray)
		}
		if byShape[entry.Shape] == nil || entry.Ended == "" {
			byShape[entry.Shape] = c.shapeAfterStage(st.OpenAlike(entry))
		}
		shape := byShape[entry.Shape]
		for range jobs {
			recent.shapes = append(recent.shapes, shape)
		}
	}
	recent.shapes = recent.shapes[max(0, len(recent.shapes)-sampleJobs):]
	recent.end = end
	return recent.shapes
}

// learnWorkload takes the shape of each recent job.
func learnWorkload(deviceTypes []*state.DeviceType, jobs []*Gang) workload {
	counts := map[*Gang]int64{}
	var shapes []*Gang // in order of arrival, so that the sums do not depend on a map's order
	for _, g := range jobs {
		counts[g]++
		if counts[g] == 1 {
			shapes = append(shapes, g)
		}
	}
	totals := demandTotals{deviceTypes: deviceTypes}
	for range deviceTypes {
		totals.tasks = append(totals.tasks, map[taskSize]int64{{devices: 1, milli: events.WholeGPU}: assumedWholeCards})
	}
	for _, g := range shapes {
		for _, pool := range g.Pools {
			totals.add(pool, counts[g]*int64(pool.Size()))
		}
	}
	return totals.workload()
}

// demandTotals adds up what the recent jobs have asked for.
type demandTotals struct {
	deviceTypes            []*state.DeviceType
	tasks                  []map[taskSize]int64 // by device type
	restricted             []restrictedDemand
	gpu, cpu, memory, disk float64
}

func (t *demandTotals) add(pool *Pool, tasks int64) {
	var usable []int
	var typical taskSize
	for at, deviceType := range t.deviceTypes {
		if size, ok := pool.sizeOn(deviceType.GPU); ok {
			t.tasks[at][size] += tasks
			usable = append(usable, at)
			typical = size
		}
	}
	if len(usable) == 0 && pool.HasGPUs() {
		return
	}
	milli := tasks * int64(typical.devices*typical.milli)
	t.gpu += float64(milli)
	t.cpu += float64(tasks) * float64(pool.cpuMilli(typical.devices))
	t.memory += float64(tasks) * float64(pool.Resources.Memory)
	t.disk += float64(tasks) * float64(pool.Resources.Disk)
	if !t.isRestricted(usable) {
		return
	}
	for i := range t.restricted {
		if slices.Equal(t.restricted[i].deviceTypes, usable) {
			t.restricted[i].share += milli
			return
		}
	}
	t.restricted = append(t.restricted, restrictedDemand{usable, milli})
}

// isRestricted reports whether some device types leave out another of the same kind.
func (t *demandTotals) isRestricted(usable []int) bool {
	for at, other := range t.deviceTypes {
		if len(usable) > 0 && other.GPU.Kind == t.deviceTypes[usable[0]].GPU.Kind && !slices.Contains(usable, at) {
			return true
		}
	}
	return false
}

func (t *demandTotals) workload() workload {
	w := workload{restricted: t.restricted}
	for _, counts := range t.tasks {
		w.sizes = append(w.sizes, commonestSizes(counts))
	}
	if t.gpu == 0 {
		return w
	}
	perGPU := func(total float64) int64 { return int64(min(total/t.gpu*events.WholeGPU, math.MaxInt64/2)) }
	w.perGPU = events.Booking{CPUMilli: perGPU(t.cpu), MemoryBytes: perGPU(t.memory), DiskBytes: perGPU(t.disk)}
	for i := range w.restricted {
		w.restricted[i].share = int64(float64(w.restricted[i].share) / t.gpu * unit)
	}
	return w
}

// commonestSizes returns those with their weights, smallest first.
func commonestSizes(counts map[taskSize]int64) []taskSize {
	var sizes []taskSize
	for size, tasks := range counts {
		size.weight = tasks
		sizes = append(sizes, size)
	}
	slices.SortFunc(sizes, func(a, b taskSize) int { return cmp.Or(cmp.Compare(b.weight, a.weight), bySize(a, b)) })
	sizes = sizes[:min(len(sizes), maxTaskSizes)]
	var tasksLeft int64
	for _, size := range sizes {
		tasksLeft += size.weight
	}
	// The weights are rounded so that they add up exactly, or equal nodes would not tie.
	weightLeft := int64(unit)
	for i := range sizes {
		tasks := sizes[i].weight
		sizes[i].weight = weightLeft * tasks / tasksLeft
		weightLeft -= sizes[i].weight
		tasksLeft -= tasks
	}
	slices.SortFunc(sizes, bySize)
	return sizes
}

func bySize(a, b taskSize) int {
	return cmp.Or(
		cmp.Compare(a.milli, b.milli),
		cmp.Compare(a.devices, b.devices),
		cmp.Compare(a.booked.CPUMilli, b.booked.CPUMilli),
		cmp.Compare(a.booked.MemoryBytes, b.booked.MemoryBytes),
		cmp.Compare(a.booked.DiskBytes, b.booked.DiskBytes),
	)
}

// sizeOn says what one of the pool's tasks would take of a type of device, if it can use that.
func (p *Pool) sizeOn(gpu events.GPU) (taskSize, bool) {
	machine := events.Machine{GPUs: []events.GPU{gpu}, MemoryBytes: int64(events.PB)}
	site := &state.Site{Node: events.Node{Machine: machine}}
	f := fit{room: room{Site: site, ideal: true}, model: gpu.Model}
	for i := range p.choices {
		c := &p.choices[i]
		if status, milli := p.checkDevice(&f, c, 0); status == usable && c.accepts(gpu.Model) {
			return taskSize{devices: c.Devices(), milli: milli, booked: p.booking(c.Devices())}, true
		}
	}
	return taskSize{}, false
}
