package scheduler

import (
	"math"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// footprint is a fit on an empty node, reduced to numbers. Whether it also goes beside what is
// booked on any node of that build then takes a few comparisons.
type footprint struct {
	choice, devices int
	model           string
	booked          events.Booking
	beside          events.Booking // the most that may be booked already
	takes           []int          // the thousandths of each device, or 0 for one that will not do
}

// footprints are in the order in which fit tries them.
type footprints []footprint

// footprintsOn takes a node that is in service.
func (d *demand) footprintsOn(site *state.Site) footprints {
	all, known := d.footprints[d.buildOf(site)]
	if known {
		return all
	}
	add := func(bound binding) {
		if found, refused := d.fit(room{Site: site}, bound); refused.fits() {
			all = append(all, d.footprintOf(&found))
		}
	}
	if len(d.choices) == 0 {
		add(binding{})
	}
	for bound := range d.bindingsOn(site) {
		add(bound)
	}
	d.footprints[d.buildOf(site)] = all
	return all
}

func (d *demand) footprintOf(f *fit) footprint {
	r := &f.room
	beside := func(booked, capacity int64) int64 {
		if booked == 0 {
			return math.MaxInt64 // even on a node that has shrunk below its bookings
		}
		return capacity - booked
	}
	p := footprint{choice: f.choice, model: f.model, booked: f.booked, beside: events.Booking{
		CPUMilli:    beside(f.booked.CPUMilli, r.CPUMilli-r.Outside.CPUMilli),
		MemoryBytes: beside(f.booked.MemoryBytes, r.MemoryBytes-r.Outside.MemoryBytes),
		DiskBytes:   beside(f.booked.DiskBytes, r.DiskBytes-r.Outside.DiskBytes),
	}}
	if len(d.choices) > 0 {
		p.devices, p.takes = d.choices[f.choice].Devices(), make([]int, len(r.GPUs))
		for at := range p.takes {
			p.takes[at] = d.takes(f, at)
		}
	}
	return p
}

// first returns the first that goes in a room, or nil.
func (all footprints) first(r *room, bound binding) *footprint {
	for i := range all {
		if p := &all[i]; p.goesIn(r) && bound.allows(p.model, p.choice) && r.barred[p.model] == "" {
			return p
		}
	}
	return nil
}

func (p *footprint) goesIn(r *room) bool {
	if r.use.CPUMilli > p.beside.CPUMilli || r.use.MemoryBytes > p.beside.MemoryBytes || r.use.DiskBytes > p.beside.DiskBytes {
		return false
	}
	devices := 0
	for at := range p.takes {
		if p.take(r, at) > 0 {
			devices++
		}
	}
	return devices >= p.devices
}

// take is the thousandths that the task would take of a device, or 0 if it cannot have that one.
func (p *footprint) take(r *room, at int) int {
	if r.bookedMilli(at)+p.takes[at] > events.WholeGPU {
		return 0
	}
	return p.takes[at]
}

// in gives the fit in a room that the footprint goes in.
func (p *footprint) in(r *room) fit {
	found := fit{room: *r, footprint: p, choice: p.choice, model: p.model, booked: p.booked}
	for at, missing := 0, p.devices; missing > 0; at++ {
		if milli := p.take(r, at); milli > 0 {
			found.milli, found.sort, missing = found.milli+milli, r.DeviceTypes[at], missing-1
		}
	}
	return found
}

// suits reports whether a task would go on a site if that were empty and well.
func (d *demand) suits(site *state.Site) bool {
	if !d.names.allows(site) {
		return false
	}
	suits, known := d.suited[d.buildOf(site)]
	if !known || site.IsOffer {
		_, refused := d.fit(room{Site: site, ideal: true, quotaLeft: math.MaxInt}, binding{})
		suits = refused.fits()
		if !site.IsOffer {
			d.suited[d.buildOf(site)] = suits
		}
	}
	return suits
}

func (d *demand) readsLabels() bool { return len(d.labels) > 0 || d.same != "" }

func (d *demand) buildOf(site *state.Site) uint64 {
	if d.readsLabels() {
		return site.LabelledFingerprint
	}
	return site.Fingerprint
}
