package explain

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/core/scheduler/quota"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// remedies returns small changes with which the job would start now. Each has been tried in a round.
func (r *replay) remedies() []string {
	if r.brief {
		return nil
	}
	var flags []string
	if len(r.job.Spec.Pools) == 1 && !r.job.NeedsStage() {
		flags = r.otherSizes()
	}
	remedies := []string{}
	for _, change := range append(flags, r.otherTerms()...) {
		remedies = append(remedies, "it would start now with "+change)
	}
	return remedies
}

// startsWith plays the round anew, since a change can also move the job in the queue.
func (r *replay) startsWith(change func(*events.JobSpec)) bool {
	spec := r.job.Spec
	spec.Pools = slices.Clone(spec.Pools)
	spec.Backends = r.job.AttemptSpec.Backends
	if !r.job.NeedsStage() {
		spec.Stage = nil
	}
	change(&spec)
	changed := scheduler.Imagined(r.State, state.Caller{Team: r.job.Team, User: r.job.User}, spec)
	if r.Fleet.Bare().Place(r.GangOf(changed)) == nil {
		return false // even with no job ahead of it
	}
	again := r.scheduler.NewRound(r.State, r.Now)
	again.PlayUntil(changed, r.job)
	return again.Fleet.PlaceNow(again.LimitedGangOf(changed)) != nil
}

func (r *replay) startsWithSize(nodes int, gpus ...events.GPUChoice) bool {
	return r.startsWith(func(spec *events.JobSpec) {
		spec.Pools[0].Nodes = &nodes
		spec.Pools[0].Resources.GPU = gpus
	})
}

// otherSizes is for a job with one pool.
func (r *replay) otherSizes() (flags []string) {
	nodes, gpus := r.job.Spec.Pools[0].Size(), r.job.Spec.Pools[0].Resources.GPU
	if len(gpus) == 1 {
		flags = append(r.overMoreNodes(nodes, gpus[0]), r.otherModels(nodes, gpus[0])...)
	}
	most := sort.Search(nodes-1, func(i int) bool { return !r.startsWithSize(i+1, gpus...) })
	if most > 0 {
		flags = append(flags, fmt.Sprintf("--nodes %d", most))
	}
	return flags
}

// overMoreNodes keeps the total number of GPUs.
func (r *replay) overMoreNodes(nodes int, gpus events.GPUChoice) []string {
	for split := 2; split <= gpus.Count; split++ {
		fewer := gpus
		fewer.Count /= split
		if gpus.Count%split == 0 && r.startsWithSize(nodes*split, fewer) {
			return []string{fmt.Sprintf("--nodes %d --gpu %s", nodes*split, fewer)}
		}
	}
	return nil
}

func (r *replay) otherModels(nodes int, gpus events.GPUChoice) (flags []string) {
	const most = 3
	if gpus.Model == "" {
		return nil
	}
	for _, model := range wholeCards(r.State) {
		gpus.Model = model
		if len(flags) < most && r.startsWithSize(nodes, gpus) {
			flags = append(flags, fmt.Sprintf("--gpu %s", gpus))
		}
	}
	return flags
}

func (r *replay) otherTerms() (flags []string) {
	asked := &r.job.Spec
	try := func(flag string, change func(*events.JobSpec)) bool {
		starts := r.startsWith(change)
		if starts {
			flags = append(flags, flag)
		}
		return starts
	}

	windows := r.Holds.BackfillWindows(r.job)
	if limit := r.longestTimeLimit(windows); limit > 0 {
		flags = append(flags, fmt.Sprintf("--time %s", limit))
	}
	canBorrow := len(windows) > 0 || quota.Applies(r.State) || len(r.State.Windows()) > 0
	if !asked.Preemptible && canBorrow {
		try("--preemptible", func(spec *events.JobSpec) { spec.Preemptible = true })
	}
	if asked.Reservation != "" && !asked.Spill {
		try("--spill", func(spec *events.JobSpec) { spec.Spill = true })
	}
	for _, own := range r.State.Calendar() {
		if asked.Reservation != "" || own.Team != r.job.Team || !r.Fleet.Calendar.IsOpen(own) {
			continue
		}
		if try("--reservation "+own.Name, func(spec *events.JobSpec) { spec.Reservation = own.ID }) {
			break
		}
	}
	if asked.Same != "" {
		try("--same ''", func(spec *events.JobSpec) { spec.Same = "" })
	}
	return flags
}

// longestTimeLimit returns the longest with which the job would start, or 0. It tries those that
// end before each hold, which are given, and before each reservation.
func (r *replay) longestTimeLimit(windows []time.Duration) events.Duration {
	for _, reservation := range r.State.Windows() {
		windows = append(windows, reservation.Start.Sub(r.Now)-r.job.Grace())
	}
	var limits []events.Duration
	for _, window := range windows {
		// Rounded down, so that the advice still holds once it has been read.
		if limit := (window - time.Minute).Truncate(time.Minute); limit > 0 {
			limits = append(limits, events.Duration(limit))
		}
	}
	slices.Sort(limits)
	limits = slices.Compact(limits)
	// A shorter limit never hurts, so the longest that works can be found by halving.
	works := sort.Search(len(limits), func(i int) bool {
		return !r.startsWith(func(spec *events.JobSpec) { spec.Time = limits[i] })
	})
	if works == 0 {
		return 0
	}
	return limits[works-1]
}

// wholeCards lists the fleet's cards as a spec would name them, largest first.
func wholeCards(st *state.State) []string {
	type card struct {
		model string
		gib   int
	}
	seen, sizes := map[card]bool{}, map[string]int{}
	for _, site := range st.Sites() {
		for _, gpu := range site.GPUs {
			key := card{gpu.Model, gpu.MemoryGiB}
			if gpu.Kind == events.KindCard && gpu.Model != "" && !seen[key] {
				seen[key] = true
				sizes[gpumodel.GPU{Model: gpu.Model, MemoryGiB: gpu.MemoryGiB}.String()] = gpu.MemoryGiB
			}
		}
	}
	names := slices.Sorted(maps.Keys(sizes))
	slices.SortStableFunc(names, func(a, b string) int { return sizes[b] - sizes[a] })
	return names
}
