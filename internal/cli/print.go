package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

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

// printLines leaves a failure to watchedWriter.
func printLines(to io.Writer, lines ...string) {
	for _, line := range lines {
		_, _ = fmt.Fprintln(to, printable(line))
	}
}

func (a *app) printf(format string, args ...any) { printLines(a.Out, fmt.Sprintf(format, args...)) }

// notef reports progress.
func (a *app) notef(format string, args ...any) {
	printLines(a.Err, "berth: "+fmt.Sprintf(format, args...))
}

func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		a.notef("warning: %s", localized(warning))
	}
}

// result prints a value as JSON if that was asked for, and otherwise calls forPeople.
func (a *app) result(value any, forPeople func()) error {
	if !a.json {
		forPeople()
		return nil
	}
	encoder := newEncoder(a.Out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printJSONList prints what result would of a list, without holding all of it.
func (a *app) printJSONList(each func(visit func(events.Job) error) error) error {
	out, item := bufio.NewWriter(a.Out), &bytes.Buffer{} // out keeps the first error for Flush
	encoder := newEncoder(item)
	encoder.SetIndent("  ", "  ")
	before, end := "[\n  ", "[]\n"
	err := each(func(job events.Job) error {
		item.Reset()
		if err := encoder.Encode(job); err != nil {
			return err
		}
		_, _ = out.WriteString(before)
		_, err := out.Write(bytes.TrimSuffix(item.Bytes(), []byte("\n")))
		before, end = ",\n  ", "\n]\n"
		return err
	})
	if err != nil {
		return err
	}
	_, _ = out.WriteString(end)
	return out.Flush()
}

func newEncoder(to io.Writer) *json.Encoder {
	encoder := json.NewEncoder(printableJSON{to})
	encoder.SetEscapeHTML(false)
	return encoder
}

func (a *app) table(indent string, rows [][]string) {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = printable(row[i])
		}
		_, _ = fmt.Fprintln(columns, indent+strings.Join(row, "\t")) // a Builder does not fail
	}
	_ = columns.Flush()
	for line := range strings.Lines(text.String()) {
		printLines(a.Out, strings.TrimRight(line, " \n"))
	}
}

func dash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}

func number(value *int) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

// span shows a length of time in its two largest units.
func span(length time.Duration) string {
	step := time.Second
	if length >= 24*time.Hour {
		step = time.Hour
	} else if length >= time.Hour {
		step = time.Minute
	}
	return events.Duration(max(0, length).Truncate(step)).String()
}

func local(at time.Time) string {
	if at.IsZero() {
		return "-"
	}
	return events.FormatTime(at.Local())
}

// localized shows the times in a server's message, which are in UTC, in the user's zone.
func localized(message string) string {
	if !strings.Contains(message, " UTC") {
		return message
	}
	return regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)? UTC`).ReplaceAllStringFunc(message, func(text string) string {
		if at, err := events.When(text).Resolve(time.Time{}, nil); err == nil {
			return local(at)
		}
		return text
	})
}

// each lists a name for each thing.
func each[T any](things []T, name func(T) string) (names []string) {
	for _, thing := range things {
		names = append(names, name(thing))
	}
	return names
}

// summarize joins a few texts, and counts the rest.
func summarize(texts []string, most int) string {
	if len(texts) <= most {
		return strings.Join(texts, ",")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(texts[:most], ","), len(texts)-most)
}

// explanation is a summary, the nodes counted by reason, and the remedies.
func explanation(reasons []events.Reason, remedies []string) []string {
	var lines []string
	for i, reason := range reasons {
		if i == 0 {
			lines = append(lines, localized(reason.Message))
		} else {
			lines = append(lines, "    "+localized(reason.Message))
		}
	}
	for _, remedy := range remedies {
		lines = append(lines, "  "+localized(remedy))
	}
	return lines
}

func (a *app) printTasks(tasks []events.Task, withExit bool) {
	rows := [][]string{{"POOL", "RANK", "NODE", "ADDRESS", "GPUS"}}
	if withExit {
		rows[0] = append(rows[0], "EXIT")
	}
	for _, task := range tasks {
		node := task.Site()
		if task.Simulated {
			node += " (simulated)"
		}
		row := []string{task.Pool, number(task.Rank), node, dash(task.Address), describeGPUs(task.GPUs)}
		if withExit {
			row = append(row, number(task.ExitCode))
		}
		rows = append(rows, row)
	}
	a.table("  ", rows)
}

func describeGPUs(gpus []events.TaskGPU) string {
	if len(gpus) == 0 {
		return "-"
	}
	amount := events.GPUChoice{Count: len(gpus)}
	if gpus[0].Milli < events.WholeGPU {
		amount = events.GPUChoice{Milli: gpus[0].Milli}
	}
	ids := each(gpus, func(gpu events.TaskGPU) string { return gpu.ID })
	return fmt.Sprintf("%s %s (%s)", amount, gpus[0].Model, summarize(ids, 2))
}
