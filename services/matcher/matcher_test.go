package matcher_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/service/servicetest"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/services/matcher"
)

func TestJobIsPlacedWhenDevicesFreeUpAndWhenItsBackoffEnds(t *testing.T) {
	w := statetest.New(t, "nodes: [{name: node, cpu: 8, memory: 8GB, gpus: [{name: NVIDIA L4}]}]")
	first, second := w.Submit("resources: {gpu: 1}"), w.Submit("resources: {gpu: 1}")
	p := servicetest.New(t, natstest.Start(t))
	p.Write("others", w.Log...)
	p.Run(matcher.Run)
	p.Await("one job to be placed and one to wait", func(st *state.State) bool {
		return st.IsPlaced(first.ID) && st.Job(second.ID).Waiting.Code != ""
	})

	failed := events.Outcome{State: events.Failed, Reason: events.Reason{Code: events.CodeTaskLost}}
	p.Write("others", first.Fact(&events.AttemptEnded{Attempt: 1, Outcome: failed}), first.Fact(&events.JobFinished{Outcome: failed}))
	p.Await("the second job to be placed", func(st *state.State) bool { return st.IsPlaced(second.ID) })

	notBefore := time.Now().Add(200 * time.Millisecond)
	p.Write("others", second.Fact(&events.AttemptEnded{Attempt: 1, Outcome: failed, Requeued: true, NotBefore: notBefore}))
	p.Await("its second attempt", func(st *state.State) bool { return len(st.Job(second.ID).Attempts) == 2 })
	p.Log.Read(func(st *state.State) {
		if at := st.Job(second.ID).Last().PlacedAt; at.Before(notBefore) {
			t.Errorf("it was placed at %s, before %s", at, notBefore)
		}
	})
}
