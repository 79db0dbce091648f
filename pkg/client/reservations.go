package client

import (
	"cmp"
	"context"
	"fmt"

	"github.com/berth/berth/pkg/events"
)

// Reserve books nodes, and returns once the grant is on disk. A repeat with the same key, which
// may be empty, gives the same reservation. A refusal has the next start that would work.
func (c *Client) Reserve(
	ctx context.Context,
	spec events.ReservationSpec,
	key string,
) (*events.ReservationGranted, error) {
	return verdictOn[events.ReservationGranted](ctx, c, events.Event{ID: key, Data: &spec})
}

// ExtendReservation moves a reservation's end later. Here and everywhere, a reservation is
// named by its ID, its name, or TEAM/NAME.
func (c *Client) ExtendReservation(
	ctx context.Context,
	extend events.ReservationExtend,
) (*events.ReservationExtended, error) {
	return verdictOn[events.ReservationExtended](ctx, c, events.Event{Data: &extend})
}

// ReleaseReservation gives a reservation up. Its queued jobs fail, and those that run in it run on.
func (c *Client) ReleaseReservation(ctx context.Context, reservation string) (*events.ReservationReleased, error) {
	return verdictOn[events.ReservationReleased](ctx, c,
		events.Event{Data: &events.ReservationRelease{ID: reservation}})
}

// Reservation returns a reservation's status.
func (c *Client) Reservation(ctx context.Context, reservation string) (events.Reservation, error) {
	return query[events.Reservation](ctx, c, events.QueryReservation, events.ReservationQuery{Reservation: reservation},
		false)
}

// PlanReservation says how a reservation would stand after a request. It changes nothing.
func (c *Client) PlanReservation(ctx context.Context, q events.ReservationPlanQuery) (events.Reservation, error) {
	return query[events.Reservation](ctx, c, events.QueryReservationPlan, q, false)
}

// Reservations lists every team's reservations, in the order in which they were requested.
func (c *Client) Reservations(ctx context.Context, q events.ReservationsQuery) ([]events.Reservation, error) {
	reservations := []events.Reservation{}
	for {
		page, err := query[events.ReservationsPage](ctx, c, events.QueryReservations, q, false)
		reservations = append(reservations, page.Reservations...)
		if err != nil || page.Next == 0 {
			return reservations, err
		}
		q.After = page.Next
	}
}

func verdictOn[Verdict any](ctx context.Context, c *Client, request events.Event) (*Verdict, error) {
	verdict, err := c.request(ctx, request, nil)
	if data, ok := verdict.Data.(*Verdict); ok {
		return data, nil
	}
	return nil, cmp.Or(err,
		fmt.Errorf("intake answered with %s, which is no verdict on %s", verdict.Type(), request.Type()))
}
