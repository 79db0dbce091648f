package scheduler

import (
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// packer scores a fit by the GPU capacity that it makes unusable for the jobs to come. The
// idea is that of fragmentation gradient descent (Weng et al., USENIX ATC 2023). This one
// learns the shapes from past arrivals, also charges for GPUs that lack the CPU, memory or
// disk to be used, and puts a price on the models that picky jobs will want.
type packer struct {
	workload
	lesson lesson
	prices []int64 // by sort, in units for each thousandth taken
	// largest is set for best fit: the most CPU and GPU that any node has.
	largest *[2]int64
}

func newPacker(m *Scheduler, st *state.State, lesson lesson) *packer {
	p := &packer{lesson: lesson}
	if m.Policy != BestFit {
		p.workload = m.learnWorkload(st, lesson.arrivals)
		return p
	}
	p.largest = &[2]int64{1, 1}
	for _, site := range st.Sites() {
		p.largest[0], p.largest[1] = max(p.largest[0], site.CPUMilli), max(p.largest[1], int64(len(site.GPUs))*events.WholeGPU)
	}
	return p
}

// mostPressure is the pressure at which a model counts as scarce as can be.
const mostPressure = 3 * unit

// price sets each sort's price from its pressure: how much of it picky jobs would want if
// the workload went on until the fleet was full, over how much of it is free.
func (p *packer) price(st *state.State) {
	sorts := st.DeviceTypes()
	p.prices = append(p.prices[:0], make([]int64, len(sorts))...)
	var allFree int64
	for _, sort := range sorts {
		allFree += sort.Free
	}
	for _, demand := range p.picky {
		free := int64(1)
		for _, at := range demand.sorts {
			free += sorts[at].Free
		}
		for _, at := range demand.sorts {
			p.prices[at] = min(mostPressure, p.prices[at]+demand.share*allFree/free)
		}
	}
	for at, pressure := range p.prices {
		p.prices[at] = 2 * pressure * pressure / unit
	}
}

// priceOf is what it costs to take so much of a sort.
func (p *packer) priceOf(sort, milli int) int64 {
	if milli == 0 {
		return 0
	}
	return p.prices[sort] * int64(milli)
}

// spare is what a node has left for the jobs to come.
type spare struct {
	events.Booking
	milli []int // of each device, or 0 if it is out of service
	sorts []int
	free  int // on all of them

	wasted   int64
	wastedBy *packer // that has worked it out
}

func spareOf(r *room) spare {
	s := spare{
		Booking: events.Booking{CPUMilli: r.CPUMilli, MemoryBytes: r.MemoryBytes, DiskBytes: r.DiskBytes}.Minus(r.use.Booking),
		milli:   make([]int, len(r.GPUs)), sorts: r.DeviceTypes,
	}
	for at := range r.GPUs {
		if r.GPUs[at].InService() {
			s.milli[at] = events.WholeGPU - r.bookedMilli(at)
			s.free += s.milli[at]
		}
	}
	return s
}

// pack returns what a fit on a node loses. For a share it tries each device that differs from
// the others, and puts the best in the fit.
func (p *packer) pack(d *demand, f *fit, left *spare) (least int64) {
	switch {
	case p.largest != nil:
		return (left.CPUMilli-f.booked.CPUMilli)*unit/p.largest[0] + int64(left.free-f.milli)*unit/p.largest[1]
	case len(d.choices) == 0 || d.choices[f.choice].Count > 0:
		return p.loss(d, f, left, d.pick(f, make([]int, 0, usualGPUs)))
	}
	devices := d.usable(f, make([]int, 0, usualGPUs))
	for i, at := range devices {
		if i > 0 && left.milli[at] == left.milli[devices[i-1]] && left.sorts[at] == left.sorts[devices[i-1]] {
			continue
		}
		if loss := p.loss(d, f, left, devices[i:i+1]); i == 0 || loss < least {
			f.device, f.sort, f.milli, least = at+1, left.sorts[at], d.takes(f, at), loss
		}
	}
	return least
}

func (p *packer) loss(d *demand, f *fit, before *spare, devices []int) int64 {
	if before.wastedBy != p {
		before.wasted, before.wastedBy = p.waste(before), p
	}
	after := spare{Booking: before.Minus(f.booked), milli: append(make([]int, 0, usualGPUs), before.milli...), sorts: before.sorts, free: before.free}
	for _, at := range devices {
		milli := d.takes(f, at)
		after.milli[at], after.free = after.milli[at]-milli, after.free-milli
	}
	return p.waste(&after) - before.wasted
}

// waste is how much of a node's free GPU capacity the next jobs are expected to be unable to use, in units.
func (p *packer) waste(left *spare) (waste int64) {
	free := int64(left.free)
	if free == 0 {
		return 0
	}
	for at, sort := range left.sorts {
		if slices.Index(left.sorts, sort) == at {
			waste += p.fragments(left, sort)
		}
	}
	// The further the rest of the node falls short of what its free GPUs need, the surer they are stranded.
	fed := free
	for _, amounts := range [...][2]int64{{left.CPUMilli, p.perGPU.CPUMilli}, {left.MemoryBytes, p.perGPU.MemoryBytes}, {left.DiskBytes, p.perGPU.DiskBytes}} {
		if has, perGPU := max(0, amounts[0]), amounts[1]; perGPU > 0 && has/perGPU <= free/events.WholeGPU {
			fed = min(fed, has/perGPU*events.WholeGPU+has%perGPU/max(1, perGPU/events.WholeGPU))
		}
	}
	return waste + (free-fed)*(free-fed)*unit/free
}

// fragments is the free capacity of one sort that a task drawn from the workload could not use.
func (p *packer) fragments(left *spare, sort int) int64 {
	frees, usable := make([]int, 0, usualGPUs), 0
	for at, free := range left.milli {
		if free > 0 && left.sorts[at] == sort {
			frees, usable = append(frees, free), usable+free
		}
	}
	slices.Sort(frees)
	unusable := unit * int64(usable)
	// The wants come by the size of their share, so each can use only devices that the one before could.
	for i := range p.wants[sort] {
		w := &p.wants[sort][i]
		for len(frees) > 0 && frees[0] < w.milli {
			usable, frees = usable-frees[0], frees[1:]
		}
		if len(frees) == 0 {
			break
		}
		if len(frees) >= w.devices && w.booked.CPUMilli <= left.CPUMilli && w.booked.MemoryBytes <= left.MemoryBytes && w.booked.DiskBytes <= left.DiskBytes {
			unusable -= w.weight * int64(usable)
		}
	}
	return unusable
}
