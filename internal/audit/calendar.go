package audit

import (
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// booking is a reservation that has been requested and is not over.
type booking struct {
	id         string
	lendsIdle  bool
	opened     bool // by the clock of another service than the matcher
	nodes      []string
	start, end time.Time
}

func (a *auditor) booking(id string) *booking {
	if i := slices.IndexFunc(a.bookings, func(b *booking) bool { return b.id == id }); i >= 0 {
		return a.bookings[i]
	}
	return nil
}

func (a *auditor) followBooking(fact events.Event) {
	if requested, ok := fact.Data.(*events.ReservationRequested); ok {
		a.bookings = append(a.bookings, &booking{id: requested.ID, lendsIdle: requested.Spec.LendIdle})
	}
	b := a.booking(fact.Subject)
	if b == nil {
		return
	}
	over := false
	switch data := fact.Data.(type) {
	case *events.ReservationGranted:
		b.nodes, b.start, b.end = data.Nodes, data.Start, data.End
	case *events.ReservationReassigned:
		b.nodes = data.Nodes
	case *events.ReservationOpened:
		b.opened = true
	case *events.ReservationExtended:
		b.end = data.End
	case *events.ReservationRefused:
		over = data.Extension == ""
	case *events.ReservationClosed:
		over = data.End.Equal(b.end)
	case *events.ReservationReleased:
		over = true
	}
	if over {
		a.bookings = slices.DeleteFunc(a.bookings, func(other *booking) bool { return other == b })
		return
	}
	switch fact.Data.(type) {
	case *events.ReservationGranted, *events.ReservationReassigned, *events.ReservationExtended:
	default:
		return // it promises nothing new, and its time is by another clock than the matcher's
	}
	for _, other := range a.bookings {
		overlaps := other != b && other.start.Before(b.end) && b.start.Before(other.end) && b.end.After(fact.Time) && other.end.After(fact.Time)
		if i := slices.IndexFunc(b.nodes, func(node string) bool { return overlaps && slices.Contains(other.nodes, node) }); i >= 0 {
			a.fault(PromisedTwice, b.id, "%s is also promised to %s then", b.nodes[i], other.id)
		}
	}
}

// checkBookings keeps a job on its own reservation's nodes and off the others'.
func (a *auditor) checkBookings(j *job, placed *events.JobPlaced, at time.Time) {
	own, confined := a.booking(placed.Reservation), j.Reservation != "" && !j.Spec.Spill && !placed.Stage
	if own != nil && (own.id != j.Reservation || placed.Stage || (at.Before(own.start) && !own.opened)) {
		a.fault(Trespass, j.ID, "it may not be in the reservation %s then", own.id)
	}
	for _, task := range placed.Tasks {
		if confined && (own == nil || !slices.Contains(own.nodes, task.Node)) {
			a.fault(Trespass, j.ID, "it is on %s, outside its reservation", task.Site())
		}
		for _, b := range a.bookings {
			begun := b != own && !at.Before(b.start) && at.Before(b.end)
			if begun && slices.Contains(b.nodes, task.Node) && (!b.lendsIdle || !j.Spec.Preemptible || placed.Stage) {
				a.fault(Trespass, j.ID, "it is on %s, which %s has reserved", task.Node, b.id)
			}
		}
	}
}
