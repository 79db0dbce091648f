package host_test

import (
	"slices"
	"testing"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/host"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func TestAnOrderThatAddsATaskIsNewerThoughTheLogHasNotGrown(t *testing.T) {
	spec := statetest.New(t, "").Spec("")
	var orders []wire.Order
	dispatcher := host.NewDispatcher("log", 1, func(_ string, order wire.Order) { orders = append(orders, order) }, nil)
	for _, job := range []string{"job-1", "job-2"} {
		dispatcher.Sync(7, []backend.Attempt{{
			Gang:  attempts.Gang{Job: job, Attempt: 1, Spec: spec, Tasks: []events.Task{{Pool: "worker", Node: "node"}}},
			Goals: []attempts.Goal{attempts.Prepare}, Agents: []string{"agent"},
		}})
	}
	if len(orders) != 2 || orders[1].Sequence <= orders[0].Sequence {
		t.Errorf("an agent could not tell which is the newer of %+v", orders)
	}
}

func TestAnOrderNamesOnlyWhatHasChangedUnlessItsAgentIsBehind(t *testing.T) {
	spec := statetest.New(t, "").Spec("")
	var last wire.Order
	dispatcher := host.NewDispatcher("log", 1, func(_ string, order wire.Order) { last = order }, nil)
	attempt := func(job string, goals ...attempts.Goal) backend.Attempt {
		return backend.Attempt{
			Gang:  attempts.Gang{Job: job, Attempt: 1, Spec: spec, Tasks: []events.Task{{Pool: "worker", Node: "node"}}},
			Goals: goals, Agents: []string{"agent"},
		}
	}
	dispatcher.Sync(7, []backend.Attempt{attempt("a", attempts.Watch), attempt("b", attempts.Watch), attempt("c", attempts.Watch)})
	first := last
	dispatcher.Sync(9, []backend.Attempt{attempt("a"), attempt("d", attempts.Prepare)})
	if first.Amends != 0 || last.Amends != first.Sequence || len(last.Tasks) != 1 || last.Tasks[0].ID.Job != "d" || !slices.Equal(last.Dropped, []output.TaskID{{Job: "a", Attempt: 1}}) {
		t.Errorf("after %+v came %+v", first, last)
	}
	dispatcher.TakeReport("agent", wire.Report{Node: "node", Behind: true})
	if last.Amends != 0 || len(last.Tasks) != 3 {
		t.Errorf("an agent that is behind got %+v", last)
	}
}

func TestASignalAndAKillAreRepeatedUntilTheAgentHasThem(t *testing.T) {
	var orders int
	dispatcher := host.NewDispatcher("log", 1, func(string, wire.Order) { orders++ }, func(backend.Update) {})
	attempt := backend.Attempt{Goals: []attempts.Goal{attempts.Stop}, Agents: []string{"agent"}}
	attempt.Job, attempt.Spec, attempt.Tasks = "job", statetest.New(t, "").Spec(""), []events.Task{{Node: "node"}}
	expect := func(want int, phase attempts.Phase, signals int) {
		t.Helper()
		orders = 0
		dispatcher.Sync(7, []backend.Attempt{attempt})
		report := wire.TaskReport{ID: output.TaskID{Job: "job"}, Observation: attempts.Observation{Phase: phase}, Signals: signals}
		dispatcher.TakeReport("agent", wire.Report{Node: "node", Tasks: []wire.TaskReport{report}})
		dispatcher.Tick()
		if orders != want {
			t.Errorf("with the report %+v there were %d orders, want %d", report, orders, want)
		}
	}
	expect(1, attempts.Exited, 0)
	attempt.Signals = []string{"USR1"}
	expect(2, attempts.Exited, 0)
	expect(0, attempts.Exited, 1)
	attempt.StopMode = attempts.Kill
	expect(2, attempts.Exited, 1)
	expect(0, attempts.Gone, 1)
}
