package placement

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Fleet is a scratch copy of the capacity, on which placements can be tried and booked without
// changing the state. Cache.Fleet makes one for each round.
type Fleet struct {
	// Calendar keeps jobs off what is reserved, and Holds off what is held. Either may be nil.
	Calendar *Calendar
	Holds    Holds

	*overlay
	*layout
	st *state.State
	// ideal says that every site counts as empty and healthy. That tells a job which must wait
	// from one which never fits.
	ideal bool
	free  []int64 // GPU thousandths on the nodes, by device type

	packing *packing // scores fits; without it, any fit is as good as another
	indexes *indexes // spare a look at every node; they need packing and Holds
	search  Search
}

// Holds is the nodes that are kept for jobs which wait.
type Holds interface {
	// UseFor returns what a job must fit beside on a site, given what is booked there now.
	UseFor(job *state.Job, site *state.Site, now state.Use) state.Use
	// HeldFor returns the first job for which a site is held, or nil, and when that job's wait ends.
	HeldFor(site *state.Site) (*state.Job, time.Time)
	// Contested returns the nodes that are held, or were as the round began. IsContested looks one up.
	Contested() []*state.Site
	IsContested(site *state.Site) bool
}

// overlay is the sites whose use differs from the state's.
type overlay struct {
	uses    map[*state.Site]state.Use
	changed []*state.Site // in order, with repeats
}

func (o *overlay) set(site *state.Site, use state.Use) {
	if o.uses == nil {
		o.uses = map[*state.Site]state.Use{}
	}
	o.uses[site] = use
	o.changed = append(o.changed, site)
}

// IdealFleet returns the fleet with every site empty and healthy.
func IdealFleet(st *state.State) *Fleet {
	return &Fleet{overlay: &overlay{}, layout: &layout{}, st: st, ideal: true}
}

// Ideal is like IdealFleet, but shares what this fleet has cached.
func (f *Fleet) Ideal() *Fleet {
	ideal := f.Bare()
	ideal.ideal = true
	return ideal
}

// Bare returns the fleet as the state has it, without this one's bookings, holds or calendar.
func (f *Fleet) Bare() *Fleet {
	return &Fleet{overlay: &overlay{}, layout: f.layout, st: f.st}
}

// WithoutCalendar returns a view of the fleet that ignores reservations, and offers' back-offs.
func (f *Fleet) WithoutCalendar() *Fleet {
	view := *f
	view.Calendar = nil
	return &view
}

func (f *Fleet) fork() *Fleet {
	forked := *f
	forked.overlay = &overlay{maps.Clone(f.uses), slices.Clone(f.changed)}
	return &forked
}

// State is what the fleet is a copy of.
func (f *Fleet) State() *state.State { return f.st }

// Exhaustive reports whether a test has turned the shortcuts off.
func (f *Fleet) Exhaustive() bool { return f.exhaustive }

// UseOf returns what is booked on a site.
func (f *Fleet) UseOf(site *state.Site) state.Use {
	if use, changed := f.uses[site]; changed || f.ideal {
		return use
	}
	return site.Use
}

// IsChanged reports whether anything has been booked or released on a site of this copy.
func (f *Fleet) IsChanged(site *state.Site) bool {
	_, changed := f.uses[site]
	return changed
}

// Book adds tasks to their sites.
func (f *Fleet) Book(tasks ...events.Task) {
	for _, task := range tasks {
		site := f.st.SiteOf(task)
		f.set(site, f.UseOf(site).With(site, task))
		if f.free == nil {
			continue
		}
		for _, gpu := range task.GPUs {
			f.free[site.DeviceTypes[site.IndexOf(gpu.ID)]] -= int64(gpu.Milli)
		}
	}
}

// Release takes a task off its site.
func (f *Fleet) Release(task events.Task) {
	site := f.st.SiteOf(task)
	f.set(site, f.UseOf(site).Without(site, task))
}

// FreeFor is an upper bound on the GPU thousandths that are free for a gang. On a full fleet it spares
// most calls of Place. Only a round's own fleet keeps count.
func (f *Fleet) FreeFor(g *Gang) (milli int64) {
	if !g.HasGPUs() || len(f.offers) > 0 {
		return math.MaxInt64
	}
	for at, deviceType := range f.st.DeviceTypes() {
		if g.Accepts(deviceType.GPU.Model) {
			milli += f.free[at]
		}
	}
	return milli
}

// CouldEverFit reports whether a gang would fit on the ideal fleet, once limit has barred what its
// team could never have.
func (f *Fleet) CouldEverFit(g *Gang, limit func(*state.State, *Gang) *Gang) bool {
	var team string // matters only if quotas or ceilings make teams differ
	if len(f.st.LimitedTeams()) > 0 {
		team = g.Job.Team
	}
	cached := g.cached
	if cached.everFits == nil || cached.everFitsVersion != f.st.FleetVersion {
		cached.everFits, cached.everFitsVersion = map[string]bool{}, f.st.FleetVersion
	}
	fits, known := cached.everFits[team]
	if !known {
		fits = f.Ideal().Place(limit(f.st, g)) != nil
		cached.everFits[team] = fits
	}
	return fits
}

func (f *Fleet) room(site *state.Site) room {
	r := room{Site: site, used: f.UseOf(site), ideal: f.ideal}
	if site.Terms.Quota != nil {
		r.quotaLeft = f.quotaLeft(site)
	}
	return r
}

// roomFor is a site as one job finds it, with the models that it may not have and the holds in its way.
func (f *Fleet) roomFor(g *Gang, site *state.Site) room {
	r := f.room(site)
	r.barred = g.Barred
	if f.Holds != nil {
		r.used = f.Holds.UseFor(g.Job, site, r.used)
	}
	return r
}

// access is the terms on which a gang may use a site, by its spec and by the reservations.
func (f *Fleet) access(g *Gang, site *state.Site) access {
	if g.preference(site) < 0 || !g.mayAfford(site) {
		return denied
	}
	return f.Calendar.access(g, site)
}

// sitesFor returns the sites that a gang's placement may look at.
func (f *Fleet) sitesFor(g *Gang) []*state.Site {
	if f.search != nil && f.search.Sites() != nil {
		return f.search.Sites()
	}
	return g.names.sitesIn(f.st)
}
