package match

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// remedies tries small changes to a one-pool job on the real matcher, and returns those
// with which it would start now.
func remedies(st *state.State, spec *events.JobSpec) []string {
	found := []string{}
	if len(spec.Pools) != 1 {
		return found
	}
	pool := spec.Pools[0]
	try := func(flags string, nodes int, gpus events.GPUChoices) bool {
		changed := *spec
		changed.Pools = []events.Pool{pool}
		changed.Pools[0].Nodes, changed.Pools[0].Resources.GPU = &nodes, gpus
		starts := newFleet(st, false).place(newGang(&changed)) != nil
		if starts {
			found = append(found, "it would start now with "+flags)
		}
		return starts
	}
	if gpus := pool.Resources.GPU; len(gpus) == 1 {
		// The same GPUs in all, over more nodes.
		for split, other := 2, gpus[0]; split <= gpus[0].Count; split *= 2 {
			other.Count = gpus[0].Count / split
			nodes := pool.Size() * split
			if gpus[0].Count%split != 0 || try(fmt.Sprintf("--nodes %d --gpu %s", nodes, other), nodes, events.GPUChoices{other}) {
				break
			}
		}
		const mostModels = 3
		limit := len(found) + mostModels
		for _, model := range wholeCards(st) {
			if other := gpus[0]; other.Model != "" && len(found) < limit {
				other.Model = model
				try("--gpu "+other.String(), pool.Size(), events.GPUChoices{other})
			}
		}
	}
	for nodes := pool.Size() / 2; nodes > 0; nodes /= 2 {
		if try(fmt.Sprintf("--nodes %d", nodes), nodes, pool.Resources.GPU) {
			break
		}
	}
	return found
}

// wholeCards lists the fleet's cards as a spec would name them, largest first.
func wholeCards(st *state.State) []string {
	type card struct {
		model string
		gib   int
	}
	seen, sizes, names := map[card]bool{}, map[string]int{}, map[string]bool{}
	for _, site := range st.Sites() {
		for _, gpu := range site.GPUs {
			if key := (card{gpu.Model, gpu.MemoryGiB}); gpu.Kind == events.KindCard && gpu.Model != "" && !seen[key] {
				name := gpu.Spelling()
				seen[key], names[name], sizes[name] = true, true, gpu.MemoryGiB
			}
		}
	}
	sorted := sortedKeys(names)
	slices.SortStableFunc(sorted, func(a, b string) int { return sizes[b] - sizes[a] })
	return sorted
}
