package booking

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Monitor decides when a reservation is open, degraded or over. The zero value is ready.
type Monitor struct{ watch watch }

// Step returns the facts that are due, and when the next will be even if nothing happens. What
// fell due while nobody was there to write it is written now, in its order.
func (k *Monitor) Step(st *state.State, now time.Time) (facts []events.Event, wake time.Time) {
	for _, r := range st.Calendar() {
		if r.Start.After(now) {
			wake = state.Earliest(wake, r.Start)
			break
		}
		if !r.Opened {
			facts = append(facts, r.Fact(&events.ReservationOpened{ID: r.ID, Name: r.Name}))
		}
		if r.End.After(now) {
			wake = state.Earliest(wake, r.End)
		} else {
			facts = append(facts, r.Fact(&events.ReservationClosed{ID: r.ID, Name: r.Name, End: r.End}))
		}
	}
	for r := range k.watch.due(st) {
		p := newPlanner(st, now)
		ailments := p.ailments(r)
		k.watch.checked(st, r, len(ailments) > 0)
		// The matcher is about to make the same repair, and the reservation is judged after that.
		if _, repairable := p.repair(r, ailments); !repairable && r.End.After(now) {
			facts = append(facts, judge(r, ailments)...)
		}
	}
	return facts, wake
}

func judge(r *state.Reservation, ailments []ailment) []events.Event {
	var missing, causes []string
	for _, a := range ailments {
		// Other people's work may well be done by the start.
		if !a.outside || r.Opened {
			missing, causes = append(missing, a.site.Name), append(causes, a.site.Name+" "+a.what)
		}
	}
	message := list(causes) + ", and no like node is free"
	if len(r.Spec.NodeNames) > 0 {
		message = list(causes) + ", and the reservation keeps the nodes that it has named"
	}
	switch was := r.Degraded; {
	case len(missing) == 0 && was != nil:
		return []events.Event{r.Fact(&events.ReservationRestored{ID: r.ID, Name: r.Name})}
	case len(missing) > 0 && (was == nil || was.Message != message || !slices.Equal(was.Missing, missing)):
		return []events.Event{r.Fact(&events.ReservationDegraded{ID: r.ID, Name: r.Name, Missing: missing, Message: message})}
	}
	return nil
}

const defaultMirrorAhead = events.Duration(30 * time.Minute)

// Mirrored returns the reservation that each node of a backend should be marked with, and
// when that next changes by the clock alone.
func Mirrored(st *state.State, backend string, now time.Time) (marks map[*state.Site]*state.Reservation, wake time.Time) {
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
