package scheduler

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// outlook is the fleet as it will be once the holds so far are met: without the tasks that
// they wait for, and with their own.
type outlook struct {
	asOf    time.Time
	future  *fleet
	roll    *roll
	sites   map[*state.Site]*prospect // those that differ from the state
	held    map[*state.Site][]*hold
	claimed []claimed
	started []start // and are yet to be added
	renewed map[*state.Job]bool
	evicted map[*state.Job]bool

	// contested is the nodes that are held, or were as the round began.
	contested   []*state.Site
	isContested map[*state.Site]bool
	yields      map[eviction]yield // until anything changes
}

type start struct {
	job *state.Job
	*placement
}

// claimed is a model for which a job waits with a hold, in a reservation or outside all.
type claimed struct {
	within *state.Reservation
	model  string
}

// prospect is how a site will differ from the state, and from when.
type prospect struct {
	gone    []state.PlacedTask
	added   []tenant
	sketch  *sketch   // made on first use
	peak    state.Use // the most that will be booked as any of its holds is met
	from    time.Time
	running bool // it lies behind a job that has not been told to stop
	untimed bool // and that has no time limit
}

// remove reports whether the tenant was still there.
func (p *prospect) remove(gone *tenant) bool {
	if gone.fixed {
		before := len(p.added)
		p.added = slices.DeleteFunc(p.added, func(t tenant) bool { return t.PlacedTask == gone.PlacedTask })
		return len(p.added) < before
	} else if slices.Contains(p.gone, gone.PlacedTask) {
		return false
	}
	p.gone = append(p.gone, gone.PlacedTask)
	return true
}

func newOutlook(present *fleet, roll *roll, now time.Time) outlook {
	return outlook{
		asOf: now, future: present.afresh(false), roll: roll, sites: map[*state.Site]*prospect{}, held: map[*state.Site][]*hold{},
		renewed: map[*state.Job]bool{}, evicted: map[*state.Job]bool{},
	}
}

// tenantsOf lists in an empty buffer those that will be on a site.
func (o *outlook) tenantsOf(site *state.Site, tenants []tenant) []tenant {
	tenants = append(tenants, o.roll.of(site).tenants...)
	p := o.sites[site]
	if p == nil {
		return tenants
	}
	tenants = append(slices.DeleteFunc(tenants, func(t tenant) bool { return slices.Contains(p.gone, t.PlacedTask) }), p.added...)
	for i := range tenants {
		if t := &tenants[i]; o.evicted[t.Job] {
			t.leaving, t.end = true, o.asOf.Add(t.Job.Grace())
		}
	}
	return tenants
}

func (o *outlook) sketchOf(site *state.Site) *sketch {
	p := o.sites[site]
	if p == nil {
		return o.roll.of(site).sketch
	} else if p.sketch == nil {
		p.sketch = sketchOf(site, o.future.useOf(site), o.tenantsOf(site, nil))
	}
	return p.sketch
}

func (o *outlook) change(site *state.Site) *prospect {
	if o.sites[site] == nil {
		o.sites[site] = &prospect{}
	}
	o.sites[site].sketch, o.yields = nil, nil
	return o.sites[site]
}

func (o *outlook) contest(site *state.Site) {
	if site == nil || site.IsOffer || site.Removed || o.isContested[site] {
		return
	} else if o.isContested == nil {
		o.isContested = map[*state.Site]bool{}
	}
	o.contested, o.isContested[site] = append(o.contested, site), true
}

// evict notes that a job is told to stop in this round.
func (o *outlook) evict(job *state.Job) {
	o.evicted[job] = true
	for _, task := range job.Last().Tasks {
		o.change(o.future.st.SiteOf(task))
	}
}

// settle adds a task that starts at a time, or at no known time.
func (o *outlook) settle(job *state.Job, within *state.Reservation, task *events.Task, start time.Time, mayEnd bool) {
	site := o.future.st.SiteOf(*task)
	t := newTenant(site, job, task)
	t.within, t.since, t.fixed = within, start, true
	if job.Spec.Time > 0 && !start.IsZero() {
		t.end = start.Add(time.Duration(job.Spec.Time))
	}
	// A task that is not listed is one that nobody can wait for.
	if p := o.change(site); mayEnd {
		p.added = append(p.added, t)
	}
	o.future.book([]events.Task{*task})
}

// admit notes a job that starts now. Most rounds never look ahead, so the work is left until one does.
func (o *outlook) admit(job *state.Job, found *placement) {
	o.started = append(o.started, start{job, found})
	if len(o.held) > 0 {
		o.catchUp()
	}
}

// catchUp adds the jobs that have started, except where they will be gone before the holds there are met.
func (o *outlook) catchUp() {
	for _, started := range o.started {
		o.add(started.job, started.placement)
	}
	o.started = o.started[:0]
}

func (o *outlook) add(job *state.Job, found *placement) {
	tasks := found.tasks
	for i := range tasks {
		if site := o.future.st.SiteOf(tasks[i]); len(o.held[site]) == 0 {
			o.settle(job, found.within, &tasks[i], o.asOf, true)
		} else if !o.passes(job, site) {
			o.settle(job, found.within, &tasks[i], o.asOf, true)
			o.sites[site].peak = o.sites[site].peak.With(site, tasks[i])
		}
	}
}

// expect puts a placement that lies ahead into the outlook. With mayEnd, later ones can wait for it in turn.
func (o *outlook) expect(h *hold, mayEnd bool) {
	for i := range h.tasks {
		site := o.future.st.SiteOf(h.tasks[i])
		p := o.change(site)
		for _, gone := range h.waits[i].tenants {
			if p.remove(gone) {
				o.future.set(site, o.future.useOf(site).Without(site, *gone.Task))
			}
		}
		p.from, p.running, p.untimed = h.until, h.running, h.start.IsZero()
		o.settle(h.job, h.within, &h.tasks[i], h.start, mayEnd)
		p.peak = most(p.peak, o.future.room(site).use)
	}
}

// useFor is what a job must fit beside on a site: what is there now and, if it could be in
// a hold's way, also what will be.
func (o *outlook) useFor(job *state.Job, site *state.Site, present state.Use) state.Use {
	if len(o.held[site]) == 0 || o.passes(job, site) {
		return present
	}
	return most(present, o.sites[site].peak)
}

// most takes the larger amount of each resource. Only a may be without devices.
func most(a, b state.Use) state.Use {
	both := state.Use{Tasks: max(a.Tasks, b.Tasks), Milli: slices.Clone(b.Milli), Booking: events.Booking{
		CPUMilli:    max(a.CPUMilli, b.CPUMilli),
		MemoryBytes: max(a.MemoryBytes, b.MemoryBytes),
		DiskBytes:   max(a.DiskBytes, b.DiskBytes),
	}}
	for at := range min(len(a.Milli), len(both.Milli)) {
		both.Milli[at] = max(both.Milli[at], a.Milli[at])
	}
	return both
}

// extraGrace is what a job's grace period adds to its time limit. The jobs that a hold waits
// for have one too, so only a longer one counts.
func (o *outlook) extraGrace(job *state.Job) time.Duration {
	return max(0, job.Grace()-time.Duration(o.future.st.Policy.Defaults.Grace))
}

// passes reports whether a job that starts now on a site delays none of the holds there:
// it ends in time, or it can be evicted in time.
func (o *outlook) passes(job *state.Job, site *state.Site) bool {
	for _, h := range o.held[site] {
		endsInTime := job.Spec.Time > 0 && !o.asOf.Add(time.Duration(job.Spec.Time)+o.extraGrace(job)).After(h.until)
		borrows := job.Spec.Preemptible && h.kept && job.Priority() <= h.job.Priority() &&
			(h.start.IsZero() || h.start.After(o.asOf.Add(job.Grace())))
		if len(h.evicted) > 0 || (!endsInTime && !borrows) {
			return false
		}
	}
	return true
}
