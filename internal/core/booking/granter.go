// Package booking is the core of reservations. Read granter.go first, and then grant.go.
//
// A Granter gives reservations their nodes: it grants, extends and repairs them. The matcher runs it,
// so that reservations and placements cannot race. A Monitor, which the reservations service runs,
// opens and closes them and says when one is degraded.
package booking

import (
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Granter grants, extends and repairs reservations on one state as it grows. The zero value is ready.
type Granter struct{ watch watch }

// Round makes one decision, repairs first, or returns nothing if none is due. Its facts must
// be in the state before the next round, and before any job is placed.
func (g *Granter) Round(st *state.State, now time.Time) []events.Event {
	for r := range g.watch.due(st) {
		p := newPlanner(st, now)
		defects := p.defects(r)
		fact, repaired := p.repair(r, defects)
		if repaired {
			return []events.Event{fact}
		}
		g.watch.checked(st, r, len(defects) > 0)
	}
	if len(st.Undecided()) == 0 {
		return nil
	}
	r := st.Undecided()[0]
	if r.Grant == nil {
		return []events.Event{Grant(st, r, now)}
	}
	return Extend(st, r, r.Extending[0], now)
}
