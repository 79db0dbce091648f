package intake

import (
	"crypto/sha256"
	"slices"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/pkg/events"
)

// rememberFor outlasts a client's patience.
const rememberFor = time.Minute

// recentVerdicts is the verdicts on recent requests with a selector, which the log does not have. A client sends
// its request again while it waits, and a second decision would find nothing left, or select newer jobs.
type recentVerdicts struct {
	newer, older map[[sha256.Size]byte]events.Event
	turnedAt     time.Time
}

func keyOf(request received) [sha256.Size]byte {
	return sha256.Sum256(
		slices.Concat([]byte(request.message.Subject+" "+request.Type+" "+request.ID+" "), request.message.Data))
}

func (a *recentVerdicts) find(request received, now time.Time) (verdict events.Event, found bool) {
	if len(a.newer)+len(a.older) == 0 || request.Type == events.TypeJobSubmit {
		return verdict, false
	}
	key := keyOf(request)
	verdict, found = a.newer[key]
	if !found {
		verdict, found = a.older[key]
	}
	return verdict, found && now.Sub(verdict.Time) < rememberFor
}

func (a *recentVerdicts) note(request received, verdict admission.Verdict, now time.Time) {
	_, bySelector := verdict.Fact.Data.(*events.RequestApplied)
	if !bySelector || len(verdict.Facts) == 0 {
		return
	}
	if now.Sub(a.turnedAt) > rememberFor {
		a.newer, a.older, a.turnedAt = map[[sha256.Size]byte]events.Event{}, a.newer, now
	}
	a.newer[keyOf(request)] = verdict.Fact
}
