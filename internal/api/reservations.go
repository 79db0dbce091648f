package api

import (
	"context"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

func (s *Server) reservations(
	_ context.Context,
	caller state.Caller,
	q events.ReservationsQuery,
) (page events.ReservationsPage, _ error) {
	s.Log.Query(func(st *state.State) { page = view.Reservations(st, caller, q, time.Now()) })
	return page, nil
}

func (s *Server) reservation(
	_ context.Context,
	caller state.Caller,
	q events.ReservationQuery,
) (events.Reservation, error) {
	status, err := s.showReservation(caller, func(st *state.State, _ time.Time) (*state.Reservation, *events.Refusal) {
		return st.FindReservation(caller, q.Reservation)
	})
	s.Log.Query(func(st *state.State) {
		for _, external := range view.CloudReservations(st, caller) {
			if err != nil && (q.Reservation == external.ID || q.Reservation == external.Name) {
				status, err = external, nil
			}
		}
	})
	return status, err
}

func (s *Server) planReservation(
	_ context.Context,
	caller state.Caller,
	q events.ReservationPlanQuery,
) (events.Reservation, error) {
	return s.showReservation(caller, func(st *state.State, now time.Time) (*state.Reservation, *events.Refusal) {
		return admission.PlanReservation(st, caller, q, now)
	})
}

func (s *Server) showReservation(
	caller state.Caller,
	find func(*state.State, time.Time) (*state.Reservation, *events.Refusal),
) (status events.Reservation, err error) {
	s.Log.Query(func(st *state.State) {
		now := time.Now().UTC()
		if found, refusal := find(st, now); refusal != nil {
			err = refusal
		} else {
			status = view.Reservation(caller, found, now)
		}
	})
	return status, err
}
