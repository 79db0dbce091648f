package state_test

import (
	"bytes"
	"regexp"
	"slices"
	"testing"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func FuzzLoad(f *testing.F) {
	w := statetest.New(f, "nodes: [{name: a, cpu: 8, memory: 8GB, gpus: [{name: L4}]}]")
	addSeed := func() []byte {
		var stored bytes.Buffer
		if err := w.State.Snapshot().Write(&stored); err != nil {
			f.Fatal(err)
		}
		f.Add(stored.Bytes())
		return stored.Bytes()
	}
	addSeed()
	// Chance seldom takes a whole key away, and that is what leaves a record inconsistent.
	addWithoutEachKey := func(whole []byte) {
		for _, key := range regexp.MustCompile(`"\w+":`).FindAllIndex(whole, -1) {
			f.Add(slices.Concat(whole[:key[0]+1], []byte("x"), whole[key[0]+1:]))
		}
	}
	job := w.Submit("resources: {gpu: 1}")
	addWithoutEachKey(addSeed())
	w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Tasks: []events.Task{
		{Pool: "worker", Node: "a", GPUs: []events.TaskGPU{{ID: "a-gpu0", Model: "L4", Milli: events.WholeGPU}}},
	}}))
	w.Start(job)
	addWithoutEachKey(addSeed())
	w.Succeed(job)
	addSeed()
	if err := w.State.Archive(0); err != nil {
		f.Fatal(err)
	}
	addWithoutEachKey(addSeed())
	for range 3 {
		w.Apply("intake", w.Submit("").Fact(&events.JobFinished{Outcome: events.Outcome{State: events.Failed}}))
	}
	expired := &events.HistoryExpired{Teams: map[string]events.TeamExpiry{w.Team: {Details: w.State.Sequence}}}
	w.Apply("intake", events.Event{Team: events.FleetTeam, Subject: "jobs", Data: expired})
	addWithoutEachKey(addSeed())
	f.Fuzz(func(t *testing.T, stored []byte) {
		loaded, err := state.Load(bytes.NewReader(stored))
		if err != nil {
			return
		}
		if again, err := statetest.Reload(loaded); err != nil || again.Sequence != loaded.Sequence {
			t.Errorf("what was loaded cannot be stored and loaded again: %v", err)
		}
	})
}
