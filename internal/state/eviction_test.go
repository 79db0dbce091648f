package state_test

import (
	"fmt"
	"testing"

	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func TestAnEvictionIsWholeOnceItsFirstFactIsStored(t *testing.T) {
	const nodes, victims = 160, 160 * 8
	w := statetest.New(t, fmt.Sprintf("nodes: [{name: n, count: %d, cpu: 64, memory: 64GB, gpus: [{name: NVIDIA L4, count: 8}]}]", nodes))
	round := func() []events.Event {
		facts, _ := new(scheduler.Scheduler).Round(w.State, w.Now)
		return facts
	}
	for range victims {
		w.Submit("{preemptible: true, resources: {gpu: 1}}")
	}
	for w.State.Queued() > 0 {
		w.Apply("matcher", round()...)
	}
	gang := w.Submit(fmt.Sprintf("{nodes: %d, resources: {gpu: 8}}", nodes))

	// The matcher dies between two writes.
	const stored = 1000
	decision := round()
	if len(decision) <= victims || decision[0].Subject != gang.ID {
		t.Fatalf("the decision has %d facts, of which the first is %s", len(decision), decision[0].Type())
	}
	w.Apply("matcher", decision[:stored]...)
	w.CheckSnapshot()
	for _, job := range w.State.Placed() {
		if job.State != events.Stopping || job.Last().Eviction == nil {
			t.Fatalf("job %s is %s, although the gang holds its node", job.ID, job.State)
		}
	}

	w.Apply("matcher", round()...)
	told := map[string]int{}
	for _, fact := range append(w.Log, round()...) {
		if fact.Type() == events.TypeJobPreempted {
			told[fact.Subject]++
		}
	}
	for _, job := range w.State.Placed() {
		if told[job.ID] != 1 {
			t.Fatalf("job %s has job.preempted %d times", job.ID, told[job.ID])
		}
	}
}
