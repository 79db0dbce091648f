package booking

import (
	"iter"
	"maps"

	"github.com/berth/berth/internal/state"
)

// watch remembers which reservations have been checked, so that a long calendar costs a round little.
type watch struct {
	settled uint64 // the state's LastFreed when none was left to check
	checks  map[*state.Reservation]check
}

type check struct {
	sequence  uint64
	defective bool
}

// due yields the reservations that have changed, and the defective ones if a node may have come free.
func (w *watch) due(st *state.State) iter.Seq[*state.Reservation] {
	return func(yield func(*state.Reservation) bool) {
		if w.settled == st.LastFreed {
			return
		}
		for _, r := range st.Calendar() {
			last := w.checks[r]
			isDue := last.sequence < r.Changed || (last.defective && last.sequence < st.LastFreed)
			if isDue && !yield(r) {
				return
			}
		}
		w.settled = st.LastFreed
		if len(w.checks) > len(st.Calendar()) {
			maps.DeleteFunc(w.checks, func(r *state.Reservation, _ check) bool { return r.Over() })
		}
	}
}

func (w *watch) checked(st *state.State, r *state.Reservation, defective bool) {
	if w.checks == nil {
		w.checks = map[*state.Reservation]check{}
	}
	w.checks[r] = check{st.Sequence, defective || len(r.Clearing) > 0}
}
