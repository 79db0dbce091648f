package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
)

// sketch is a site's GPUs and tenants in a few numbers, by which a search passes over most sites.
type sketch struct {
	unbooked int
	stays    []stay // by their end
	// twins is equal for sites on which a search would go the same way, or 0 where that depends on who asks.
	twins digest
}

// stay is a tenant at its easiest to be rid of.
type stay struct {
	end         int64 // in Unix milliseconds; the soonest that a limit or a reservation could end it
	since       int64 // in Unix milliseconds too, but rounded up
	milli       int32
	priority    int16
	leaving     bool
	preemptible bool
	untimed     bool
	inGang      bool
}

const endless = math.MaxInt64

func sketchOf(site *state.Site, use state.Use, tenants []tenant) *sketch {
	k := &sketch{unbooked: unbookedMilli(site, use), stays: make([]stay, len(tenants))}
	for i := range tenants {
		t, s := &tenants[i], &k.stays[i]
		*s = stay{
			end: endless, since: t.since.Add(time.Millisecond - 1).UnixMilli(), priority: int16(t.priority),
			leaving: t.leaving, preemptible: t.preemptible && !t.fixed, untimed: t.end.IsZero(), inGang: t.jobTasks > 1,
		}
		if end := t.endOn(site, nil); !end.IsZero() {
			s.end = end.UnixMilli()
		}
		for _, share := range t.shares {
			s.milli += int32(share.milli)
		}
	}
	slices.SortFunc(k.stays, func(a, b stay) int { return cmp.Compare(a.end, b.end) })
	return k
}

func twinsOf(site *state.Site, tenants []tenant) digest {
	if len(site.Reservations) > 0 {
		return 0
	}
	twins := digest(site.LabelledFingerprint)
	for i := range tenants {
		t := &tenants[i]
		if t.preemptible || t.leaving || t.within != nil {
			return 0
		}
		twins.add(t.since.Unix(), t.end.Unix(), int64(t.end.Nanosecond()), t.weight, t.booked.CPUMilli, t.booked.MemoryBytes, t.booked.DiskBytes)
		for _, share := range t.shares {
			twins.add(int64(share.at), int64(share.milli))
		}
	}
	return twins
}

// stock is tenants that would all leave in one way.
type stock struct{ milli, largest int }

func (s *stock) add(t *stay) { s.milli, s.largest = s.milli+int(t.milli), max(s.largest, int(t.milli)) }

// fewest is how many of them it takes at least to free so much.
func (s *stock) fewest(milli int) int {
	if milli <= 0 {
		return 0
	}
	return (milli + s.largest - 1) / s.largest
}

// estimate returns a score that a task on a node cannot better, or false if it cannot go there.
// It goes by GPUs alone, and gives the node the benefit of every doubt.
func (s *search) estimate(d *demand, site *state.Site, k *sketch) (least score, possible bool) {
	short, horizon, now := d.leastMilli-k.unbooked, s.horizon.UnixMilli(), s.now.UnixMilli()
	var victims, timed, untimed stock
	newest, lowest, leastWork, gangs := int64(math.MinInt64), int64(math.MaxInt16), int64(math.MaxInt64), false
	for i := range k.stays {
		t := &k.stays[i]
		if t.untimed {
			untimed.add(t)
			newest = max(newest, t.since/1000)
		}
		switch s.easiestExit(t, horizon) {
		case leavesSoon:
			short -= int(t.milli)
		case evictable:
			victims.add(t)
			lowest, leastWork, gangs = min(lowest, int64(t.priority)), min(leastWork, int64(t.milli)*(1+max(0, now-t.since)/1000)), gangs || t.inGang
		case atItsLimit:
			timed.add(t)
		}
	}
	short -= victims.milli
	if short > 0 && (!s.mayWait || short > timed.milli+untimed.milli) {
		return least, false
	}
	// Each part is the least that it can be while the parts before it are at theirs.
	if count := untimed.fewest(short - timed.milli); count > 0 {
		least[byUntimed], least[byTheirWork], short = int64(count), -int64(count)*newest, short-count*untimed.largest
		if !s.gang.holds(site) {
			least[byNotHeld] = 1
		}
	}
	for i := 0; short > 0; i++ {
		if t := &k.stays[i]; s.easiestExit(t, horizon) == atItsLimit {
			least[byFreeAt], short = t.end, short-int(t.milli)
		}
	}
	if count := int64(victims.fewest(short + victims.milli)); count > 0 && least[byFreeAt] == 0 && !gangs {
		least[byVictims], least[byTheirWeight] = 1000*count, lowest*count
		least[byTheirWork] += leastWork * count
	}
	return least, true
}

// easiestExit is exitOf, as far as a sketch can tell.
func (s *search) easiestExit(t *stay, horizon int64) exit {
	switch {
	case t.leaving || t.end <= horizon:
		return leavesSoon
	case t.preemptible && int(t.priority) <= s.highestVictim:
		return evictable
	case t.end != endless:
		return atItsLimit
	}
	return whenDone
}
