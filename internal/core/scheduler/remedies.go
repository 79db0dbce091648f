package scheduler

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// adviser tries small changes to a job at its turn in the real round.
type adviser struct {
	*round
	job   *state.Job
	found []string
}

// remedies returns the changes with which a job would start now.
func (r *round) remedies(job *state.Job) []string {
	a := &adviser{round: r, job: job, found: []string{}}
	if len(job.Spec.Pools) == 1 && !job.NeedsStage() {
		a.adviseOnSize()
	}
	a.adviseOnTerms()
	return a.found
}

// starts plays the round anew, since a change can also move the job in the line.
func (a *adviser) starts(change func(*events.JobSpec)) bool {
	spec := a.job.Spec
	spec.Pools, spec.Backends = slices.Clone(spec.Pools), a.job.AttemptSpec.Backends
	if !a.job.NeedsStage() {
		spec.Stage = nil
	}
	change(&spec)
	changed := Imagined(a.st, state.Caller{Team: a.job.Team, User: a.job.User}, spec)
	if a.present.afresh(false).place(a.gangOf(changed)) == nil {
		return false
	}
	r := a.newRound(a.st, a.now)
	r.without = a.job
	r.play(r.lineWith(changed), changed)
	return r.placeNow(r.asks(changed)) != nil
}

func (a *adviser) suggest(format string, args ...any) {
	a.found = append(a.found, "it would start now with "+fmt.Sprintf(format, args...))
}

func (a *adviser) adviseOnSize() {
	pool := a.job.Spec.Pools[0]
	starts := func(nodes int, gpus ...events.GPUChoice) bool {
		return a.starts(func(spec *events.JobSpec) { spec.Pools[0].Nodes, spec.Pools[0].Resources.GPU = &nodes, gpus })
	}
	if gpus := pool.Resources.GPU; len(gpus) == 1 {
		// The same GPUs in all, over more nodes.
		for split, other := 2, gpus[0]; split <= gpus[0].Count; split++ {
			other.Count = gpus[0].Count / split
			if gpus[0].Count%split == 0 && starts(pool.Size()*split, other) {
				a.suggest("--nodes %d --gpu %s", pool.Size()*split, other)
				break
			}
		}
		const mostModels = 3
		limit := len(a.found) + mostModels
		for _, model := range wholeCards(a.st) {
			other := gpus[0]
			other.Model = model
			if gpus[0].Model != "" && len(a.found) < limit && starts(pool.Size(), other) {
				a.suggest("--gpu %s", other)
			}
		}
	}
	if most := sort.Search(pool.Size()-1, func(fewer int) bool { return !starts(fewer+1, pool.Resources.GPU...) }); most > 0 {
		a.suggest("--nodes %d", most)
	}
}

func (a *adviser) adviseOnTerms() {
	// A shorter limit never hurts, so the longest that works can be found by halving.
	limits := a.windows()
	if works := sort.Search(len(limits), func(i int) bool { return !a.starts(func(spec *events.JobSpec) { spec.Time = limits[i] }) }); works > 0 {
		a.suggest("--time %s", limits[works-1])
	}
	if !a.job.Spec.Preemptible && (len(a.held) > 0 || a.ledger.matters() || len(a.st.Calendar()) > 0) && a.starts(func(spec *events.JobSpec) { spec.Preemptible = true }) {
		a.suggest("--preemptible")
	}
	if a.job.Spec.Reservation != "" && !a.job.Spec.Spill && a.starts(func(spec *events.JobSpec) { spec.Spill = true }) {
		a.suggest("--spill")
	}
	for _, own := range a.st.Calendar() {
		if a.job.Spec.Reservation == "" && own.Team == a.job.Team && a.calendar.isOpen(own) && a.starts(func(spec *events.JobSpec) { spec.Reservation = own.ID }) {
			a.suggest("--reservation %s", own.Name)
			break
		}
	}
	if a.job.Spec.Same != "" && a.starts(func(spec *events.JobSpec) { spec.Same = "" }) {
		a.suggest("--same ''")
	}
}

// windows returns the time limits with which the job would end before each hold or reservation, shortest first.
func (a *adviser) windows() (limits []events.Duration) {
	add := func(until time.Time, grace time.Duration) {
		// Rounded down, so that the advice still holds once it has been read.
		if limit := (until.Sub(a.now) - grace - time.Minute).Truncate(time.Minute); limit > 0 {
			limits = append(limits, events.Duration(limit))
		}
	}
	for _, holds := range a.held {
		for _, h := range holds {
			add(h.until, a.extraGrace(a.job))
		}
	}
	for _, booked := range a.st.Calendar() {
		add(booked.Start, a.job.Grace())
	}
	slices.Sort(limits)
	return slices.Compact(limits)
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
