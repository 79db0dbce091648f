// Package matcher is the service that decides who gets which devices.
package matcher

import (
	"context"
	"time"

	"github.com/berth/berth/internal/decide/match"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Run matches the queue against the fleet whenever either changes, until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	return env.Lead(ctx, "matcher", func(ctx context.Context, term *service.Term) error {
		feed := env.Log.Feed()
		defer feed.Close()
		var matcher match.Matcher
		env.Ready()
		for {
			var wake time.Time
			err := term.Decide(ctx, func(st *state.State) (facts []events.Event) {
				feed.Take()
				facts, wake = matcher.Round(st, time.Now().UTC())
				return facts
			})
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
	})
}
