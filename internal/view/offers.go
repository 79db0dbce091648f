package view

import (
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/core/scheduler/placement"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Offers lists what can be had on request.
func Offers(st *state.State, now time.Time) []events.OfferStatus {
	offers := []events.OfferStatus{}
	for _, site := range st.Sites() {
		if !site.IsOffer {
			continue
		}
		offer := events.OfferStatus{
			Name:        site.Name,
			Backend:     site.Backend,
			GPUs:        len(site.GPUs),
			CPUMilli:    site.CPUMilli,
			MemoryBytes: site.MemoryBytes,
			Paid:        site.Paid,
			Price:       site.Price,
			Estimated:   site.Terms.Estimated,
			Limit:       site.Limit,
			InUse:       site.Use.Tasks,
			Message:     site.Excluded,
		}
		if len(site.GPUs) > 0 {
			offer.GPU = new(site.GPUs[0])
		}
		if site.Terms.Reservation != nil {
			offer.Reservation = site.Terms.Reservation.Name
		}
		if site.Backoff.Until.After(now) {
			offer.Message = "not tried again before " + events.FormatTime(
				site.Backoff.Until) + ", since " + site.Backoff.Cause
		} else if site.InService() {
			offer.Free = placement.FreeMachines(st, site)
		}
		offers = append(offers, offer)
	}
	return offers
}

// CloudReservations lists the reservations that the clouds keep and report.
func CloudReservations(st *state.State, caller state.Caller) (reservations []events.Reservation) {
	for _, site := range st.Sites() {
		r := site.Terms.Reservation
		if r == nil ||
			slices.ContainsFunc(reservations,
				func(known events.Reservation) bool { return known.ID == r.ID && known.Backend == site.Backend }) {
			continue
		}
		status := events.Reservation{
			ID: r.ID, Name: r.Name, State: r.State, Start: r.Start, End: r.End, Backend: site.Backend, External: true,
			Nodes: append([]string{}, r.Nodes...), GPUs: map[string]int{},
		}
		maps.Copy(status.GPUs, r.GPUs)
		for job := range st.EachPlaced() {
			if job.ReservedOn == site.Backend && r.IsCalled(job.Spec.Reservation) && caller.Sees(job.Team) &&
				!job.Last().Stage {
				status.Running++
			}
		}
		reservations = append(reservations, status)
	}
	return reservations
}
