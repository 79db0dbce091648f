package scheduler

import (
	"math"
	"slices"

	"github.com/berth/berth/internal/state"
)

// highestVictim is a priority above which evicts spares every job.
func (r *round) highestVictim(g *gang, entitled []string) int {
	switch {
	case r.st.Evictable == 0:
		return math.MinInt
	case g.within != nil || len(entitled) > 0:
		return math.MaxInt
	case g.job.Spec.Preemptible && g.job.Hold == nil:
		return g.job.Priority() - 1
	}
	return g.job.Priority()
}

// eviction is so many thousandths of GPU, to be had by evicting jobs up to a priority.
type eviction struct{ milli, highestVictim int }

// yield is the sites that could free that much without a wait for running work, and those of
// them that have a victim. The shapes in a long queue share it.
type yield struct{ sites, withVictims []*state.Site }

func (r *round) yieldTo(e eviction) yield {
	y, known := r.yields[e]
	if known {
		return y
	}
	for _, site := range r.st.Sites() {
		k := r.sketchOf(site)
		free, hasVictim := k.unbooked, false
		for _, t := range k.stays {
			if isVictim := t.preemptible && !t.leaving && int(t.priority) <= e.highestVictim; isVictim || t.leaving {
				free, hasVictim = free+int(t.milli), hasVictim || isVictim
			}
		}
		if free < e.milli && !site.IsOffer {
			continue
		} else if y.sites = append(y.sites, site); hasVictim {
			y.withVictims = append(y.withVictims, site)
		}
	}
	if r.yields == nil {
		r.yields = map[eviction]yield{}
	}
	r.yields[e] = y
	return y
}

// mayEvictFor is false if no task of a gang could get its room from a victim without also waiting.
func (r *round) mayEvictFor(g *gang) bool {
	highest := r.highestVictim(g, r.ledger.entitled(g))
	return r.exhaustive || slices.ContainsFunc(g.pools, func(d *demand) bool {
		return slices.ContainsFunc(r.yieldTo(eviction{d.leastMilli, highest}).withVictims, d.suits)
	})
}

// narrow leaves out of some sites, if that is cheap, those on which the search would have to wait and may not.
func (s *search) narrow(d *demand, sites []*state.Site) []*state.Site {
	if s.mayWait || !s.horizon.IsZero() || s.sites != nil {
		return sites
	}
	yielding := s.yieldTo(eviction{d.leastMilli, s.highestVictim}).sites
	if len(sites) < len(yielding) {
		return sites
	}
	return onlyAmong(slices.Clone(yielding), sites)
}
