package scheduler

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	// The workload is learnt from so many recent arrivals, and learnt anew after so many more.
	learningWindow = 2000
	relearnEvery   = 200
	// mostPerArray keeps one array from being all that is known of the workload.
	mostPerArray = learningWindow / 4
	// mostWants is how many of the commonest shapes count on each sort of device.
	mostWants = 64
	// A job for one whole card is expected even before any is seen, as if so many had been.
	assumedWholeCards = 4
	// unit is one thousandth of a GPU in a loss. Rounding any coarser throws away what tells nodes apart.
	unit = 1 << 16
)

// lesson says what a workload is learnt from. It follows from the state alone.
type lesson struct{ arrivals, expired, sorts int }

// lessonOf learns often while few jobs have arrived. It leaves out the newest, which may
// be imagined, so that a plan and the placement that follows it agree.
func lessonOf(st *state.State, imagining bool) lesson {
	arrivals := len(st.Entries())
	if !imagining {
		arrivals = max(0, arrivals-1)
	}
	step := 1
	for step*8 <= arrivals && step < relearnEvery {
		step = min(2*step, relearnEvery)
	}
	return lesson{arrivals - arrivals%step, st.Expired(), len(st.DeviceTypes())}
}

// workload is what the jobs that have arrived suggest about those to come.
type workload struct {
	wants  [][]want       // by sort of device
	perGPU events.Booking // what goes with one GPU on average, with the work that takes none
	picky  []pickyDemand
}

// want is a shape of task, with its share of the tasks that could use a sort, in units.
type want struct {
	devices, milli int
	booked         events.Booking
	weight         int64
}

// pickyDemand is the share of all demand for GPUs, in units, that only some sorts can meet.
type pickyDemand struct {
	sorts []int
	share int64
}

// learner adds up arrivals.
type learner struct {
	sorts                  []*state.DeviceType
	wants                  []map[want]int64
	picky                  []pickyDemand
	gpu, cpu, memory, disk float64
}

// window is what the arrivals before a position in the state's list have asked for.
type window struct {
	gangs []*gang
	end   int
}

// slideWindow opens only the jobs that are new to it, and of those that have ended one of each shape,
// since they may have to come off a shelf.
func (m *Scheduler) slideWindow(st *state.State, end int) []*gang {
	w, ended := &m.window, map[uint64]*gang{}
	for _, entry := range st.Entries()[max(w.end, end-learningWindow):end] {
		if entry.Summary != nil {
			continue
		}
		jobs := 1
		if sub := entry.Submission(); sub != nil {
			jobs = min(sub.Indices.Len(), mostPerArray)
		}
		g := ended[entry.Shape]
		if g == nil || entry.Ended == "" {
			g = m.wholeShapeOf(st.Open(entry))
			ended[entry.Shape] = g
		}
		for range jobs {
			w.gangs = append(w.gangs, g)
		}
	}
	w.gangs, w.end = w.gangs[max(0, len(w.gangs)-learningWindow):], end
	return w.gangs
}

func (m *Scheduler) learnWorkload(st *state.State, arrivals int) workload {
	l := learner{sorts: st.DeviceTypes(), wants: make([]map[want]int64, len(st.DeviceTypes()))}
	for at := range l.wants {
		l.wants[at] = map[want]int64{{devices: 1, milli: events.WholeGPU}: assumedWholeCards}
	}
	counts := map[*gang]int64{}
	var shapes []*gang // in order of arrival, so that the sums do not depend on a map's order
	for _, g := range m.slideWindow(st, arrivals) {
		counts[g]++
		if counts[g] == 1 {
			shapes = append(shapes, g)
		}
	}
	for _, g := range shapes {
		for _, d := range g.pools {
			l.add(d, counts[g]*int64(d.Size()))
		}
	}
	return l.workload()
}

func (l *learner) add(d *demand, tasks int64) {
	var usable []int
	var typical want
	for at, sort := range l.sorts {
		if w, can := d.wantOf(sort.GPU); can {
			l.wants[at][w] += tasks
			usable, typical = append(usable, at), w
		}
	}
	if len(usable) == 0 && len(d.choices) > 0 {
		return
	}
	milli := tasks * int64(typical.devices*typical.milli)
	l.gpu += float64(milli)
	l.cpu += float64(tasks) * float64(d.cpuMilli(typical.devices))
	l.memory += float64(tasks) * float64(d.Resources.Memory)
	l.disk += float64(tasks) * float64(d.Resources.Disk)
	for at, sort := range l.sorts {
		if len(usable) > 0 && sort.GPU.Kind == l.sorts[usable[0]].GPU.Kind && !slices.Contains(usable, at) {
			i := slices.IndexFunc(l.picky, func(known pickyDemand) bool { return slices.Equal(known.sorts, usable) })
			if i < 0 {
				i, l.picky = len(l.picky), append(l.picky, pickyDemand{sorts: usable})
			}
			l.picky[i].share += milli
			return
		}
	}
}

func (l *learner) workload() workload {
	w := workload{wants: make([][]want, len(l.sorts)), picky: l.picky}
	for at, counts := range l.wants {
		w.wants[at] = commonest(counts)
	}
	if l.gpu == 0 {
		return w
	}
	perGPU := func(total float64) int64 { return int64(min(total/l.gpu*events.WholeGPU, math.MaxInt64/2)) }
	w.perGPU = events.Booking{CPUMilli: perGPU(l.cpu), MemoryBytes: perGPU(l.memory), DiskBytes: perGPU(l.disk)}
	for i := range w.picky {
		w.picky[i].share = int64(float64(w.picky[i].share) / l.gpu * unit)
	}
	return w
}

// commonest returns the commonest wants, with those that take the same devices together.
func commonest(counts map[want]int64) []want {
	byShape := func(a, b want) int {
		return cmp.Or(cmp.Compare(a.milli, b.milli), cmp.Compare(a.devices, b.devices), cmp.Compare(a.booked.CPUMilli, b.booked.CPUMilli),
			cmp.Compare(a.booked.MemoryBytes, b.booked.MemoryBytes), cmp.Compare(a.booked.DiskBytes, b.booked.DiskBytes))
	}
	var wants []want
	for w, tasks := range counts {
		w.weight = tasks
		wants = append(wants, w)
	}
	slices.SortFunc(wants, func(a, b want) int { return cmp.Or(cmp.Compare(b.weight, a.weight), byShape(a, b)) })
	wants = wants[:min(len(wants), mostWants)]
	var total int64
	for _, w := range wants {
		total += w.weight
	}
	// Rounded so that the weights add up exactly, or equal nodes would not tie.
	left := int64(unit)
	for i := range wants {
		tasks := wants[i].weight
		wants[i].weight = left * tasks / total
		left, total = left-wants[i].weight, total-tasks
	}
	slices.SortFunc(wants, byShape)
	return wants
}

// wantOf says what a task would take of a sort of device, if it can use it.
func (d *demand) wantOf(gpu events.GPU) (want, bool) {
	site := &state.Site{Node: events.Node{Machine: events.Machine{GPUs: []events.GPU{gpu}, MemoryBytes: int64(events.PB)}}}
	f := fit{room: room{Site: site, ideal: true}, model: gpu.Model}
	for i := range d.choices {
		c := &d.choices[i]
		if stage, milli := d.stage(&f, c, 0); stage == usable && c.accepts(gpu.Model) {
			booked := events.Booking{CPUMilli: d.cpuMilli(c.Devices()), MemoryBytes: int64(d.Resources.Memory), DiskBytes: int64(d.Resources.Disk)}
			return want{devices: c.Devices(), milli: milli, booked: booked}, true
		}
	}
	return want{}, false
}
