package reservations

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/booking"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
)

// A mirror is renewed so often, in case someone has changed it, and sooner after a failure.
const (
	renewEvery = 30 * time.Second
	retryAfter = 3 * time.Second
)

// keepMirror runs beside the calendar, so that a backend which does not answer opens no reservation late.
func keepMirror(ctx context.Context, env service.Env, term *service.Term, name string, mirror backend.Mirror) error {
	feed := env.Log.Watch()
	defer feed.Close()
	var shown []backend.ReservedNode
	var renewAt time.Time
	var lastFailure string
	for {
		var wanted []backend.ReservedNode
		var changesAt time.Time
		if err := term.Read(func(st *state.State) { wanted, changesAt = reservedOn(st, name) }); err != nil {
			return err
		}
		if !slices.Equal(wanted, shown) || !time.Now().Before(renewAt) {
			err := mirror.Reflect(ctx, wanted)
			shown = wanted
			renewAt = time.Now().Add(renewEvery)
			if err == nil {
				lastFailure = ""
			} else {
				renewAt = time.Now().Add(retryAfter)
			}
			if err != nil && err.Error() != lastFailure && ctx.Err() == nil { // a repeat is not logged
				lastFailure = err.Error()
				env.Logger.Warn("reservations could not be mirrored, so others may use their nodes",
					"backend", name, "cause", err)
			}
		}
		select {
		case <-feed.Wake():
		case <-service.At(state.Earliest(renewAt, changesAt)):
		case <-ctx.Done():
			return nil
		}
	}
}

func reservedOn(st *state.State, name string) (nodes []backend.ReservedNode, changesAt time.Time) {
	marks, changesAt := booking.Mirrored(st, name, time.Now())
	for site, r := range marks {
		nodes = append(nodes, backend.ReservedNode{Node: site.Name, Name: r.Name})
	}
	slices.SortFunc(nodes, func(a, b backend.ReservedNode) int { return strings.Compare(a.Node, b.Node) })
	return nodes, changesAt
}
