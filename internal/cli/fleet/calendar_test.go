package fleet

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/pkg/events"
)

func TestTheCalendarIsDrawnToScaleInTheUsersZone(t *testing.T) {
	now := time.Date(2027, 1, 4, 9, 0, 0, 0, time.FixedZone("CET", 3600))
	booked := func(name string, state events.ReservationState, from, to time.Duration) events.Reservation {
		return events.Reservation{Name: name, State: state, Start: now.Add(from * time.Hour).UTC(), End: now.Add(to * time.Hour).UTC()}
	}
	var got strings.Builder
	for _, row := range drawCalendar([]events.Reservation{booked("a", events.ReservationIsOpen, -1, 15), booked("b", events.ReservationIsDegraded, 39, 87)}, now) {
		fmt.Fprintf(&got, "\n%1s %s", row[0], strings.TrimRight(row[1], " "))
	}
	const want = `
  |Mon 4 Jan  |Tue 5 Jan  |Wed 6 Jan  |Thu 7 Jan  |Fri 8 Jan
a ····████████················································
b ························░░░░░░░░░░░░░░░░░░░░░░░░············
      ^ now; one cell is 2h`
	if got.String() != want {
		t.Errorf("got%s\nwant%s", &got, want)
	}
}
