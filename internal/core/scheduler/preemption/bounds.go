package preemption

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/berth/berth/internal/core/scheduler/placement"
	"github.com/berth/berth/internal/state"
)

// summary is a site's GPUs and tasks in a few numbers. From it a search works out a lower bound on
// the site's delay, which lets it skip most sites.
type summary struct {
	unbooked int
	tasks    []taskSummary // by their end
	// digest is equal for sites on which a search would go the same way, or 0 where that depends on who asks.
	digest placement.Digest
}

// taskSummary is an occupant under the assumptions that make it leave soonest and cheapest.
type taskSummary struct {
	end         int64 // in Unix milliseconds; the soonest that a limit or a reservation could end it
	since       int64 // in Unix milliseconds too, but rounded up
	milli       int32
	priority    int16
	stopping    bool
	preemptible bool
	untimed     bool
	inGang      bool
}

const noEnd = math.MaxInt64

func summarize(site *state.Site, use state.Use, occupants []occupant) *summary {
	sum := &summary{unbooked: use.UnbookedMilli(site), tasks: make([]taskSummary, len(occupants))}
	for i := range occupants {
		o, task := &occupants[i], &sum.tasks[i]
		*task = taskSummary{
			end:         noEnd,
			since:       o.since.Add(time.Millisecond - 1).UnixMilli(),
			priority:    int16(o.priority),
			stopping:    o.stopping,
			preemptible: o.preemptible && !o.planned,
			untimed:     o.end.IsZero(),
			inGang:      o.jobTasks > 1,
		}
		if end := o.endOn(site, nil); !end.IsZero() {
			task.end = end.UnixMilli()
		}
		for _, share := range o.shares {
			task.milli += int32(share.milli)
		}
	}
	slices.SortFunc(sum.tasks, func(a, b taskSummary) int { return cmp.Compare(a.end, b.end) })
	return sum
}

func digestOf(site *state.Site, occupants []occupant) placement.Digest {
	if len(site.Reservations) > 0 {
		return 0
	}
	digest := placement.Digest(site.LabelledFingerprint)
	for i := range occupants {
		o := &occupants[i]
		if o.preemptible || o.stopping || o.within != nil {
			return 0
		}
		digest.Add(o.since.Unix(), o.end.Unix(), int64(o.end.Nanosecond()), o.cost)
		digest.Add(o.booked.CPUMilli, o.booked.MemoryBytes, o.booked.DiskBytes)
		for _, share := range o.shares {
			digest.Add(int64(share.device), int64(share.milli))
		}
	}
	return digest
}

// summaryOf is that of the site as it will be.
func (p *Planner) summaryOf(site *state.Site) *summary {
	change := p.changes[site]
	if change == nil {
		return p.cache.of(site).summary
	}
	if change.summary == nil {
		change.summary = summarize(site, p.fleet.UseOf(site), p.occupantsOf(site, nil))
	}
	return change.summary
}

// Bounds leaves out the nodes that cannot do. The nodes of one sweep would all tie, so of equal
// neighbours it also leaves out those beyond what the gang could use.
func (s *search) Bounds(
	f *placement.Fleet, g *placement.Gang, pool *placement.Pool, sites []*state.Site,
) iter.Seq2[*state.Site, placement.Delay] {
	return func(yield func(*state.Site, placement.Delay) bool) {
		var previous placement.Digest
		repeats := 0
		for _, site := range s.narrow(pool, sites) {
			if site.IsOffer {
				if !yield(site, placement.Delay{Untimed: math.MinInt64}) {
					return
				}
				continue
			}
			if !site.InService() || !pool.Suits(site) || s.isReservedNext(site) {
				continue
			}
			sum := s.summaryOf(site)
			if sum.digest == 0 || sum.digest != previous {
				previous, repeats = sum.digest, 0
			} else if !f.IsChanged(site) && g.Within == nil && !s.isContested[site] && !g.Avoids(site) {
				repeats++
				if repeats > g.Size {
					continue
				}
			}
			if least, possible := s.lowerBound(pool, site, sum); possible && !yield(site, least) {
				return
			}
		}
	}
}

// isReservedNext reports whether a site's next reservation keeps the gang from holding it.
func (s *search) isReservedNext(site *state.Site) bool {
	return len(site.Reservations) > 0 && !s.forecasting &&
		s.calendar.EarliestStart(s.gang, site, site.Reservations[:1], s.now).After(s.now)
}

// taskGroup is tasks that would all leave in one way.
type taskGroup struct{ milli, largest int }

func (g *taskGroup) add(task *taskSummary) {
	g.milli += int(task.milli)
	g.largest = max(g.largest, int(task.milli))
}

// fewest is how many of the tasks it takes at least to free so much.
func (g *taskGroup) fewest(milli int) int {
	if milli <= 0 {
		return 0
	}
	return (milli + g.largest - 1) / g.largest
}

// lowerBound returns a delay that a task on a node cannot better, or false if it cannot go there.
// It goes by GPUs alone, and gives the node the benefit of every doubt.
func (s *search) lowerBound(
	pool *placement.Pool, site *state.Site, sum *summary,
) (least placement.Delay, possible bool) {
	horizon, now := s.horizon.UnixMilli(), s.now.UnixMilli()
	short := pool.LeastMilli - sum.unbooked // the thousandths that are still to be freed
	var victims, timed, untimed taskGroup
	newestUntimed := int64(math.MinInt64)
	lowestPriority, leastWork := int64(math.MaxInt16), int64(math.MaxInt64)
	victimInGang := false
	for i := range sum.tasks {
		task := &sum.tasks[i]
		if task.untimed {
			untimed.add(task)
			newestUntimed = max(newestUntimed, task.since/1000)
		}
		switch s.easiestExit(task, horizon) {
		case leavesSoon:
			short -= int(task.milli)
		case byEviction:
			victims.add(task)
			lowestPriority = min(lowestPriority, int64(task.priority))
			leastWork = min(leastWork, int64(task.milli)*(1+max(0, now-task.since)/1000))
			victimInGang = victimInGang || task.inGang
		case atItsLimit:
			timed.add(task)
		}
	}
	short -= victims.milli
	if short > 0 && (!s.mayWait || short > timed.milli+untimed.milli) {
		return least, false
	}

	// Each field is the least that it can be while the fields before it are at theirs.
	if count := untimed.fewest(short - timed.milli); count > 0 {
		least.Untimed = int64(count)
		least.LostWork = -int64(count) * newestUntimed
		if !s.gang.Job.Holds(site) {
			least.NotHeld = 1
		}
		short -= count * untimed.largest
	}
	for i := 0; short > 0; i++ {
		if task := &sum.tasks[i]; s.easiestExit(task, horizon) == atItsLimit {
			least.FreeAt = task.end
			short -= int(task.milli)
		}
	}
	count := int64(victims.fewest(short + victims.milli))
	if count > 0 && least.FreeAt == 0 && !victimInGang {
		least.Victims = oneVictim * count
		least.Priorities = lowestPriority * count
		least.LostWork += leastWork * count
	}
	return least, true
}

// easiestExit is exitOf, as far as a summary can tell.
func (s *search) easiestExit(task *taskSummary, horizon int64) exit {
	switch {
	case task.stopping || task.end <= horizon:
		return leavesSoon
	case task.preemptible && int(task.priority) <= s.maxVictimPriority:
		return byEviction
	case task.end != noEnd:
		return atItsLimit
	}
	return whenDone
}

// freeableKey is so many thousandths of GPU, to be had by evicting jobs up to a priority.
type freeableKey struct{ milli, maxPriority int }

// freeableSites is the sites that could free that much without waiting for running work, and
// those of them that have a victim.
type freeableSites struct{ all, withVictims []*state.Site }

// sitesFreeing is cached, since the many shapes of a long queue ask the same few questions.
func (p *Planner) sitesFreeing(key freeableKey) freeableSites {
	sites, known := p.freeable[key]
	if known {
		return sites
	}
	for _, site := range p.st.Sites() {
		free, hasVictim := p.summaryOf(site).freeable(key.maxPriority)
		if free < key.milli && !site.IsOffer {
			continue
		}
		sites.all = append(sites.all, site)
		if hasVictim {
			sites.withVictims = append(sites.withVictims, site)
		}
	}
	if p.freeable == nil {
		p.freeable = map[freeableKey]freeableSites{}
	}
	p.freeable[key] = sites
	return sites
}

func (sum *summary) freeable(maxPriority int) (milli int, hasVictim bool) {
	milli = sum.unbooked
	for _, task := range sum.tasks {
		isVictim := task.preemptible && !task.stopping && int(task.priority) <= maxPriority
		if isVictim || task.stopping {
			milli += int(task.milli)
		}
		hasVictim = hasVictim || isVictim
	}
	return milli, hasVictim
}

// mayFindVictim is false if no task of a gang could get its room from a victim without also waiting.
func (p *Planner) mayFindVictim(g *placement.Gang) bool {
	maxPriority := p.highestVictim(g, p.accounts.EntitledModels(g))
	return p.present.Exhaustive() || slices.ContainsFunc(g.Pools, func(pool *placement.Pool) bool {
		return slices.ContainsFunc(p.sitesFreeing(freeableKey{pool.LeastMilli, maxPriority}).withVictims, pool.Suits)
	})
}

// narrow leaves out the sites on which the search would have to wait and may not, if that is cheap.
func (s *search) narrow(pool *placement.Pool, sites []*state.Site) []*state.Site {
	if s.mayWait || !s.horizon.IsZero() || s.sites != nil {
		return sites
	}
	freeable := s.sitesFreeing(freeableKey{pool.LeastMilli, s.maxVictimPriority}).all
	if len(sites) < len(freeable) {
		return sites
	}
	return state.OnlyAmong(slices.Clone(freeable), sites)
}
