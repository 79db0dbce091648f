// Package booking is the core of reservations. A Desk gives them nodes, and is run by the matcher
// so that bookings and placements cannot race. A Keeper opens and closes them.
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
func (d *Granter) Round(st *state.State, now time.Time) []events.Event {
	for r := range d.watch.due(st) {
		p := newPlanner(st, now)
		ailments := p.ailments(r)
		if fact, repaired := p.repair(r, ailments); repaired {
			return []events.Event{fact}
		}
		d.watch.checked(st, r, len(ailments) > 0)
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
