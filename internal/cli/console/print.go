package console

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/internal/support/printable"
	"github.com/berth/berth/pkg/events"
)

// watchedWriter remembers the first write that failed, so that Main can fail for all who print.
type watchedWriter struct {
	io.Writer
	failed atomic.Pointer[error]
}

func (w *watchedWriter) Write(data []byte) (int, error) {
	written, err := w.Writer.Write(data)
	if err != nil {
		w.failed.CompareAndSwap(nil, &err)
	}
	return written, err
}

// PrintLines leaves a failure to watchedWriter.
func PrintLines(to io.Writer, lines ...string) {
	for _, line := range lines {
		_, _ = fmt.Fprintln(to, printable.Line(line))
	}
}

func (a *App) Printf(format string, args ...any) { PrintLines(a.Out, fmt.Sprintf(format, args...)) }

// Notef reports progress.
func (a *App) Notef(format string, args ...any) {
	PrintLines(a.Err, "berth: "+fmt.Sprintf(format, args...))
}

func (a *App) Warn(warnings []string) {
	for _, warning := range warnings {
		a.Notef("warning: %s", Localized(warning))
	}
}

// Result prints a value as JSON if that was asked for, and otherwise calls forPeople.
func (a *App) Result(value any, forPeople func()) error {
	if !a.JSON {
		forPeople()
		return nil
	}
	return writeJSON(a.Out, value, "", "  ", "\n")
}

// PrintJSONList prints what result would of a list, without holding all of it.
func (a *App) PrintJSONList(each func(visit func(events.Job) error) error) error {
	out := bufio.NewWriter(a.Out) // it keeps the first error for Flush
	before, end := "[\n  ", "[]\n"
	err := each(func(job events.Job) error {
		_, _ = out.WriteString(before)
		err := writeJSON(out, job, "  ", "  ", "")
		before, end = ",\n  ", "\n]\n"
		return err
	})
	if err != nil {
		return err
	}
	_, _ = out.WriteString(end)
	return out.Flush()
}

// WriteJSON prints a value as one line that is safe for a terminal.
func WriteJSON(to io.Writer, value any) error { return writeJSON(to, value, "", "", "\n") }

func writeJSON(to io.Writer, value any, prefix, indent, end string) error {
	data, err := json.Display(value, prefix, indent)
	if err != nil {
		return err
	}
	_, err = printableJSON{to}.Write(append(data, end...))
	return err
}

func (a *App) Table(indent string, rows [][]string) {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = printable.Line(row[i])
		}
		_, _ = fmt.Fprintln(columns, indent+strings.Join(row, "\t")) // a Builder does not fail
	}
	_ = columns.Flush()
	out := bufio.NewWriterSize(a.Out, min(text.Len(), 64<<10))
	for line := range strings.Lines(text.String()) {
		PrintLines(out, strings.TrimRight(line, " \n"))
	}
	_ = out.Flush() // watchedWriter has any failure
}

func OrDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}

func NumberOrDash(value *int) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

// ShortDuration shows a length of time in its two largest units.
func ShortDuration(length time.Duration) string {
	step := time.Second
	if length >= 24*time.Hour {
		step = time.Hour
	} else if length >= time.Hour {
		step = time.Minute
	}
	return events.Duration(max(0, length).Truncate(step)).String()
}

func LocalTime(at time.Time) string {
	if at.IsZero() {
		return "-"
	}
	return events.FormatTime(at.Local())
}

// Localized shows the times in a server's message, which are in UTC, in the user's zone.
func Localized(message string) string {
	if !strings.Contains(message, " UTC") {
		return message
	}
	return regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)? UTC`).
		ReplaceAllStringFunc(message, func(text string) string {
			if at, err := events.When(text).Resolve(time.Time{}, nil); err == nil {
				return LocalTime(at)
			}
			return text
		})
}

// Map lists a name for each thing.
func Map[T any](things []T, name func(T) string) (names []string) {
	for _, thing := range things {
		names = append(names, name(thing))
	}
	return names
}

// Summarize joins a few texts, and counts the rest.
func Summarize(texts []string, most int) string {
	if len(texts) <= most {
		return strings.Join(texts, ",")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(texts[:most], ","), len(texts)-most)
}

func (a *App) Logger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if a.JSON {
		return slog.New(slog.NewJSONHandler(printableJSON{a.Err}, options))
	}
	return slog.New(slog.NewTextHandler(a.Err, options))
}

// Shorten cuts a list with commas after a few items.
func Shorten(list string) string {
	const most = 6
	items := strings.SplitN(list, ",", most+1)
	if len(items) > most {
		items[most] = "..."
	}
	return strings.Join(items, ",")
}
