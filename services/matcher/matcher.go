// Package matcher is the service that decides who gets which devices. Its rules are in the packages
// scheduler and booking; serve in matcher.go is the loop around them.
package matcher

import (
	"context"
	"time"

	"github.com/berth/berth/internal/core/booking"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Run matches the queue and the reservations against the fleet whenever they change, until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	return env.Lead(ctx, "matcher", func(ctx context.Context, term *service.Term) error {
		return serve(ctx, env, term)
	})
}

func serve(ctx context.Context, env service.Env, term *service.Term) error {
	feed := env.Log.Watch()
	defer feed.Close()
	env.Ready()
	var granter booking.Granter
	var jobs scheduler.Scheduler
	for {
		var facts []events.Event
		var wake time.Time
		err := term.Read(func(st *state.State) {
			// A decision on a reservation must be in the state before any job is placed.
			now := time.Now().UTC()
			facts, wake = granter.Round(st, now), now
			if len(facts) == 0 {
				facts, wake = jobs.Round(st, now)
			}
		})
		if err == nil {
			err = term.Commit(ctx, facts)
		}
		if err != nil {
			return err
		}
		select {
		case <-feed.Wake():
		case <-service.At(wake):
		case <-ctx.Done():
			return nil
		}
	}
}
