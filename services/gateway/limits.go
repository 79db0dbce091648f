package gateway

import (
	"context"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/throttle"
	"github.com/berth/berth/pkg/events"
)

// workingPerUser is how many of a user's queries are worked on at once. The rest wait behind
// those, and not in front of other users'.
const workingPerUser = 4

// limits does not wait for the state while the log is being folded, since every call passes here in turn.
func (g *gateway) limits() events.Limits { return *g.knownLimits.Load() }

// followLimits returns once the log can be followed no more.
func (g *gateway) followLimits(ctx context.Context) error {
	return g.Log.Wait(ctx, func(st *state.State) bool {
		g.noteLimits(st)
		return false
	})
}

func (g *gateway) noteLimits(st *state.State) { g.knownLimits.Store(new(st.Policy.Limits)) }

// open admits a call, which is then to be closed.
func (g *gateway) open(caller state.Caller, size int) (*throttle.Call, *events.Refusal) {
	limits, user := g.limits(), caller.Team+"."+caller.User
	if !g.rates.Allow(user, limits.RequestsPerSecond, time.Second, time.Now()) {
		return nil, admission.TooFast(caller, limits)
	}
	if size > int(limits.RequestSize) {
		return nil, admission.TooLarge(caller, limits)
	}
	call := g.calls.Open(user, limits.OpenCalls, workingPerUser)
	if call == nil {
		return nil, caller.Refuse(events.CodeRateLimit,
			"%s is at limits.open_calls, which is %d; send it again once some are answered", caller.User,
			limits.OpenCalls)
	}
	return call, nil
}
