package scheduler

import (
	"slices"

	"github.com/berth/berth/pkg/events"
)

// binding makes the tasks of a pool alike: they all get one model, by one of the pool's
// alternatives. The zero binding leaves both open.
type binding struct {
	model  string
	choice int
}

func (b binding) allows(model string, choice int) bool {
	return b.model == "" || b == binding{model, choice}
}

// maxBindings bounds the search for a job with many pools that each take several models.
const maxBindings = 256

// bindings lists the ways to bind each of the gang's pools to one of the models.
func (g *gang) bindings(models []string) [][]binding {
	ways := [][]binding{make([]binding, len(g.pools))}
	for _, pools := range g.modelGroups(models) {
		var extended [][]binding
		for _, model := range g.commonModels(pools, models) {
			bound := ways
			for _, pool := range pools {
				bound = g.bind(bound, pool, model)
			}
			extended = append(extended, bound...)
		}
		ways = extended[:min(len(extended), maxBindings)]
	}
	return ways
}

// bind extends each way by each of the pool's alternatives that takes the model.
func (g *gang) bind(ways [][]binding, pool int, model string) (extended [][]binding) {
	for i := range g.pools[pool].choices {
		for _, way := range ways {
			if g.pools[pool].choices[i].accepts(model) && len(extended) < maxBindings {
				way = slices.Clone(way)
				way[pool] = binding{model, i}
				extended = append(extended, way)
			}
		}
	}
	return extended
}

// modelGroups groups the pools that must get the same model. That is all the workers,
// unless their pools have none in common.
func (g *gang) modelGroups(models []string) (groups [][]int) {
	var workers []int
	for i, d := range g.pools {
		if len(d.choices) > 0 && d.Role == events.Worker {
			workers = append(workers, i)
		} else if len(d.choices) > 0 {
			groups = append(groups, []int{i})
		}
	}
	if len(workers) > 0 && len(g.commonModels(workers, models)) > 0 {
		return append(groups, workers)
	}
	return slices.AppendSeq(groups, slices.Chunk(workers, 1))
}

func (g *gang) commonModels(pools []int, models []string) []string {
	return slices.DeleteFunc(slices.Clone(models), func(model string) bool {
		return slices.ContainsFunc(pools, func(i int) bool { return !g.pools[i].accepts(model) })
	})
}
