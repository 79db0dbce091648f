package scheduler

import (
	"slices"

	"github.com/berth/berth/internal/state"
)

// vacancy is a room from which tenants are taken, and put back, until a task fits. Its wait has those that are out.
type vacancy struct {
	room
	wait
	demand     *demand
	footprints footprints
	bound      binding
	all        []tenant
}

// open turns to another room, with the memory that the last had. It reports whether the task would go in if all left.
func (v *vacancy) open(r room, g *gang, d *demand, bound binding) bool {
	milli, use := v.use.Milli[:0], r.use
	v.room, v.demand, v.bound, v.wait = r, d, bound, wait{tenants: v.tenants[:0], victims: v.victims[:0]}
	v.barred, v.use = g.barred, (state.Use{})
	if !r.IsOffer {
		v.footprints = d.footprintsOn(r.Site)
	}
	could := v.fits()
	v.use = use
	v.use.Milli = append(milli, use.Milli...)
	return could
}

func (v *vacancy) fits() bool {
	if v.IsOffer {
		_, fits := v.demand.tryFit(&v.room, v.bound)
		return fits
	}
	return v.demand.mayFit(v.Site, v.use) && v.footprints.first(&v.room, v.bound) != nil
}

func (v *vacancy) fitsWithout(tenants ...*tenant) bool {
	for _, t := range tenants {
		t.shift(&v.use, -1)
	}
	fits := v.fits()
	for _, t := range tenants {
		t.shift(&v.use, +1)
	}
	return fits
}

func (v *vacancy) take(t *tenant) {
	t.shift(&v.use, -1)
	v.tenants = append(v.tenants, t)
}

// reprieve puts back whoever need not leave after all, the last taken first.
func (v *vacancy) reprieve() {
	for i := len(v.tenants) - 2; i >= 0; i-- {
		t := v.tenants[i]
		t.shift(&v.use, +1)
		if v.fits() {
			v.tenants = slices.Delete(v.tenants, i, i+1)
		} else {
			t.shift(&v.use, -1)
		}
	}
}
