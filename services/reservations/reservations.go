// Package reservations is the service that opens and closes reservations, says when one is
// degraded, and mirrors them on the backends that others use too. Its rules are in booking.Monitor;
// read reservations.go first.
package reservations

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/booking"
	"github.com/berth/berth/internal/service"
)

// Run keeps the calendar until ctx ends. The mirrors are by the names of their backends.
func Run(ctx context.Context, env service.Env, mirrors map[string]backend.Mirror) error {
	return env.Lead(ctx, "reservations", func(ctx context.Context, term *service.Term) error {
		group, ctx := errgroup.WithContext(ctx)
		for name, mirror := range mirrors {
			group.Go(func() error { return keepMirror(ctx, env, term, name, mirror) })
		}
		group.Go(func() error { return env.Follow(ctx, term, new(booking.Monitor).Step) })
		return group.Wait()
	})
}
