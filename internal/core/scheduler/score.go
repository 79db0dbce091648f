package scheduler

import (
	"slices"

	"github.com/berth/berth/pkg/events"
)

// score ranks fits. It is compared from the first element on, and lower is better.
type score [scoreLength]int64

const (
	byOutside = iota // of the job's reservation
	byPreference
	byPrice
	byAvoidance
	byBorrowing
	byOffer // a node that exists goes before any offer
	// These are 0 for a fit that can be had now.
	byUntimed     // jobs without a time limit that must end first
	byNotHeld     // with such jobs, stay on the nodes that are already draining
	byFreeAt      // when the jobs with limits will have ended
	byVictims     // in thousandths, as a victim on several nodes counts in part on each
	byTheirWeight // the victims' priorities
	byTheirWork   // the work that the victims lose, or the age of the jobs without a limit
	byGoneAt      // when all but the victims will have left, those that are stopping included

	byUpheaval // a job breaks a hold behind it, or moves its own once it has evicted, only if it must
	byLoss     // GPU capacity made unusable, and the price of a scarce model
	byGPULeft
	byChoice
	bySize
	byCPULeft
	byUnbooked // a job that ends in time leaves the nodes without reservations to those that do not
	byOfferAge
	scoreLength
)

// unknownPrice is above any that is known, and small enough to add up over a gang.
const unknownPrice = 1 << 40

func (s *score) compare(other *score) int { return slices.Compare(s[:], other[:]) }

func (s *score) add(terms access) {
	if terms > inside {
		s[byOutside] = 1
	}
	if terms > fillsGap {
		s[byUnbooked] = 1
	}
	if terms == borrows {
		s[byBorrowing] = 1
	}
}

// plus scores two tasks together. They start when the later can.
func (s score) plus(other score) score {
	freeAt, goneAt := max(s[byFreeAt], other[byFreeAt]), max(s[byGoneAt], other[byGoneAt])
	for i := range s {
		s[i] += other[i]
	}
	s[byFreeAt], s[byGoneAt] = freeAt, goneAt
	return s
}

// rate scores a candidate that can be had now.
func (g *gang) rate(c *candidate, loss int64, terms access) {
	if g.reservedOn != "" && g.inCloudReservation(c.room.Site) {
		terms = inside
	}
	c.score = g.score(&c.fit, loss)
	c.score.add(terms)
}

// score breaks ties in loss by best fit, so that empty nodes stay whole and tasks without
// a GPU keep off the nodes that have them. Last, it takes the smallest card that will do.
func (g *gang) score(f *fit, loss int64) (s score) {
	r := &f.room
	if r.IsOffer {
		s[byOffer], s[byOfferAge] = 1, int64(r.Since)
	}
	for at := range r.GPUs {
		if gpu := &r.GPUs[at]; gpu.Kind.HandedOut() {
			s[byGPULeft] += int64(events.WholeGPU - r.bookedMilli(at))
			if f.milli > 0 && r.DeviceTypes[at] == f.sort {
				s[bySize] = int64(gpu.MemoryGiB)
			}
		}
	}
	s[byPreference], s[byPrice], s[byLoss], s[byChoice] = int64(g.preference(r.Site)), int64(g.priceOf(r.Site)), loss, int64(f.choice)
	if r.Paid && r.Price == 0 && r.Terms.Reservation == nil {
		s[byPrice] = unknownPrice
	}
	s[byGPULeft] -= int64(f.milli)
	s[byCPULeft] = r.CPUMilli - r.use.CPUMilli - f.booked.CPUMilli
	return s
}
