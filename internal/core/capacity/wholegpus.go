package capacity

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// A backend that hands out whole GPUs picks the devices itself. It knows how many of a model are busy or
// faulty, but not which. So berth puts those marks on devices that it has not booked.

// moveMarksOffBookings moves the busy and faulty marks among devices of the same name. It prefers unbooked
// devices, and among those the ones that are marked already.
func moveMarksOffBookings(gpus []events.GPU, known *state.Site) []events.GPU {
	cost := func(at int) (rank int) {
		i := known.IndexOf(gpus[at].ID)
		if i >= 0 && known.Use.Milli[i] > 0 {
			rank += 2
		}
		if i < 0 || !marked(known.GPUs[i]) {
			rank++
		}
		return rank
	}
	moved := slices.Clone(gpus)
	alike := map[string][]int{}
	for at, gpu := range slices.Backward(gpus) {
		alike[gpu.Name] = append(alike[gpu.Name], at)
	}
	for _, positions := range alike {
		var marks []events.GPU
		for _, at := range positions {
			moved[at].Busy = false
			moved[at].Fault = ""
			if marked(gpus[at]) {
				marks = append(marks, gpus[at])
			}
		}
		slices.SortStableFunc(positions, func(a, b int) int { return cmp.Compare(cost(a), cost(b)) })
		for i, mark := range marks {
			moved[positions[i]].Busy = mark.Busy
			moved[positions[i]].Fault = mark.Fault
		}
	}
	return moved
}

func marked(gpu events.GPU) bool { return gpu.Busy || gpu.Fault != "" }

// Realign moves marks off booked devices. That is needed when a placement has raced with a report, or another
// device has become free.
func Realign(st *state.State, backend string) (facts []events.Event) {
	for _, site := range st.Sites() {
		if site.Backend != backend || !site.WholeGPUs || site.IsOffer || site.Health != events.Ready {
			continue
		}
		node := site.Node
		for i, gpu := range site.GPUs {
			if marked(gpu) && site.Use.Milli[i] > 0 {
				node.GPUs = moveMarksOffBookings(site.GPUs, site)
				break
			}
		}
		if !slices.EqualFunc(node.GPUs, site.GPUs, func(a, b events.GPU) bool { return marked(a) == marked(b) }) {
			facts = append(facts, fleetFact(node.Name, &events.NodeReported{Node: node}))
		}
	}
	return facts
}
