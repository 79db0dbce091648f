package placement

import (
	"slices"

	"github.com/berth/berth/pkg/events"
)

// score ranks the ways to place a task or a gang. It is compared from the first element on, and lower is better.
type score [scoreLength]int64

const (
	byOutside    = iota // inside the job's reservation before outside
	byPreference        // the order of the job's backends
	byPrice
	byPastFault // nodes on which the job has met a fault come last
	byBorrowing // so do those from which a reservation may evict it
	byOffer     // a node that exists goes before any offer

	// These are the fields of Delay, and 0 for a site that has room now.
	byUntimed
	byNotHeld
	byFreeAt
	byVictims
	byPriorities
	byLostWork
	byGoneAt
	byDisruption

	byLoss // the GPU capacity that it strands, and the cost of taking a scarce model

	// Ties go by best fit, so that empty nodes stay whole and tasks without a GPU keep off GPU nodes.
	byGPULeft
	byChoice   // the order of the pool's GPU choices
	byCardSize // the smallest card that will do
	byCPULeft
	byUnreserved // a job that ends before a reservation leaves the unreserved nodes to those that do not
	byOfferAge
	scoreLength
)

// unknownPrice is above any that is known, and small enough to add up over a gang.
const unknownPrice = 1 << 40

func (s *score) compare(other *score) int { return slices.Compare(s[:], other[:]) }

// plus scores two tasks together. They start when the later can.
func (s score) plus(other score) score {
	freeAt := max(s[byFreeAt], other[byFreeAt])
	goneAt := max(s[byGoneAt], other[byGoneAt])
	for i := range s {
		s[i] += other[i]
	}
	s[byFreeAt], s[byGoneAt] = freeAt, goneAt
	return s
}

// scoreNow scores a fit that can be had now.
func (g *Gang) scoreNow(f *fit, loss int64, terms access) score {
	if g.reservedOn != "" && g.inCloudReservation(f.room.Site) {
		terms = inside
	}
	s := g.scoreFit(f)
	s[byLoss] = loss
	if terms > inside {
		s[byOutside] = 1
	}
	if terms > fillsGap {
		s[byUnreserved] = 1
	}
	if terms == borrows {
		s[byBorrowing] = 1
	}
	return s
}

// scoreFit fills in the parts of a score that do not depend on when the task starts.
func (g *Gang) scoreFit(f *fit) (s score) {
	r := &f.room
	s[byPreference] = int64(g.preference(r.Site))
	s[byPrice] = int64(g.priceOf(r.Site))
	if r.Paid && r.Price == 0 && r.Terms.Reservation == nil {
		s[byPrice] = unknownPrice
	}
	if r.IsOffer {
		s[byOffer] = 1
		s[byOfferAge] = int64(r.Since)
	}
	s[byGPULeft] = -int64(f.milli)
	for at := range r.GPUs {
		gpu := &r.GPUs[at]
		if !gpu.Kind.HandedOut() {
			continue
		}
		s[byGPULeft] += int64(events.WholeGPU - r.bookedMilli(at))
		if f.milli > 0 && r.DeviceTypes[at] == f.deviceType {
			s[byCardSize] = int64(gpu.MemoryGiB)
		}
	}
	s[byChoice] = int64(f.choice)
	s[byCPULeft] = r.CPUMilli - r.used.CPUMilli - f.booked.CPUMilli
	return s
}
