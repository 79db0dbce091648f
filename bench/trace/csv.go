package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/spec"
	"github.com/berth/berth/pkg/events"
)

// row is a line of a CSV file, read by column name. It keeps the first error.
type row struct {
	header, fields []string
	err            error
}

func (r *row) text(column string) string {
	if i := slices.Index(r.header, column); i >= 0 {
		return r.fields[i]
	}
	if r.err == nil {
		r.err = fmt.Errorf("there is no column %s", column)
	}
	return ""
}

func (r *row) number(column string) int {
	text := r.text(column)
	number, err := strconv.Atoi(text)
	if r.err == nil && (err != nil || number < 0) {
		r.err = fmt.Errorf("%s is %q, not a count", column, text)
	}
	return number
}

func readRows(path string, visit func(*row)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	reader := csv.NewReader(file)
	var r row
	for r.header, err = reader.Read(); err == nil; {
		if r.fields, err = reader.Read(); err == nil {
			visit(&r)
		}
		if r.err != nil {
			line, _ := reader.FieldPos(0)
			return fmt.Errorf("%s:%d: %w", path, line, r.err)
		}
	}
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func readNodes(path string) (fleet spec.Fleet, err error) {
	err = readRows(path, func(r *row) {
		node := spec.FleetNode{Name: r.text("sn"), CPU: events.Cores(r.number("cpu_milli")), Memory: events.Size(r.number("memory_mib")) * events.MB}
		if count := r.number("gpu"); count > 0 {
			node.GPUs = []spec.FleetGPU{{Name: r.text("model"), Count: &count}}
		}
		fleet.Nodes = append(fleet.Nodes, node)
	})
	return fleet, err
}

// readPods returns the first pods that ask for whole GPUs or none.
func readPods(path string, most int, sleep time.Duration) (jobs []events.JobSpec, err error) {
	command := events.Command{Args: []string{"true"}}
	if sleep > 0 {
		command.Args = []string{"sleep", strconv.FormatFloat(sleep.Seconds(), 'f', -1, 64)}
	}
	err = readRows(path, func(r *row) {
		count := r.number("num_gpu")
		if len(jobs) == most || (count > 0 && r.number("gpu_milli") != events.WholeGPU) {
			return
		}
		resources := events.Resources{CPU: new(events.Cores(r.number("cpu_milli"))), Memory: events.Size(r.number("memory_mib")) * events.MB}
		for model := range strings.SplitSeq(r.text("gpu_spec"), "|") {
			if choice := (events.GPUChoice{Model: model, Count: count}); count > 0 && !slices.Contains(resources.GPU, choice) {
				resources.GPU = append(resources.GPU, choice)
			}
		}
		jobs = append(jobs, events.JobSpec{Name: r.text("name"), Command: command, Resources: resources})
	})
	if err == nil && len(jobs) == 0 {
		err = fmt.Errorf("%s has no pod that asks for whole GPUs or none", path)
	}
	return jobs, err
}
