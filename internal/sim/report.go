package sim

import (
	_ "embed"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pkg/events"
)

//go:embed report.css
var reportStyle string

// Span shows seconds in their two largest units.
func Span(seconds float64) string {
	length := time.Duration(seconds * float64(time.Second))
	step := time.Second
	if length >= 24*time.Hour {
		step = time.Hour
	} else if length >= time.Hour {
		step = time.Minute
	}
	return events.Duration(length.Round(step)).String()
}

// Summary is the result's headline figures, as label and value.
func (r *Result) Summary() (rows [][]string) {
	add := func(label, format string, args ...any) {
		rows = append(rows, []string{label, fmt.Sprintf(format, args...)})
	}
	add("policy", "%s", r.Policy)
	add("fleet", "%d nodes, %d GPUs", r.Nodes, r.GPUs)
	add("jobs", "%s", r.describeJobs())
	if r.packing {
		add("allocation", "%.2f%% at the end", r.FinalAllocation)
		if allocation, reached := r.ByDemand[100]; reached {
			add("at 100% demand", "%.2f%% allocated", allocation)
		}
	} else {
		add("time", "%s", Span(r.Seconds))
		add("allocation", "%.2f%% mean from the first arrival to the last, %.2f%% peak",
			r.MeanAllocation, r.PeakAllocation)
	}
	if r.Evictions > 0 {
		add("evictions", "%d, which lost %s GPU-hours", r.Evictions, hoursText(r.EvictedGPUHours))
	} else {
		add("evictions", "none")
	}
	for _, rejection := range r.Rejections {
		add("rejected", "%d (%s); the first: %s", rejection.Jobs, rejection.Code, rejection.Example)
	}
	if r.Reservations != nil {
		hours := r.Reservations.GPUHours
		add("reservations", "%d granted; of their GPU-hours %s were used, %s lent and %s idle",
			r.Reservations.Granted, hoursText(hours.Used), hoursText(hours.Lent), hoursText(hours.Idle))
		for _, refusal := range r.Reservations.Refusals {
			add("refused", "%d (%s); the first: %s", refusal.Jobs, refusal.Code, refusal.Example)
		}
	}
	return rows
}

func (r *Result) describeJobs() string {
	text := fmt.Sprintf("%d: %d started", r.Jobs, r.Started)
	add := func(count int, what string) {
		if count > 0 {
			text += fmt.Sprintf(", %d %s", count, what)
		}
	}
	add(r.Dropped, "dropped")
	add(r.Unplaced, "never started")
	add(r.Rejected, "rejected")
	return text
}

func hoursText(hours float64) string {
	if hours < 10 {
		return fmt.Sprintf("%.1f", hours)
	}
	return fmt.Sprintf("%.0f", hours)
}

// WaitRows is a table of waits, with a header.
func WaitRows(title string, groups []Waits) [][]string {
	rows := [][]string{{title, "JOBS", "MEAN WAIT", "MEDIAN", "P99", "LONGEST", "GPU-HOURS"}}
	for _, w := range groups {
		rows = append(rows, []string{
			w.Name, fmt.Sprint(w.Jobs), Span(w.Mean), Span(w.P50), Span(w.P99), Span(w.Max), hoursText(w.GPUHours),
		})
	}
	return rows
}

// WriteHTML writes a report that needs no other file and no network.
func (r *Result) WriteHTML(to io.Writer, title string) error {
	var page strings.Builder
	fmt.Fprintf(&page, `<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>berth sim: %s</title><style>%s</style></head><body><main><h1>berth sim: %[1]s</h1>`,
		html.EscapeString(title), reportStyle)
	writeTable(&page, r.Summary(), false)
	if r.packing {
		allocated, lost := r.demandPlots()
		allocated.write(&page)
		lost.write(&page)
	} else {
		allocated, queued := r.timePlots()
		allocated.write(&page)
		// Where unplaced jobs are dropped, none waits.
		if r.ByDemand == nil {
			queued.write(&page)
			r.writeWaits(&page)
		}
	}
	page.WriteString("</main></body></html>\n")
	_, err := io.WriteString(to, page.String())
	return err
}

func (r *Result) writeWaits(page *strings.Builder) {
	if r.Started == 0 {
		return
	}
	r.waitPlot().write(page)
	page.WriteString("<h2>Waits by size</h2>")
	writeTable(page, WaitRows("SIZE", append(slices.Clone(r.BySize), r.Waits)), true)
	page.WriteString("<h2>Waits by team</h2>")
	writeTable(page, WaitRows("TEAM", r.ByTeam), true)
}

func writeTable(page *strings.Builder, rows [][]string, hasHeader bool) {
	class := "summary"
	if hasHeader {
		class = "figures"
	}
	fmt.Fprintf(page, `<div class="scroll"><table class="%s">`, class)
	for i, row := range rows {
		page.WriteString("<tr>")
		for j, cell := range row {
			tag := "td"
			if j == 0 || (hasHeader && i == 0) {
				tag = "th"
			}
			fmt.Fprintf(page, "<%s>%s</%[1]s>", tag, html.EscapeString(cell))
		}
		page.WriteString("</tr>\n")
	}
	page.WriteString("</table></div>")
}
