package scheduler

import (
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// placement is a whole gang on one backend.
type placement struct {
	backend string
	tasks   []events.Task
	price   events.Price
	score   score
	within  *state.Reservation
	waits   []*wait // for each task, if the placement lies ahead
}

// candidate is a fit with its score.
type candidate struct {
	fit
	score score
	wait  *wait
}

// place finds the best placement of a whole gang, or nil. It books nothing.
func (f *fleet) place(g *gang) *placement {
	if g.auto {
		return f.placeWithReducers(g)
	} else if g.size == 1 {
		// The common case needs neither one model across nodes nor an assignment.
		if found := f.candidates(g, g.pools[0], group{sites: f.sitesFor(g)}, binding{}); found != nil {
			return g.placement([][]*candidate{found})
		}
		return nil
	}
	var best *placement
	for _, among := range f.groups(g) {
		for _, bound := range g.bindings(f.modelsOn(among.backend)) {
			found := f.placeGang(g, among, bound)
			if found != nil && g.affords(found.price) && f.keepsTerms(found.tasks) && g.ledger.allows(g.job, found.tasks) && (best == nil || found.score.compare(&best.score) < 0) {
				best = found
			}
			if f.ideal && best != nil {
				return best
			}
		}
	}
	return best
}

func (g *gang) affords(price events.Price) bool {
	return g.spec.MaxPrice == nil || price <= *g.spec.MaxPrice
}

// placeGang gives every task a node of its own if it can. Failing that, reducers and
// evaluators may join a node that another pool uses. Workers never share one.
func (f *fleet) placeGang(g *gang, among group, bound []binding) *placement {
	var all, workers []int
	var helpers [][]int
	for i, d := range g.pools {
		all = append(all, i)
		if d.Role == events.Worker {
			workers = append(workers, i)
		} else {
			helpers = append(helpers, []int{i})
		}
	}
	found := f.placeInTurns(g, among, bound, [][]int{all})
	if found == nil && len(helpers) > 0 {
		found = f.placeInTurns(g, among, bound, slices.Concat([][]int{workers}, helpers))
	}
	if found == nil && len(helpers) > 0 {
		// The workers may have filled a node that a helper cannot do without.
		found = f.placeInTurns(g, among, bound, append(helpers, workers))
	}
	return found
}

// placeInTurns places groups of pools one after another. Within a turn no node is used twice.
func (f *fleet) placeInTurns(g *gang, among group, bound []binding, turns [][]int) *placement {
	if len(turns) > 1 {
		f = f.fork()
	}
	chosen := make([][]*candidate, len(g.pools))
	for turn, pools := range turns {
		candidates, sizes := make([][]*candidate, len(pools)), make([]int, len(pools))
		for at, i := range pools {
			candidates[at], sizes[at] = f.candidates(g, g.pools[i], among, bound[i]), g.pools[i].Size()
		}
		assigned := assign(candidates, sizes)
		if assigned == nil {
			return nil
		}
		for at, i := range pools {
			chosen[i] = assigned[at]
			if turn < len(turns)-1 {
				for _, c := range chosen[i] {
					// On top of what is held there too, or the next turn would be given the same leftovers.
					site := c.room.Site
					f.set(site, f.roomFor(g, site).use.With(site, g.pools[i].task(c.fit)))
				}
			}
		}
	}
	return g.placement(chosen)
}

// placement picks the devices, and numbers the workers by pool and then by node.
func (g *gang) placement(chosen [][]*candidate) *placement {
	p := &placement{}
	rank := 0
	for i, d := range g.pools {
		slices.SortStableFunc(chosen[i], func(a, b *candidate) int { return state.CompareNames(a.room.Name, b.room.Name) })
		for _, c := range chosen[i] {
			task := d.task(c.fit)
			task.Price = g.priceOf(c.room.Site)
			if d.Role == events.Worker {
				task.Rank = new(rank)
				rank++
			}
			p.tasks, p.waits = append(p.tasks, task), append(p.waits, c.wait)
			p.backend, p.price, p.score = c.room.Backend, p.price+task.Price, p.score.plus(c.score)
		}
	}
	return p
}
