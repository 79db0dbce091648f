// Package matcher is the service that decides who gets which devices.
package matcher

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/core/booking"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Run matches the queue and the reservations against the fleet whenever they change, until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	return env.Lead(ctx, "matcher", func(ctx context.Context, term *service.Term) error {
		members := newPublisher(env.Conn)
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return members.run(ctx) })
		group.Go(func() error { return serve(ctx, env, term, members) })
		return group.Wait()
	})
}

func serve(ctx context.Context, env service.Env, term *service.Term, members *publisher) error {
	feed := env.Log.Watch()
	defer feed.Close()
	env.Ready()
	var desk booking.Granter
	var matcher scheduler.Scheduler
	for {
		var facts []events.Event
		var wake time.Time
		var unpublished map[string][]events.Event
		var sequence uint64
		err := term.Read(func(st *state.State) {
			wake = time.Now().UTC()
			facts = desk.Round(st, wake)
			if len(facts) == 0 {
				facts, wake = matcher.Round(st, wake)
			}
			unpublished, sequence = st.Unpublished(), st.Sequence
		})
		if err != nil {
			return err
		}
		published, err := members.before(facts, unpublished, sequence)
		if err == nil {
			err = term.Commit(ctx, append(facts, published...))
		}
		if err != nil {
			return err
		}
		select {
		case <-feed.Wake():
		case <-members.news:
		case <-service.At(wake):
		case <-ctx.Done():
			return nil
		}
	}
}
