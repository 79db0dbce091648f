package preemption

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth/berth/internal/core/scheduler/placement"
	"github.com/berth/berth/internal/state"
)

// exit is how an occupant could come to leave. They are tried in this order.
type exit uint8

const (
	leavesSoon exit = iota // it is stopping, or ends by the search's horizon
	byEviction
	atItsLimit
	whenDone // it has no time limit
)

func (s *search) exitOf(site *state.Site, o *occupant) exit {
	switch {
	case o.stopping || (!o.end.IsZero() && !o.end.After(s.horizon)):
		return leavesSoon
	case s.st.Evictable > 0 && o.preemptible && !o.planned && s.mayEvict(site, o):
		return byEviction
	case !o.end.IsZero():
		return atItsLimit
	}
	return whenDone
}

// mayEvict is the rule for which preemptible jobs the gang may evict.
func (s *search) mayEvict(site *state.Site, o *occupant) bool {
	g, job, victim := s.gang, s.gang.Job, o.Job
	switch {
	case s.onlyVictims != nil && !slices.Contains(s.onlyVictims, victim),
		s.graceBelow > 0 && victim.Grace() >= s.graceBelow:
		return false
	// It has borrowed a node of the gang's reservation.
	case g.Within != nil && o.within != g.Within && g.Within.Has(site) && (g.Confined() || s.calendar.Admits(g)):
		return true
	// It has borrowed a node that is held for the gang.
	case job.Holds(site) && victim.Last().Sequence > job.HeldSince && o.priority <= job.Priority():
		return true
	// It is within the quota of another team.
	case victim.Team != job.Team && s.accounts.Protects(victim):
		return false
	// It has a lower priority, or the same while the gang is not preemptible itself.
	case o.priority < job.Priority() || (o.priority == job.Priority() && !job.Spec.Preemptible):
		return true
	}
	// It has borrowed from the quota of the gang's team.
	hasEntitledModel := len(o.Task.GPUs) == 0 || slices.Contains(s.entitled, o.Task.GPUs[0].Model)
	return victim.Team != job.Team && len(s.entitled) > 0 && hasEntitledModel
}

// highestVictim is a priority above which mayEvict spares every job. The two must be changed together.
func (p *Planner) highestVictim(g *placement.Gang, entitled []string) int {
	switch {
	case p.st.Evictable == 0:
		return math.MinInt
	case g.Within != nil || len(entitled) > 0:
		return math.MaxInt
	case g.Job.Spec.Preemptible && g.Job.Hold == nil:
		return g.Job.Priority() - 1
	}
	return g.Job.Priority()
}

// lostWork is what evicting an occupant's job throws away, in thousandths of a GPU times seconds.
func (s *search) lostWork(o *occupant) int64 {
	return o.jobCost * (1 + int64(max(0, s.now.Sub(o.since)).Seconds()))
}

// chooseLeaving takes occupants out of a trial until its task fits: first those that are leaving anyway,
// then victims, and only if those are not enough the jobs that end soonest. It reports whether it fits.
func (s *search) chooseLeaving(c clearing) bool {
	victims := make([]*occupant, 0, usualOccupants)
	for _, o := range s.inOrderOfExit(c.Site(), make([]*occupant, 0, usualOccupants)) {
		if o.exit == byEviction {
			victims = append(victims, o)
			continue
		}
		if len(victims) > 0 && c.fitsWithout(victims...) {
			break
		}
		c.remove(o)
		if c.Fits() {
			c.spareNeedless()
			return true
		}
	}
	if len(victims) == 0 || !c.fitsWithout(victims...) {
		return false
	}

	// For the fewest victims, take the largest until one more will do, and then the cheapest that does.
	slices.SortStableFunc(victims, func(a, b *occupant) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(s.lostWork(a), s.lostWork(b)))
	})
	for !c.Fits() {
		i := slices.IndexFunc(victims, func(o *occupant) bool { return c.fitsWithout(o) })
		if i < 0 {
			largest := slices.MaxFunc(victims, func(a, b *occupant) int { return cmp.Compare(a.cost, b.cost) })
			i = slices.Index(victims, largest)
		}
		c.remove(victims[i])
		victims = slices.Delete(victims, i, i+1)
	}
	c.spareNeedless()
	return true
}

// usualOccupants is the size of a buffer for a node's tasks that will seldom have to grow.
const usualOccupants = 16

// inOrderOfExit lists in an empty buffer the occupants of a site that the search may have leave.
// They are valid until the next call.
func (s *search) inOrderOfExit(site *state.Site, order []*occupant) []*occupant {
	s.cache.buffer = s.occupantsOf(site, s.cache.buffer[:0])
	for i := range s.cache.buffer {
		o := &s.cache.buffer[i]
		o.end = o.endOn(site, s.gang.Within)
		o.exit = s.exitOf(site, o)
		if o.exit < atItsLimit || s.mayWait {
			order = append(order, o)
		}
	}
	slices.SortStableFunc(order, func(a, b *occupant) int {
		if a.exit != b.exit {
			return cmp.Compare(a.exit, b.exit)
		}
		return cmp.Or(a.end.Compare(b.end), cmp.Compare(b.cost, a.cost))
	})
	return order
}

// clearing is a trial, and the wait that lists the occupants which have been taken out of it.
type clearing struct {
	*placement.Trial
	*Wait
}

func (c clearing) remove(o *occupant) {
	o.addTo(c.Use(), -1)
	c.leaving = append(c.leaving, o)
}

func (c clearing) fitsWithout(occupants ...*occupant) bool {
	for _, o := range occupants {
		o.addTo(c.Use(), -1)
	}
	fits := c.Fits()
	for _, o := range occupants {
		o.addTo(c.Use(), +1)
	}
	return fits
}

// spareNeedless puts back whoever need not leave after all, the last removed first.
func (c clearing) spareNeedless() {
	for i := len(c.leaving) - 2; i >= 0; i-- {
		o := c.leaving[i]
		o.addTo(c.Use(), +1)
		if c.Fits() {
			c.leaving = slices.Delete(c.leaving, i, i+1)
		} else {
			o.addTo(c.Use(), -1)
		}
	}
}
