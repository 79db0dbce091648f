package placement

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/core/scheduler/internal/words"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// reducerCores is what a reduction server gets on a machine that is made for it, unless the job
// says otherwise. With fewer, a cloud gives it less bandwidth.
const reducerCores = 16 * int64(events.Core)

func (p *Pool) getsReducerCores(site *state.Site) bool {
	return site.IsOffer && p.Role == events.Reducer && p.Resources.CPU == nil &&
		p.pins()[p.rules[site.BackendKind].ReducerPin] == "" && slices.Contains(site.Supports, events.FeatureReducers)
}

// maxResizes bounds the search for a count of reducers that suits the machines which it leads to.
const maxResizes = 3

// placeWithReducers sizes the pool for reducers: auto, so that it has the bandwidth of all the workers together.
func (f *Fleet) placeWithReducers(g *Gang) *Placement {
	sized := *g
	sized.AutoReducers = false
	sized.Pools = slices.Clone(g.Pools)
	last := len(g.Pools) - 1
	for range maxResizes {
		found := f.Place(&sized)
		if found == nil {
			return nil
		}
		count := SizingOf(f.st, found.Tasks).Reducers()
		if count == sized.Pools[last].Size() {
			return found
		}
		reducers := *g.Pools[last]
		reducers.Pool = new(*reducers.Pool)
		reducers.Nodes = &count
		sized.Pools[last] = &reducers
		sized.Size = g.Size - 1 + count
		if sized.Size > f.st.Policy.Limits.GangSize {
			return nil
		}
	}
	return nil
}

// Sizing is the bandwidth of a gang's workers and of its reducers.
type Sizing struct {
	// Workers and Placed count the workers and the reducers.
	Workers, Placed int
	// WorkersMbps is of all the workers, FastestMbps of the fastest, and ReducerMbps of one reducer.
	WorkersMbps, FastestMbps, ReducerMbps int64
}

// SizingOf adds up a placement.
func SizingOf(st *state.State, tasks []events.Task) (s Sizing) {
	for _, task := range tasks {
		mbps := st.SiteOf(task).NetworkMbps
		switch task.Role {
		case events.Worker:
			s.Workers++
			s.WorkersMbps += mbps
			s.FastestMbps = max(s.FastestMbps, mbps)
		case events.Reducer:
			s.Placed++
			s.ReducerMbps = mbps
		}
	}
	return s
}

// Reducers is how many have the workers' bandwidth. Where that is not known, it is one for each worker.
func (s Sizing) Reducers() int {
	if s.WorkersMbps == 0 || s.ReducerMbps == 0 {
		return s.Workers
	}
	return int((s.WorkersMbps + s.ReducerMbps - 1) / s.ReducerMbps)
}

// String shows the working.
func (s Sizing) String() string {
	return fmt.Sprintf("%s with %g Gbps in all need %s of %g Gbps each",
		words.Count(s.Workers, "worker"), float64(s.WorkersMbps)/1000,
		words.Count(s.Reducers(), "reducer"), float64(s.ReducerMbps)/1000)
}
