package sim_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

const sampleArrays = `{"at": 0, "duration": 10, "spec": {"name": "grid", "array": "0-4:2%2", "resources": {"gpu": 1}}}
{"at": 0, "duration": 5, "spec": {"name": "each", "array": "0,4", "after_each": ["grid"], "node_names": ["node-2"]}}
{"at": 0, "duration": 5, "spec": {"name": "part", "after": ["grid[0-2]"], "warn": "USR1@1s", "time": "1m"}}
{"at": 0, "duration": 5, "spec": {"name": "any", "after_any": ["each"], "exclude_nodes": ["node-2"]}}
{"at": 0, "duration": 5, "spec": {"name": "alarm", "after_failure": ["grid"]}}
{"at": 0, "duration": 5, "spec": {"name": "paused", "paused": true}}
{"at": 1, "duration": 5, "spec": {"name": "sweep", "sweep": {"LR": [1, 2]}, "not_before": "+1m"}}
{"at": 2, "duration": 25, "spec": {"name": "long", "time": "10s", "on_time_limit": "requeue"}}
{"at": 3, "duration": 5, "spec": {"name": "huge", "array": "0-2", "resources": {"gpu": 9}}}
`

// playFile returns the result, the seconds at which the jobs of each name succeeded, and the log as a file.
func playFile(t *testing.T, setup sim.Setup, file string) (result *sim.Result, ends map[string]string, log string) {
	t.Helper()
	trace, err := sim.ReadTrace("jobs", []byte(file), 8)
	if err != nil {
		t.Fatal(err)
	}
	var lines strings.Builder
	ends = map[string]string{}
	setup.Nodes, setup.Fact = statetest.Nodes(t, sampleFleet), func(fact events.Event) error {
		if finished, ok := fact.Data.(*events.JobFinished); ok && finished.State == events.Succeeded {
			ends[finished.Name] = strings.TrimSpace(fmt.Sprint(ends[finished.Name], " ", fact.Time.Unix()))
		}
		return json.NewEncoder(&lines).Encode(fact)
	}
	result, err = sim.Run(t.Context(), setup, trace.Arrivals)
	if err != nil {
		t.Fatal(err)
	}
	return result, ends, lines.String()
}

func expectCounts(t *testing.T, result *sim.Result, want ...int) {
	t.Helper()
	if got := []int{result.Jobs, result.Started, result.Dropped, result.Unplaced, result.Rejected}; !cmp.Equal(want, got) {
		t.Errorf("jobs, started, dropped, unplaced and rejected are %v, want %v", got, want)
	}
}

func TestLinesWithArraysAndConditionsPlayAndReplay(t *testing.T) {
	want := map[string]string{"grid": "10 10 20", "each": "15 25", "part": "15", "any": "30", "sweep": "66 66", "long": "27"}
	result, ends, log := playFile(t, sim.Setup{}, sampleArrays)
	expectCounts(t, result, 15, 10, 0, 2, 3)
	_, replayed, _ := playFile(t, sim.Setup{}, log)
	if diff := cmp.Diff([]any{want, want}, []any{ends, replayed}); diff != "" {
		t.Errorf("as played and as replayed (-want +got):\n%s", diff)
	}
}

func TestMembersAreDroppedAndDrawnOneByOne(t *testing.T) {
	const line = `{"at": 0, "spec": {"array": "0-19", "resources": {"gpu": 1}}}`
	result, _, _ := playFile(t, sim.Setup{DropUnplaced: true}, line)
	expectCounts(t, result, 20, 16, 4, 0, 0)

	array := sim.Arrival{Spec: *statetest.New(t, "").Spec("array: 0-19\npaused: true\nresources: {gpu: 1}")}
	filled := sim.Fill([]sim.Arrival{array}, statetest.Nodes(t, sampleFleet), 50, 1)
	if len(filled) != 8 || filled[0].Size() != 1 || filled[0].Spec.Paused {
		t.Errorf("half the fleet is filled with %+v", filled)
	}
}

func TestMembersThatWereSubmittedPausedWaitUntilTheyWereResumed(t *testing.T) {
	_, _, log := playFile(t, sim.Setup{}, `{"at": 0, "spec": {"name": "grid", "array": "0-2", "paused": true}}`)
	trace, err := sim.ReadTrace("log", []byte(log), 0)
	if err != nil {
		t.Fatal(err)
	}
	array, _, _ := events.SplitMemberID(trace.Arrivals[0].Key)
	resumed, err := json.Marshal(events.Event{
		ID: "resumed", Source: "test", Subject: array, Time: time.Unix(100, 0),
		Data: events.NewArrayChanged(array, events.IndicesFrom(0, 1), &events.JobResumed{}),
	})
	if err != nil {
		t.Fatal(err)
	}
	// None has run, so each is taken to need an hour.
	if _, ends, _ := playFile(t, sim.Setup{}, log+string(resumed)); ends["grid"] != "3700 3700" {
		t.Errorf("they end at %v", ends)
	}
}
