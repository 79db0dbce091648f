package sim

import (
	"math/rand" // not v2: the published figures come from this generator's sequence
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

// Fill turns jobs into a test of packing alone, by the method of Weng et al. (USENIX ATC
// 2023). They are shuffled, then cut short or topped up with random draws to ask for a
// percentage of the fleet's GPUs. They arrive a second apart and never end.
func Fill(jobs []Arrival, nodes []events.Node, percent int, seed int64) []Arrival {
	var total, demand int64
	for _, node := range nodes {
		for _, gpu := range capacity.Describe(node.Machine).GPUs {
			if gpu.InService() {
				total += events.WholeGPU
			}
		}
	}
	var byName []Arrival
	for _, arrival := range jobs {
		if arrival.Reservation == nil {
			byName = append(byName, slices.Repeat([]Arrival{arrival}, arrival.Size())...)
		}
	}
	slices.SortStableFunc(byName, func(a, b Arrival) int { return strings.Compare(a.Spec.Name, b.Spec.Name) })
	random := rand.New(rand.NewSource(seed))
	random.Int()
	filled := slices.Clone(byName)
	random.Shuffle(len(filled), func(i, j int) { filled[i], filled[j] = filled[j], filled[i] })
	for i := 0; i < len(byName) || demand > 0; i++ {
		if i >= len(byName) {
			filled = append(filled, byName[random.Intn(len(byName))])
		}
		milli := demandOf(filled[i].Spec)
		// The method stops on what the job takes of one GPU, not on all that it takes.
		if i > 0 && (demand+min(milli, events.WholeGPU))*100 > total*int64(percent) {
			filled = filled[:i]
			break
		}
		demand += milli
	}
	for i := range filled {
		job := &filled[i]
		job.At = epoch.Add(time.Duration(i) * time.Second)
		job.Duration = Forever
		job.CancelAt = time.Time{}
		job.Spec = jobspec.Ungated(job.Spec)
		job.Spec.Time = 0
		job.Spec.Reservation = ""
		job.Spec.Spill = false
		job.Spec.Stage = nil
	}
	return filled
}
