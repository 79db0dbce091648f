package scheduler

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// shortlist finds the best sites for one task of a pool. It keeps as many as the gang has
// tasks, since the other pools cannot take all of those.
type shortlist struct {
	*fleet
	gang   *gang
	demand *demand
	bound  binding
	best   []rated // best first
}

type rated struct {
	site  *state.Site
	score score
}

// isBefore gives a tie to the first by name.
func (r *rated) isBefore(other *rated) bool {
	return cmp.Or(r.score.compare(&other.score), byPosition(r.site, other.site)) < 0
}

// candidates lists where one task of a pool fits among some sites, best first, or nothing if those are too few.
func (f *fleet) candidates(g *gang, d *demand, among group, bound binding) []*candidate {
	l := shortlist{fleet: f, gang: g, demand: d, bound: bound}
	switch {
	case l.isBarred():
	case f.search != nil && !f.exhaustive:
		l.addSearched(among.sites)
	case l.goesByClass():
		l.addClasses(among)
		l.addApart(among.backend)
	default:
		l.addEach(among.sites)
	}
	if len(l.best) == 0 || (len(l.best) < d.Size() && !slices.ContainsFunc(l.best, func(r rated) bool { return r.site.IsOffer })) {
		return nil
	}
	candidates := make([]*candidate, len(l.best))
	for i, r := range l.best {
		candidates[i] = new(candidate)
		f.judge(g, d, r.site, bound, candidates[i])
		if f.search != nil {
			f.search.vacancy = nil // the candidate keeps it
		}
	}
	return candidates
}

// isBarred reports whether the gang may have none of the models that the task could use.
func (l *shortlist) isBarred() bool {
	return l.gang.barred != nil && len(l.demand.choices) > 0 && !l.exhaustive && !slices.ContainsFunc(l.st.DeviceTypes(), func(sort *state.DeviceType) bool {
		model := sort.GPU.Model
		return l.demand.accepts(model) && (l.bound.model == "" || l.bound.model == model) && l.gang.barred[model] == ""
	})
}

// last is the score that a site must beat, or nil while the list has room.
func (l *shortlist) last() *score {
	if len(l.best) < l.gang.size {
		return nil
	}
	return &l.best[len(l.best)-1].score
}

// add reports whether the site has made the list.
func (l *shortlist) add(site *state.Site, s *score) bool {
	next, at := rated{site, *s}, len(l.best)
	for at > 0 && next.isBefore(&l.best[at-1]) {
		at--
	}
	if at == l.gang.size || !l.withinLimits(site) {
		return false
	}
	l.best = slices.Insert(l.best[:min(len(l.best), l.gang.size-1)], at, next)
	return true
}

// withinLimits holds a lone task against the ceilings and quotas. A gang is held against them whole.
func (l *shortlist) withinLimits(site *state.Site) bool {
	g := l.gang
	if g.size > 1 || g.ledger == nil {
		return true
	}
	var c candidate
	l.judge(g, l.demand, site, l.bound, &c)
	return g.ledger.allows(g.job, []events.Task{l.demand.task(c.fit)})
}

// addEach judges sites one by one.
func (l *shortlist) addEach(sites []*state.Site) {
	g := l.gang
	var c candidate
	// In an ideal fleet, nodes of one build are alike, and mostly neighbours.
	byBuild := l.ideal && len(l.changed) == 0 && l.calendar == nil && g.within == nil && g.avoid == nil && !l.exhaustive
	var refused uint64
	for _, site := range sites {
		switch {
		case byBuild && !site.IsOffer && l.demand.buildOf(site) == refused:
		case !l.judge(g, l.demand, site, l.bound, &c) || !l.add(site, &c.score):
			if !site.IsOffer && g.names.allows(site) {
				refused = l.demand.buildOf(site)
			}
		case l.ideal && l.last() != nil && (g.size == 1 || (!site.IsOffer && g.spec.MaxPrice == nil)):
			return // the only question is whether there is room, and at what price
		}
	}
}

// goesByClass reports whether a class has all that matters about its nodes, but for those of isApart.
func (l *shortlist) goesByClass() bool {
	g := l.gang
	switch {
	case l.indexes == nil || l.exhaustive || (g.size > 1 && g.spec.Same != ""):
		return false
	case g.names.isList() && len(l.sitesFor(g)) <= len(l.indexes.indexFor(l.demand).byKey):
		return false // it names no more nodes than there are classes
	case l.calendar == nil:
		return g.within == nil
	}
	// A class knows of the next reservation only.
	return !l.calendar.overdue && (g.within == nil || l.calendar.admits(g))
}

// isApart reports whether a node may differ from its class by its name.
func (l *shortlist) isApart(site *state.Site) bool {
	return l.holds.isContested[site] || l.gang.avoid[site.Name]
}

// addApart judges the sites that no class speaks for.
func (l *shortlist) addApart(backend string) {
	var sites []*state.Site
	consider := func(site *state.Site) {
		if l.demand.mayFit(site, l.useOf(site)) && (backend == "" || site.Backend == backend) {
			sites = append(sites, site)
		}
	}
	for _, site := range l.offers {
		consider(site)
	}
	for _, site := range l.holds.contested {
		consider(site)
	}
	for name := range l.gang.avoid {
		if site := l.st.Node(name); site != nil && !site.Removed && !l.holds.isContested[site] {
			consider(site)
		}
	}
	l.addEach(sites)
}

func (l *shortlist) addClasses(among group) {
	g, sites, mostLoss := l.gang, l.st.Sites(), int64(math.MaxInt64)
	x := l.indexes.indexFor(l.demand)
	for _, known := range x.fitsOf(l.fleet, l.demand, l.bound) {
		loss := known.loss + l.packer.priceOf(known.sort, known.milli)
		if loss > mostLoss && g.barred == nil {
			continue
		}
		r := known.room(l.st)
		terms := l.terms(g, r.Site)
		if terms == denied || (among.backend != "" && r.Backend != among.backend) {
			continue
		}
		c := candidate{fit: fit{room: r, choice: known.footprint.choice, booked: known.footprint.booked, milli: known.milli, sort: known.sort}}
		r.barred = g.barred
		if g.barred[known.footprint.model] == "" {
			g.rate(&c, loss, terms)
		} else if !l.fitNow(g, l.demand, &r, l.bound, terms, &c) { // by another of its models
			continue
		}
		positions := known.positions
		if g.names.isList() && len(among.sites) < len(positions) {
			positions = x.positionsOf(known.class, among.sites)
		}
		for _, position := range positions {
			if site := sites[position]; g.names.allows(site) && !l.isApart(site) && !l.add(site, &c.score) {
				break
			}
		}
		mostLoss = l.mostLoss()
	}
}

// mostLoss is the loss above which no node makes the list. There is one once nothing that counts for more can be bettered.
func (l *shortlist) mostLoss() int64 {
	var ideal score
	if g := l.gang; g.within == nil && g.reservedOn == "" {
		ideal[byOutside] = 1
	}
	if last := l.last(); last != nil && slices.Equal(last[:byLoss], ideal[:byLoss]) {
		return last[byLoss]
	}
	return math.MaxInt64
}
