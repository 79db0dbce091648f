package booking

import (
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// window runs from its start up to, but not including, its end.
type window struct{ start, end time.Time }

func (w window) overlaps(other window) bool {
	return w.start.Before(other.end) && other.start.Before(w.end)
}

func (w window) length() time.Duration { return w.end.Sub(w.start) }

func (w window) from(start time.Time) window { return window{start, start.Add(w.length())} }

func (w window) String() string {
	return "from " + events.FormatTime(w.start) + " to " + events.FormatTime(w.end)
}

func windowOf(r *state.Reservation) window { return window{r.Start, r.End} }
