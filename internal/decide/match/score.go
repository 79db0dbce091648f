package match

import (
	"slices"

	"github.com/berth/berth/pkg/events"
)

// score ranks fits. It is compared from the first element on, and lower is better.
type score [7]int64

func (s score) compare(other score) int { return slices.Compare(s[:], other[:]) }

func (s score) plus(other score) score {
	for i := range s {
		s[i] += other[i]
	}
	return s
}

// score is best fit: leave as little GPU free on the node as can be, so that empty nodes
// stay whole for large jobs and tasks without a GPU keep off the nodes that have them.
func (g *gang) score(f fit) score {
	r := f.room
	var avoided, offerAge, gpuLeft int64
	if g.avoid[r.Name] {
		avoided = 1
	}
	if r.IsOffer {
		offerAge = int64(r.Since) // above 0, so a node that exists goes before any offer
	}
	for at := range r.GPUs {
		if r.GPUs[at].Kind != events.KindDisplay && r.GPUs[at].Kind != events.KindPartitioned {
			gpuLeft += int64(events.WholeGPU - r.bookedMilli(at))
		}
	}
	return score{
		int64(g.preference(r.Site)),
		int64(r.Price),
		avoided,
		offerAge,
		gpuLeft - int64(f.milli),
		int64(f.choice),
		r.CPUMilli - r.use.CPUMilli - f.booked.CPUMilli,
	}
}
