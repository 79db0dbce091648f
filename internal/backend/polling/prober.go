package polling

import (
	"context"
	"log/slog"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/pkg/events"
)

// Prober polls a cloud for its offers. While that fails it sends no heartbeats, so the offers are suspended
// and not withdrawn.
type Prober struct {
	Name   string
	Poll   time.Duration
	Offers func(context.Context) ([]events.Offer, error)
	Logger *slog.Logger
}

// firstPollTimeout is how long a cloud that does not answer may keep a stack from being ready.
const firstPollTimeout = 5 * time.Second

type pollResult struct {
	offers []events.Offer
	err    error
}

// Probe implements backend.Prober.
func (p Prober) Probe(ctx context.Context, registry backend.Registry, ready func()) error {
	defer time.AfterFunc(firstPollTimeout, ready).Stop()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	results := make(chan pollResult)
	go func() {
		for more := true; more; more = backend.Sleep(ctx, p.Poll, nil) {
			offers, err := p.Offers(ctx)
			select {
			case results <- pollResult{offers, err}:
			case <-ctx.Done():
			}
		}
	}()
	var outage backend.Outage
	var goodUntil time.Time
	for beat := time.Second; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(beat):
			// The time between polls may be longer than a source is allowed to be silent.
			if time.Now().Before(goodUntil) {
				_, beat = registry.Heard(p.Name, "")
			}
		case result := <-results:
			noteOutage(ctx, &outage, p.Logger, "the backend's capacity cannot be read", result.err)
			if result.err == nil {
				change := capacity.Change{Whole: true, Offers: result.offers}
				if _, err := registry.Amend(ctx, p.Name, "", change); err != nil {
					return err
				}
				goodUntil = time.Now().Add(2 * p.Poll)
			}
			ready()
		}
	}
}

// noteOutage logs the start and the end of an outage, but not the errors that come from shutting down.
func noteOutage(ctx context.Context, outage *backend.Outage, logger *slog.Logger, message string, err error) {
	if ctx.Err() == nil && outage.Note(logger, message, err) {
		logger.Info("the backend answers again")
	}
}
