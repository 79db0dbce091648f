package placement

import (
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Placement is a whole gang on one backend.
type Placement struct {
	Backend string
	Tasks   []events.Task
	Price   events.Price // per hour, of all the tasks
	// Within is the reservation that the gang would run in, if any.
	Within *state.Reservation
	// Waits has the Search.LastWait of each task, if a Search found the placement.
	Waits []any

	score score
}

// candidate is one way for a task to go on a site, with its score.
type candidate struct {
	fit
	score score
	wait  any
}

// PlaceNow finds where a gang can start at once, or nil. A job that may spill out of its
// reservation first tries to stay inside, unless it would outlast the reservation.
func (f *Fleet) PlaceNow(g *Gang) *Placement {
	tries := []*Gang{g}
	if f.Calendar.MayChoose(g) {
		tries = []*Gang{g.Inside(), g}
		if g.outlastsReservation(f.Calendar.now) {
			tries = slices.Insert(tries, 0, g.outside())
		}
	}
	for _, try := range tries {
		found := f.Place(try)
		if found == nil {
			continue
		}
		isInside := func(task events.Task) bool { return f.Calendar.access(try, f.st.SiteOf(task)) == inside }
		if try.Within != nil && slices.ContainsFunc(found.Tasks, isInside) {
			found.Within = try.Within
		}
		return found
	}
	return nil
}

// Place finds the best placement of a whole gang, or nil. It books nothing.
func (f *Fleet) Place(g *Gang) *Placement {
	switch {
	case g.AutoReducers:
		return f.placeWithReducers(g)
	case g.Size == 1:
		return f.placeOneTask(g)
	}
	// A gang stays within one group of sites, and each of its pools gets one GPU model.
	// A binding is such a choice of model. An ideal fleet is one that is empty and healthy.
	var best *Placement
	for _, among := range f.groups(g) {
		for _, bound := range g.bindings(f.modelsOn(among.backend)) {
			found := f.placePools(g, among, bound)
			if found == nil || !g.affords(found.Price) || !f.keepsTerms(found.Tasks) || !g.withinLimits(found.Tasks) {
				continue
			}
			if f.ideal {
				return found // the only question is whether it fits
			}
			if best == nil || found.score.compare(&best.score) < 0 {
				best = found
			}
		}
	}
	return best
}

func (f *Fleet) placeOneTask(g *Gang) *Placement {
	found := f.candidates(g, g.Pools[0], group{sites: f.sitesFor(g)}, binding{})
	if found == nil {
		return nil
	}
	return newPlacement(g, [][]*candidate{found})
}

// placePools gives every task a node of its own if it can. Failing that, reducers and
// evaluators may join a node that another pool uses. Workers never share one.
func (f *Fleet) placePools(g *Gang, among group, bound []binding) *Placement {
	var all, workers []int
	var others [][]int
	for i, pool := range g.Pools {
		all = append(all, i)
		if pool.Role == events.Worker {
			workers = append(workers, i)
		} else {
			others = append(others, []int{i})
		}
	}
	found := f.placeInPasses(g, among, bound, [][]int{all})
	if found == nil && len(others) > 0 {
		found = f.placeInPasses(g, among, bound, slices.Concat([][]int{workers}, others))
	}
	if found == nil && len(others) > 0 {
		// The workers may have filled the only node that suits another pool.
		found = f.placeInPasses(g, among, bound, append(others, workers))
	}
	return found
}

// placeInPasses places lists of pools one after another. Within a pass no node is used twice.
func (f *Fleet) placeInPasses(g *Gang, among group, bound []binding, passes [][]int) *Placement {
	if len(passes) > 1 {
		f = f.fork()
	}
	chosen := make([][]*candidate, len(g.Pools))
	for pass, pools := range passes {
		candidates := make([][]*candidate, len(pools))
		sizes := make([]int, len(pools))
		for at, i := range pools {
			candidates[at] = f.candidates(g, g.Pools[i], among, bound[i])
			sizes[at] = g.Pools[i].Size()
		}
		assigned := assign(candidates, sizes)
		if assigned == nil {
			return nil
		}
		for at, i := range pools {
			chosen[i] = assigned[at]
			if pass < len(passes)-1 {
				f.bookCandidates(g, g.Pools[i], chosen[i])
			}
		}
	}
	return newPlacement(g, chosen)
}

// bookCandidates books on top of what is held too, or the next pass would get the same leftovers.
func (f *Fleet) bookCandidates(g *Gang, pool *Pool, chosen []*candidate) {
	for _, c := range chosen {
		site := c.room.Site
		f.set(site, f.roomFor(g, site).used.With(site, pool.task(c.fit)))
	}
}

// newPlacement picks the devices, and ranks the workers by pool and then by node.
func newPlacement(g *Gang, chosen [][]*candidate) *Placement {
	byName := func(a, b *candidate) int { return state.CompareNames(a.room.Name, b.room.Name) }
	p := &Placement{}
	rank := 0
	for i, pool := range g.Pools {
		slices.SortStableFunc(chosen[i], byName)
		for _, c := range chosen[i] {
			task := pool.task(c.fit)
			task.Price = g.priceOf(c.room.Site)
			if pool.Role == events.Worker {
				task.Rank = new(rank)
				rank++
			}
			p.Backend = c.room.Backend
			p.Tasks = append(p.Tasks, task)
			p.Waits = append(p.Waits, c.wait)
			p.Price += task.Price
			p.score = p.score.plus(c.score)
		}
	}
	return p
}

// evaluate finds the best way for one task to go on a site. If there is one, it fills in c.
// Place reaches it through candidates, in shortlist.go, which skips only sites that cannot win.
func (f *Fleet) evaluate(g *Gang, pool *Pool, site *state.Site, bound binding, c *candidate) bool {
	if !g.names.allows(site) {
		return false
	}
	if f.search == nil && !pool.mayFit(site, f.UseOf(site)) {
		return false
	}
	if f.ideal && !site.IsOffer && !pool.Suits(site) {
		return false
	}
	terms := f.access(g, site)
	if terms == denied {
		return false
	}
	// A job that has evicted goes first only to get what its victims free, not what others wait for.
	breaksHold := !f.ideal && g.HeldForLater[site.Name] > 0 && !g.Job.Holds(site)
	if breaksHold && g.Job.HasEvicted() {
		return false
	}

	var fits bool
	if f.search != nil {
		fits = f.fitLater(g, pool, site, bound, c)
	} else {
		r := f.roomFor(g, site)
		fits = f.fitNow(g, pool, &r, bound, terms, c)
	}
	if fits && breaksHold {
		c.score[byDisruption]++
	}
	if fits && g.Avoids(site) {
		c.score[byPastFault] = 1
	}
	return fits
}

func (f *Fleet) fitNow(g *Gang, pool *Pool, r *room, bound binding, terms access, c *candidate) (fits bool) {
	c.fit, fits = pool.tryFit(r, bound)
	if !fits {
		return false
	}
	var loss int64
	if f.packing != nil {
		if !r.IsOffer { // a task on an offer has a machine to itself, so it strands nothing
			loss = f.packing.lossOf(pool, &c.fit, new(freeIn(r)))
		}
		loss += f.packing.scarcityCost(c.deviceType, c.milli)
	}
	c.score = g.scoreNow(&c.fit, loss, terms)
	return true
}
