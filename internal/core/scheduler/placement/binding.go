package placement

import (
	"iter"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// binding makes the tasks of a pool alike: they all get one GPU model, by one of the pool's
// choices. The zero binding leaves both open.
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
func (g *Gang) bindings(models []string) [][]binding {
	ways := [][]binding{make([]binding, len(g.Pools))}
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

// bind extends each way by each of the pool's choices that takes the model.
func (g *Gang) bind(ways [][]binding, pool int, model string) (extended [][]binding) {
	for i := range g.Pools[pool].choices {
		for _, way := range ways {
			if g.Pools[pool].choices[i].accepts(model) && len(extended) < maxBindings {
				way = slices.Clone(way)
				way[pool] = binding{model, i}
				extended = append(extended, way)
			}
		}
	}
	return extended
}

// modelGroups groups the pools that must get the same model. That is all the workers,
// unless their pools have no model in common.
func (g *Gang) modelGroups(models []string) (groups [][]int) {
	var workers []int
	for i, pool := range g.Pools {
		switch {
		case !pool.HasGPUs():
		case pool.Role == events.Worker:
			workers = append(workers, i)
		default:
			groups = append(groups, []int{i})
		}
	}
	if len(workers) > 0 && len(g.commonModels(workers, models)) > 0 {
		return append(groups, workers)
	}
	return slices.AppendSeq(groups, slices.Chunk(workers, 1))
}

func (g *Gang) commonModels(pools []int, models []string) []string {
	return slices.DeleteFunc(slices.Clone(models), func(model string) bool {
		return slices.ContainsFunc(pools, func(i int) bool { return !g.Pools[i].accepts(model) })
	})
}

// bindingsOn yields each of the pool's choices with each of a site's models that it accepts.
func (p *Pool) bindingsOn(site *state.Site) iter.Seq[binding] {
	return func(yield func(binding) bool) {
		for i := range p.choices {
			for at := range site.GPUs {
				model := site.GPUs[at].Model
				if model == "" || !p.choices[i].accepts(model) || !isFirstOfModel(site.GPUs, at) {
					continue
				}
				if !yield(binding{model, i}) {
					return
				}
			}
		}
	}
}

func isFirstOfModel(gpus []events.GPU, at int) bool {
	for i := range at {
		if gpus[i].Model == gpus[at].Model {
			return false
		}
	}
	return true
}
