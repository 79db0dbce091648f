package attempts

import (
	"slices"
	"testing"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func TestFactsAboutSeveralJobsMakeThoseDue(t *testing.T) {
	w := statetest.New(t, "nodes: [{name: node, cpu: 8, memory: 8GB}]")
	job := w.Submit("")
	tasks := []events.Task{{Pool: "worker", Node: "node"}}
	w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Backend: events.HostsBackend, Tasks: tasks}))
	tracker := NewTracker(events.HostsBackend, 0)
	tracker.due(w.State, nil, nil, w.Now)
	for _, id := range []string{"array-1", "array-2", "array-30", "other-1", "array"} {
		member := *job
		member.JobAccepted = &events.JobAccepted{ID: id, Spec: job.Spec}
		tracker.track(w.State, &member, w.Now)
	}
	var indices events.Indices
	natstest.Must(t, indices.UnmarshalText([]byte("0-1,30")))
	news := []events.Event{
		{Data: &events.ArrayChanged{ID: "array", Indices: indices}},
		{Data: &events.JobHeld{Victims: []string{"earlier", "victim"}, Evicts: 1}},
	}
	got, want := tracker.due(w.State, news, nil, w.Now), []string{"array-1", "array-30", "victim"}
	if !slices.Equal(got, want) {
		t.Errorf("due are %q, want %q", got, want)
	}
}
