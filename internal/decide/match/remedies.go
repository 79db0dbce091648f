package match

import (
	"fmt"
	"slices"
	"sort"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// remedies tries small changes to a one-pool job on the real matcher, and returns those
// with which it would start now.
func remedies(st *state.State, spec *events.JobSpec) []string {
	found := []string{}
	if len(spec.Pools) != 1 {
		return found
	}
	pool := spec.Pools[0]
	starts := func(nodes int, gpus ...events.GPUChoice) bool {
		changed := *spec
		changed.Pools = []events.Pool{pool}
		changed.Pools[0].Nodes, changed.Pools[0].Resources.GPU = &nodes, gpus
		return newFleet(st, false).place(newGang(&changed)) != nil
	}
	suggest := func(format string, args ...any) {
		found = append(found, "it would start now with "+fmt.Sprintf(format, args...))
	}
	if gpus := pool.Resources.GPU; len(gpus) == 1 {
		// The same GPUs in all, over more nodes.
		for split, other := 2, gpus[0]; split <= gpus[0].Count; split++ {
			if other.Count = gpus[0].Count / split; gpus[0].Count%split == 0 && starts(pool.Size()*split, other) {
				suggest("--nodes %d --gpu %s", pool.Size()*split, other)
				break
			}
		}
		const mostModels = 3
		limit := len(found) + mostModels
		for _, model := range wholeCards(st) {
			other := gpus[0]
			if other.Model = model; gpus[0].Model != "" && len(found) < limit && starts(pool.Size(), other) {
				suggest("--gpu %s", other)
			}
		}
	}
	if most := sort.Search(pool.Size()-1, func(fewer int) bool { return !starts(fewer+1, pool.Resources.GPU...) }); most > 0 {
		suggest("--nodes %d", most)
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
				name := gpumodel.GPU{Model: gpu.Model, MemoryGiB: gpu.MemoryGiB}.String()
				seen[key], names[name], sizes[name] = true, true, gpu.MemoryGiB
			}
		}
	}
	sorted := sortedKeys(names)
	slices.SortStableFunc(sorted, func(a, b string) int { return sizes[b] - sizes[a] })
	return sorted
}
