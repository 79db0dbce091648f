package booking

import (
	"iter"
	"maps"

	"github.com/berth/berth/internal/state"
)

// watch remembers which reservations have been looked at, so that a long calendar costs a round little.
type watch struct {
	settled uint64 // the state's Freed when none was left to look at
	looks   map[*state.Reservation]look
}

type look struct {
	sequence uint64
	ailing   bool
}

// due yields the reservations that have changed, and the ailing ones if a node may have come free.
func (w *watch) due(st *state.State) iter.Seq[*state.Reservation] {
	return func(yield func(*state.Reservation) bool) {
		if w.settled == st.LastFreed {
			return
		}
		for _, r := range st.Calendar() {
			if last := w.looks[r]; (last.sequence < r.Changed || (last.ailing && last.sequence < st.LastFreed)) && !yield(r) {
				return
			}
		}
		w.settled = st.LastFreed
		if len(w.looks) > len(st.Calendar()) {
			maps.DeleteFunc(w.looks, func(r *state.Reservation, _ look) bool { return r.Over() })
		}
	}
}

func (w *watch) checked(st *state.State, r *state.Reservation, ailing bool) {
	if w.looks == nil {
		w.looks = map[*state.Reservation]look{}
	}
	w.looks[r] = look{st.Sequence, ailing || len(r.Clearing) > 0}
}
