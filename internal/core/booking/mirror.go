package booking

import (
	"cmp"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const defaultMirrorAhead = events.Duration(30 * time.Minute)

// Mirrored returns the reservation that each node of a backend should be marked with, and
// when that next changes by the clock alone.
func Mirrored(
	st *state.State, backend string, now time.Time,
) (marks map[*state.Site]*state.Reservation, wake time.Time) {
	marks = map[*state.Site]*state.Reservation{}
	ahead := time.Duration(cmp.Or(st.Policy.Reservations.MirrorAhead, defaultMirrorAhead))
	for _, r := range st.Calendar() {
		if from := r.Start.Add(-ahead); from.After(now) {
			return marks, from
		}
		for _, site := range r.Nodes {
			if r.Backend == backend && marks[site] == nil {
				marks[site] = r
			}
		}
	}
	return marks, time.Time{}
}
