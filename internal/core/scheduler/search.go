package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
)

// search looks for where a gang could go once others have ended or been evicted.
type search struct {
	*round
	gang      *gang
	mayEvict  bool
	mayWait   bool          // for jobs that have not been told to stop
	horizon   time.Time     // jobs that end by then are waited for rather than evicted
	sites     []*state.Site // if set, no other is looked at
	only      []*state.Job  // if set, no other job may be evicted
	slowGrace time.Duration // if set, only jobs with a shorter grace period may be evicted
	entitled  []string
	// highestVictim is a priority above which no job may be evicted.
	highestVictim int
	vacancy       *vacancy // is used again for each site
	// notBefore is when the gang's other nodes are free, since each must also be clear of reservations from then on.
	notBefore time.Time
}

// wait is what must leave a site before one task can go there.
type wait struct {
	tenants []*tenant
	victims []*state.Job
	until   time.Time // when those with a limit will have gone
	untimed int
	running bool // one of them has not been told to stop
}

// exit is how a tenant could come to leave, in the order in which they are tried.
type exit uint8

const (
	leavesSoon exit = iota
	evictable
	atItsLimit
	whenDone
)

// maxPostponements bounds the search for a time at which the reservations allow all of a gang's nodes.
const maxPostponements = 16

func (s *search) place() *placement {
	f := *s.future
	f.search, s.notBefore = s, s.now
	for range maxPostponements {
		p := f.place(s.gang)
		if p == nil {
			return nil
		}
		start, allowed := s.now, true
		for _, w := range p.waits {
			start = state.Latest(start, w.until)
		}
		for _, task := range p.tasks {
			site := s.st.SiteOf(task)
			allowed = allowed && !s.calendar.earliest(s.gang, site, start).After(start)
			if s.gang.within != nil && s.gang.within.Has(site) {
				p.within = s.gang.within
			}
		}
		if allowed {
			return p
		}
		s.notBefore = start
	}
	return nil
}

func (s *search) exitOf(site *state.Site, t *tenant) exit {
	switch {
	case t.leaving || (!t.end.IsZero() && !t.end.After(s.horizon)):
		return leavesSoon
	case s.mayEvict && t.preemptible && !t.fixed && s.evicts(site, t):
		return evictable
	case !t.end.IsZero():
		return atItsLimit
	}
	return whenDone
}

// evicts says which preemptible jobs the gang may evict: one that
// borrowed a node reserved or held for the gang; else one that its quota does not protect, if it ranks
// lower or the gang is taking back its own quota.
func (s *search) evicts(site *state.Site, t *tenant) bool {
	job, victim := s.gang.job, t.Job
	switch {
	case (s.only != nil && !slices.Contains(s.only, victim)) || (s.slowGrace > 0 && victim.Grace() >= s.slowGrace):
		return false
	case s.gang.within != nil && t.within != s.gang.within && s.gang.within.Has(site) && (s.gang.confined() || s.calendar.admits(s.gang)):
		return true
	case s.gang.holds(site) && victim.Last().Sequence > job.HeldSince && t.priority <= job.Priority():
		return true
	case victim.Team != job.Team && s.ledger.protects(victim):
		return false
	case t.priority < job.Priority() || (t.priority == job.Priority() && !job.Spec.Preemptible):
		return true
	}
	return victim.Team != job.Team && len(s.entitled) > 0 && (len(t.Task.GPUs) == 0 || slices.Contains(s.entitled, t.Task.GPUs[0].Model))
}

// judge finds the soonest and cheapest way to make room for a task on a site.
func (s *search) judge(f *fleet, d *demand, site *state.Site, bound binding, c *candidate) bool {
	reserved := len(site.Reservations) > 0
	if !site.InService() || s.calendar.rests(site) || (reserved && !s.forecasting && s.calendar.earliest(s.gang, site, s.now).After(s.now)) {
		return false
	}
	if !s.makeRoom(f, d, site, bound, c) || (reserved && !s.postpone(c)) {
		return false
	}
	if (c.wait.untimed > 0 || hasEvicted(s.gang.job)) && !s.gang.holds(site) {
		c.score[byUpheaval] = 1
		if c.wait.untimed > 0 {
			c.score[byNotHeld] = 1
		}
	}
	return true
}

// postpone holds a candidate against its site's reservations. Only a forecast waits for one
// to begin or end: a hold would keep the gang's other nodes idle all that time.
func (s *search) postpone(c *candidate) bool {
	site, from := c.room.Site, state.Latest(c.wait.until, s.notBefore)
	start := s.calendar.earliest(s.gang, site, from)
	if s.forecasting {
		if s.gang.confined() && !start.Before(s.gang.within.End) {
			return false
		}
	} else if start.After(from) {
		return false
	}
	if start.After(state.Latest(c.wait.until, s.now)) {
		c.wait.until, c.wait.running = start, true
		c.score[byFreeAt], c.score[byGoneAt] = start.UnixMilli(), start.UnixMilli()
	}
	return true
}

func (s *search) makeRoom(f *fleet, d *demand, site *state.Site, bound binding, c *candidate) bool {
	if s.vacancy == nil {
		s.vacancy = &vacancy{}
	}
	v, ahead := s.vacancy, cmp.Or(s.outlook.sites[site], &prospect{})
	if (!s.mayWait && ahead.running) || !v.open(f.room(site), s.gang, d, bound) {
		return false
	}
	if !v.fits() {
		v.all = s.tenantsOf(site, v.all[:0])
		if !s.vacate(v) {
			return false
		}
	}
	v.until, v.running = ahead.from, ahead.running
	if ahead.untimed {
		v.untimed++
	}
	c.fit, _ = d.tryFit(&v.room, bound)
	c.score, c.wait = s.gang.score(&c.fit, 0), &v.wait
	s.rate(c)
	return true
}

// vacate takes tenants out until the task fits: those that are leaving anyway, then victims,
// and only if those are not enough the jobs that end soonest.
func (s *search) vacate(v *vacancy) bool {
	order := make([]*tenant, 0, usualGPUs)
	for i := range v.all {
		t := &v.all[i]
		t.end = t.endOn(v.Site, s.gang.within)
		t.exit = s.exitOf(v.Site, t)
		if t.exit < atItsLimit || s.mayWait {
			order = append(order, t)
		}
	}
	slices.SortStableFunc(order, func(a, b *tenant) int {
		if a.exit != b.exit {
			return cmp.Compare(a.exit, b.exit)
		}
		return cmp.Or(a.end.Compare(b.end), cmp.Compare(b.weight, a.weight))
	})
	victims := make([]*tenant, 0, usualGPUs)
	for _, t := range order {
		if t.exit == evictable {
			victims = append(victims, t)
		} else if len(victims) > 0 && v.fitsWithout(victims...) {
			break
		} else if v.take(t); v.fits() {
			v.reprieve()
			return true
		}
	}
	if len(victims) == 0 || !v.fitsWithout(victims...) {
		return false
	}
	// The fewest victims: the largest, until one more will do, and then the cheapest that does.
	slices.SortStableFunc(victims, func(a, b *tenant) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(s.workOf(a), s.workOf(b)))
	})
	for !v.fits() {
		i := slices.IndexFunc(victims, func(t *tenant) bool { return v.fitsWithout(t) })
		if i < 0 {
			i = slices.Index(victims, slices.MaxFunc(victims, func(a, b *tenant) int { return cmp.Compare(a.weight, b.weight) }))
		}
		v.take(victims[i])
		victims = slices.Delete(victims, i, i+1)
	}
	v.reprieve()
	return true
}

// workOf is the work that evicting a tenant's job throws away, in thousandths of a GPU times seconds.
func (s *search) workOf(t *tenant) int64 {
	return t.jobWeight * (1 + int64(max(0, s.now.Sub(t.since)).Seconds()))
}

// rate fills in a candidate's wait, and the part of its score that comes from it.
func (s *search) rate(c *candidate) {
	w := c.wait
	for _, t := range w.tenants {
		switch {
		case t.exit == evictable && slices.Contains(w.victims, t.Job):
		case t.exit == evictable:
			w.victims = append(w.victims, t.Job)
			// One victim may clear several of the nodes that the gang needs.
			nodes := int64(min(s.gang.size, t.jobTasks))
			c.score[byVictims] += (1000 + nodes - 1) / nodes
			c.score[byTheirWeight] += int64(t.priority)
			c.score[byTheirWork] += s.workOf(t) / nodes
		case t.exit == whenDone:
			// Run times are heavy-tailed: the younger a job, the sooner it is likely to end.
			w.untimed, w.running = w.untimed+1, true
			c.score[byTheirWork] -= t.since.Unix()
		default:
			w.running = w.running || !t.leaving
			if t.end.After(w.until) {
				w.until = t.end
			}
		}
	}
	c.score[byGoneAt] = max(0, w.until.UnixMilli())
	// To wait out a grace period, or until the horizon, counts as no wait, and so beats any eviction.
	c.score[byUntimed] = int64(w.untimed)
	if w.running && w.until.After(s.horizon) {
		c.score[byFreeAt] = max(1, w.until.UnixMilli())
	}
}
