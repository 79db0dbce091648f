package sim

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// Jobs whose file names no owner have these.
const (
	defaultTeam = "default"
	defaultUser = "user"
)

// epoch is second 0 of a file that counts in seconds.
var epoch = time.Unix(0, 0).UTC()

// Trace is what a file of jobs holds. A log of events also has the fleet, teams and settings of its day.
type Trace struct {
	Arrivals []Arrival
	Nodes    []events.Node
	Teams    []events.Team
	Settings events.Policy
}

func problem(name string, line int, format string, args ...any) error {
	return document.Problems{{
		Position: document.Position{Origin: name, Line: line},
		Message:  fmt.Sprintf(format, args...),
	}}
}

// ReadTrace tells a file's format by its first line: JSON lines, the output of berth events, or
// the CSV of a published trace. gpusPerNode splits jobs whose trace gives only a total. An
// error is document.Problems.
func ReadTrace(name string, data []byte, gpusPerNode int) (trace Trace, err error) {
	data, err = document.Text(name, data)
	if err != nil {
		return trace, err
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(data), []byte("\n"))
	var keys struct{ SpecVersion string }
	switch {
	case bytes.HasPrefix(first, []byte("[")):
		err = problem(name, 1, "this is a JSON array; write one job on each line, as jq -c '.[]' does")
	case bytes.HasPrefix(first, []byte("#")), bytes.HasPrefix(first, []byte("//")),
		bytes.HasPrefix(first, []byte("```")):
		err = problem(name, 1, "neither JSON lines nor CSV has comments or code fences; remove this line")
	case len(first) > 0 && first[0] != '{':
		trace.Arrivals, err = readJobsCSV(name, data, gpusPerNode)
	case json.Unmarshal(first, &keys) == nil && keys.SpecVersion != "":
		trace, err = readEvents(name, data)
	default:
		trace.Arrivals, err = readLines(name, data)
	}
	if err == nil && len(trace.Arrivals) == 0 {
		err = problem(name, 1,
			`there are no jobs here; write each line like {"at": 0, "duration": 60, "spec": {"resources": {"gpu": 1}}}`)
	}
	return trace, err
}

// eachLine skips blank lines.
func eachLine(data []byte, visit func(number int, line []byte) error) error {
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if len(bytes.TrimSpace(line)) > 0 {
			if err := visit(number, line); err != nil {
				return err
			}
		}
	}
	return nil
}

func readLines(name string, data []byte) (arrivals []Arrival, err error) {
	err = eachLine(data, func(number int, line []byte) error {
		read, err := readJobLine(document.Position{Origin: name, Line: number}, line)
		if err != nil {
			return err
		}
		arrival := Arrival{
			At:            epoch.Add(time.Duration(*read.At)),
			Team:          cmp.Or(read.Team, defaultTeam),
			User:          cmp.Or(read.User, defaultUser),
			Duration:      Forever,
			StageDuration: time.Duration(read.StageDuration),
			Reservation:   read.Reservation,
		}
		if read.Spec != nil {
			arrival.Spec = *read.Spec
		}
		if read.Duration != nil {
			arrival.Duration = time.Duration(*read.Duration)
		}
		arrivals = append(arrivals, arrival)
		return nil
	})
	return arrivals, err
}

// ReadFleet reads a fleet file, or the node list of the Alibaba trace. An error is document.Problems.
func ReadFleet(name string, data []byte) ([]events.Node, error) {
	text, err := document.Text(name, data)
	if err != nil {
		return nil, err
	}
	header, _, _ := bytes.Cut(bytes.TrimSpace(text), []byte("\n"))
	if bytes.Contains(bytes.ToLower(header), []byte("cpu_milli")) {
		return readNodesCSV(name, text)
	}
	nodes, err := config.ReadFleet(name, data)
	if err != nil && strings.HasSuffix(strings.ToLower(name), ".csv") {
		err = problem(name, 1, "the first line of a CSV of nodes must be the header sn,cpu_milli,memory_mib,gpu,model")
	}
	return nodes, err
}
