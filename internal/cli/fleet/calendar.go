package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func (a *app) printReservation(r events.Reservation) {
	rows := [][]string{
		{"reservation", r.Name},
		{"id", r.ID},
		{"team", r.Team},
		{"state", strings.TrimSuffix(string(r.State)+": "+r.Message, ": ")},
	}
	add := func(label, value string) { rows = append(rows, []string{label, value}) }
	add("start", withDistance(r.Start))
	add("end", withDistance(r.End))
	if len(r.Nodes) > 0 {
		add("nodes", fmt.Sprintf("%s (%s, on %s)", console.Summarize(r.Nodes, 16), reservedGPUs(r), r.Backend))
	}
	if r.LendIdle {
		add("when idle", "lent to preemptible jobs")
	}
	if h := r.GPUHours; h != nil {
		add("jobs", fmt.Sprintf("%d running, %d queued", r.Running, r.Queued))
		hours := fmt.Sprintf("%.2f used, %.2f lent, %.2f idle", h.Used, h.Lent, h.Idle)
		if h.Unavailable > 0 {
			hours += fmt.Sprintf(", %.2f unavailable", h.Unavailable)
		}
		add("GPU-hours", fmt.Sprintf("%s, %.2f to come", hours, h.Remaining))
	}
	a.Table("", slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

func withDistance(at time.Time) string {
	if at.IsZero() {
		return ""
	} else if left := time.Until(at); left > 0 {
		return fmt.Sprintf("%s (in %s)", console.LocalTime(at), console.ShortDuration(left.Round(time.Second)))
	}
	return fmt.Sprintf("%s (%s ago)", console.LocalTime(at), console.ShortDuration(time.Since(at)))
}

func reservedGPUs(r events.Reservation) string {
	var models []string
	for _, model := range slices.Sorted(maps.Keys(r.GPUs)) {
		models = append(models, fmt.Sprintf("%d %s", r.GPUs[model], model))
	}
	if len(models) == 0 {
		return "no GPUs"
	}
	return strings.Join(models, ", ")
}

func (a *app) printReservations(reservations []events.Reservation, all bool) {
	if len(reservations) == 0 && all {
		a.Notef("there are no reservations; berth reserve create makes one")
		return
	} else if len(reservations) == 0 {
		a.Notef("no reservation is open or lies ahead; --all adds those that are over")
		return
	}
	slices.SortStableFunc(reservations, func(a, b events.Reservation) int { return a.Start.Compare(b.Start) })
	rows := [][]string{{"NAME", "TEAM", "STATE", "START", "END", "GPUS", "NODES"}}
	for _, r := range reservations {
		rows = append(rows, []string{
			r.Name,
			cmp.Or(r.Team, "on "+r.Backend),
			string(r.State),
			console.LocalTime(r.Start),
			console.LocalTime(r.End),
			reservedGPUs(r),
			strconv.Itoa(len(r.Nodes)) + ": " + console.Summarize(r.Nodes, 3),
		})
	}
	a.Table("", rows)
	a.Printf("")
	a.Table("", drawCalendar(reservations, time.Now()))
}

// The calendar is so many cells wide, with a label over every so many.
const (
	calendarCells = 60
	cellsPerLabel = 12
)

// calendarAxis is the times at which the cells begin, and last the end of the final one.
type calendarAxis struct {
	edges  []time.Time
	cell   time.Duration
	layout string
}

// newAxis takes the finest scale that reaches from one time to another. Its cells follow the
// wall clock, so that labels stay on whole hours and days across a change of clocks.
func newAxis(from, to time.Time) (axis calendarAxis) {
	const day = 24 * time.Hour
	for _, scale := range []calendarAxis{
		{cell: 5 * time.Second, layout: "15:04"},
		{cell: 25 * time.Second, layout: "15:04"},
		{cell: 75 * time.Second, layout: "15:04"},
		{cell: 5 * time.Minute, layout: "Mon 15:04"},
		{cell: 15 * time.Minute, layout: "Mon 15:04"},
		{cell: 30 * time.Minute, layout: "Mon 15:04"},
		{cell: time.Hour, layout: "Mon 15:04"},
		{cell: 2 * time.Hour, layout: "Mon 2 Jan"},
		{cell: 4 * time.Hour, layout: "Mon 2 Jan"},
		{cell: 8 * time.Hour, layout: "Mon 2 Jan"},
		{cell: 14 * time.Hour, layout: "Mon 2 Jan"},
		{cell: day, layout: "2 Jan"},
		{cell: 3 * day, layout: "2 Jan"},
		{cell: 10 * day, layout: "2 Jan 2006"},
		{cell: 90 * day, layout: "Jan 2006"},
	} {
		axis = scale
		hour, minute, second := from.Clock()
		step := int(axis.cell.Seconds())
		first := hour*3600 + minute*60 + second
		first -= first % (step * cellsPerLabel)
		for i := range calendarCells + 1 {
			axis.edges = append(axis.edges,
				time.Date(from.Year(), from.Month(), from.Day(), 0, 0, first+i*step, 0, from.Location()))
		}
		if !axis.edges[calendarCells].Before(to) {
			break
		}
	}
	return axis
}

// drawCalendar gives each reservation a bar, under a row of labels in the zone of now.
func drawCalendar(reservations []events.Reservation, now time.Time) [][]string {
	from, to := now, now
	for _, r := range reservations {
		if r.External && r.Start.Before(now) {
			r.Start = now // it may have begun years ago
		}
		from = state.Earliest(from, r.Start)
		to = state.Latest(to, r.End)
	}
	axis := newAxis(from.In(now.Location()), to)
	var labels strings.Builder
	for i := 0; i < calendarCells; i += cellsPerLabel {
		fmt.Fprintf(&labels, "%-*s", cellsPerLabel, "|"+axis.edges[i].Format(axis.layout))
	}
	rows := [][]string{{"", labels.String()}}
	bar := func(mark func(start, end time.Time) string) string {
		var cells strings.Builder
		for i := range calendarCells {
			cells.WriteString(mark(axis.edges[i], axis.edges[i+1]))
		}
		return cells.String()
	}
	for _, r := range reservations {
		rows = append(rows, []string{r.Name, bar(func(start, end time.Time) string {
			switch {
			case !r.Start.Before(end) || (!r.End.After(start) && !r.End.IsZero()):
				return "·"
			case r.State == events.ReservationIsOpen || r.State == events.ReservationIsUpcoming:
				return "█"
			}
			return "░"
		})})
	}
	return append(rows, []string{"", bar(func(start, end time.Time) string {
		if !now.Before(start) && now.Before(end) {
			return "^ now; one cell is " + events.Duration(axis.cell).String()
		}
		return " "
	})})
}
