package audit

import (
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// reservation is one that has been requested and is not over.
type reservation struct {
	id         string
	lendsIdle  bool
	opened     bool // by the clock of another service than the matcher
	nodes      []string
	start, end time.Time
}

func (a *auditor) reservation(id string) *reservation {
	i := slices.IndexFunc(a.reservations, func(r *reservation) bool { return r.id == id })
	if i >= 0 {
		return a.reservations[i]
	}
	return nil
}

func (a *auditor) followReservation(fact events.Event) {
	if requested, ok := fact.Data.(*events.ReservationRequested); ok {
		a.reservations = append(a.reservations, &reservation{id: requested.ID, lendsIdle: requested.Spec.LendIdle})
	}
	r := a.reservation(fact.Subject)
	if r == nil {
		return
	}
	over := false
	switch data := fact.Data.(type) {
	case *events.ReservationGranted:
		r.nodes = data.Nodes
		r.start, r.end = data.Start, data.End
	case *events.ReservationReassigned:
		r.nodes = data.Nodes
	case *events.ReservationOpened:
		r.opened = true
	case *events.ReservationExtended:
		r.end = data.End
	case *events.ReservationRefused:
		over = data.Extension == ""
	case *events.ReservationClosed:
		over = data.End.Equal(r.end)
	case *events.ReservationReleased:
		over = true
	}
	if over {
		a.reservations = slices.DeleteFunc(a.reservations, func(other *reservation) bool { return other == r })
		return
	}
	// Any other fact promises nothing new, and its time is by another clock than the matcher's.
	switch fact.Data.(type) {
	case *events.ReservationGranted, *events.ReservationReassigned, *events.ReservationExtended:
		a.checkPromise(r, fact.Time)
	}
}

// checkPromise looks for another reservation that has one of the same nodes at the same time, from now on.
func (a *auditor) checkPromise(r *reservation, now time.Time) {
	for _, other := range a.reservations {
		overlaps := other.start.Before(r.end) && r.start.Before(other.end)
		if other == r || !overlaps || !r.end.After(now) || !other.end.After(now) {
			continue
		}
		i := slices.IndexFunc(r.nodes, func(node string) bool { return slices.Contains(other.nodes, node) })
		if i >= 0 {
			a.fault(PromisedTwice, r.id, "%s is also promised to %s then", r.nodes[i], other.id)
		}
	}
}

// checkReservations keeps a job on its own reservation's nodes and off the others'.
func (a *auditor) checkReservations(j *job, placed *events.JobPlaced, at time.Time) {
	own := a.reservation(placed.Reservation)
	confined := j.Reservation != "" && !j.Spec.Spill && !placed.Stage
	if own != nil && (own.id != j.Reservation || placed.Stage || (at.Before(own.start) && !own.opened)) {
		a.fault(Trespass, j.ID, "it may not be in the reservation %s then", own.id)
	}
	for _, task := range placed.Tasks {
		if confined && (own == nil || !slices.Contains(own.nodes, task.Node)) {
			a.fault(Trespass, j.ID, "it is on %s, outside its reservation", task.Site())
		}
		for _, r := range a.reservations {
			begun := r != own && !at.Before(r.start) && at.Before(r.end)
			if begun && slices.Contains(r.nodes, task.Node) && (!r.lendsIdle || !j.Spec.Preemptible || placed.Stage) {
				a.fault(Trespass, j.ID, "it is on %s, which %s has reserved", task.Node, r.id)
			}
		}
	}
}
