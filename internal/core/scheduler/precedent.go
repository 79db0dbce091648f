package scheduler

import (
	"maps"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// precedent is how a search for room came out. A job that waits repeats its search in every
// round, and a site that has not changed meanwhile cannot do better than it did.
type precedent struct {
	question
	barred   map[string]events.Code
	sequence uint64
	last     *rated        // on its shortlist, if that was full
	open     []*state.Site // those on the list, and those that its round had a hand in
}

// question is the sites that a search looked at, and how many it wanted.
type question struct {
	reshaped    uint64
	first       *state.Site
	sites, size int
}

// addSearched goes by a precedent if it can, and leaves one.
func (l *shortlist) addSearched(sites []*state.Site) {
	if len(sites) == 0 || !l.search.isRepeatable() {
		l.addPromising(sites)
		return
	}
	next := &precedent{
		question: question{l.st.FleetVersion, sites[0], len(sites), l.gang.size}, barred: l.gang.barred, sequence: l.st.Sequence,
		open: slices.Concat(l.changed, l.search.contested, l.offers),
	}
	if p := l.demand.precedents[l.bound]; p == nil || p.question != next.question || !maps.Equal(p.barred, next.barred) || !l.follow(p, next.open, sites) {
		l.best = nil
		l.addPromising(sites)
	}
	for _, r := range l.best {
		next.open = append(next.open, r.site)
	}
	if l.last() != nil {
		next.last = &l.best[len(l.best)-1]
	}
	l.demand.precedents[l.bound] = next
}

// follow judges the sites that a precedent does not speak for, and reports whether the others are out of the running.
func (l *shortlist) follow(p *precedent, open, sites []*state.Site) bool {
	open = slices.AppendSeq(slices.Concat(open, p.open), l.st.SitesChangedAfter(p.sequence))
	slices.SortFunc(open, byPosition)
	l.addPromising(onlyAmong(slices.Compact(open), sites))
	return p.last == nil || (l.last() != nil && !p.last.isBefore(&l.best[len(l.best)-1]))
}

// isRepeatable reports whether a site's own tenants alone decide how it does, whatever the time and the job.
func (s *search) isRepeatable() bool {
	g := s.gang
	return s.mayWait && !s.mayEvict && s.horizon.IsZero() && s.sites == nil && len(s.st.Calendar()) == 0 &&
		g.within == nil && g.backends == nil && g.avoid == nil && g.ledger == nil
}
