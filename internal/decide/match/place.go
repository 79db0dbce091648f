package match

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
}

// candidate is a fit with its score.
type candidate struct {
	fit
	score score
}

// place finds the best placement of a whole gang, or nil. It books nothing.
func (f *fleet) place(g *gang) *placement {
	if g.size == 1 {
		return f.placeAlone(g)
	}
	var best *placement
	for _, sites := range f.backends(g) {
		for _, models := range g.bindings(modelsOf(sites)) {
			found := f.placeGang(g, sites, models)
			if found != nil && g.affords(found.price) && (best == nil || found.score.compare(best.score) < 0) {
				best = found
			}
		}
	}
	return best
}

func (g *gang) affords(price events.Price) bool {
	return g.spec.MaxPrice == nil || price <= *g.spec.MaxPrice
}

// placeAlone is the common case, which needs neither one model across nodes nor an assignment.
func (f *fleet) placeAlone(g *gang) *placement {
	var best candidate
	for _, site := range f.st.Sites() {
		if g.preference(site) < 0 || !g.affords(site.Price) {
			continue
		}
		found, refused := g.pools[0].fit(f.room(site), "")
		if !refused.fits() {
			continue
		}
		if scored := g.score(found); best.room.Site == nil || scored.compare(best.score) < 0 {
			best = candidate{found, scored}
		}
		if f.ideal {
			break // the only question is whether there is any
		}
	}
	if best.room.Site == nil {
		return nil
	}
	return g.placement([][]candidate{{best}})
}

// placeGang gives every task a node of its own if it can. Failing that, reducers and
// evaluators may join a node that another pool uses. Workers never share one.
func (f *fleet) placeGang(g *gang, sites []*state.Site, models []string) *placement {
	candidates := make([][]candidate, len(g.pools))
	sizes, workers := make([]int, len(g.pools)), make([]int, len(g.pools))
	for i, d := range g.pools {
		candidates[i], sizes[i] = f.candidates(g, d, sites, models[i]), d.Size()
		if d.Role == events.Worker {
			workers[i] = d.Size()
		}
	}
	if chosen := assign(candidates, sizes); chosen != nil {
		return g.placement(chosen)
	}
	if slices.Equal(sizes, workers) {
		return nil
	}
	chosen := assign(candidates, workers)
	if chosen == nil {
		return nil
	}
	trial := f.fork()
	trial.book(g.placement(chosen).tasks)
	for i, d := range g.pools {
		if d.Role == events.Worker {
			continue
		}
		helpers := assign([][]candidate{trial.candidates(g, d, sites, models[i])}, sizes[i:i+1])
		if helpers == nil {
			return nil
		}
		chosen[i] = helpers[0]
		for _, helper := range chosen[i] {
			trial.book([]events.Task{d.task(helper.fit)})
		}
	}
	return g.placement(chosen)
}

// candidates lists where one task of a pool fits, best first.
func (f *fleet) candidates(g *gang, d *demand, sites []*state.Site, model string) []candidate {
	var candidates []candidate
	for _, site := range sites {
		if found, refused := d.fit(f.room(site), model); refused.fits() {
			candidates = append(candidates, candidate{found, g.score(found)})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return a.score.compare(b.score) })
	return candidates
}

// placement picks the devices, and numbers the workers by pool and then by node.
func (g *gang) placement(chosen [][]candidate) *placement {
	p := &placement{}
	rank := 0
	for i, d := range g.pools {
		slices.SortStableFunc(chosen[i], func(a, b candidate) int { return state.CompareNames(a.room.Name, b.room.Name) })
		for _, c := range chosen[i] {
			task := d.task(c.fit)
			if d.Role == events.Worker {
				task.Rank = new(rank)
				rank++
			}
			p.tasks = append(p.tasks, task)
			p.backend, p.price, p.score = c.room.Backend, p.price+c.room.Price, p.score.plus(c.score)
		}
	}
	return p
}

// maxBindings bounds the search for a job with many pools that each take several models.
const maxBindings = 256

// bindings lists the ways to give each pool one of the models. All workers get the same
// one, unless their pools have none in common.
func (g *gang) bindings(models []string) [][]string {
	var workers []int
	var groups [][]int
	for i, d := range g.pools {
		if len(d.choices) > 0 && d.Role == events.Worker {
			workers = append(workers, i)
		} else if len(d.choices) > 0 {
			groups = append(groups, []int{i})
		}
	}
	common := func(pools []int) []string {
		return slices.DeleteFunc(slices.Clone(models), func(model string) bool {
			return slices.ContainsFunc(pools, func(i int) bool { return !g.pools[i].accepts(model) })
		})
	}
	if len(common(workers)) == 0 {
		groups = slices.AppendSeq(groups, slices.Chunk(workers, 1))
	} else if len(workers) > 0 {
		groups = append(groups, workers)
	}
	bindings := [][]string{make([]string, len(g.pools))}
	for _, pools := range groups {
		var extended [][]string
		for _, model := range common(pools) {
			for _, binding := range bindings {
				binding = slices.Clone(binding)
				for _, i := range pools {
					binding[i] = model
				}
				extended = append(extended, binding)
			}
		}
		bindings = extended[:min(len(extended), maxBindings)]
	}
	return bindings
}
