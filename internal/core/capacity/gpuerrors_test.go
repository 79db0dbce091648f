package capacity_test

import (
	"testing"

	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func TestAnErrorQuarantinesItsCardOnce(t *testing.T) {
	w := statetest.New(t, "")
	sound := statetest.Nodes(t, "nodes: [{name: n, cpu: 8, memory: 64GB, gpus: [{name: NVIDIA L4, count: 2}]}]")[0]
	broken, unread := sound, sound
	broken.GPUErrors = []events.GPUError{{GPU: "n-gpu1", ID: "ecc-1", Message: "ECC"}}
	unread.GPUs, unread.ProbeError = nil, "the driver does not answer"
	expect := func(when, want string, reports ...events.Node) {
		t.Helper()
		for _, node := range reports {
			w.Report(statetest.Agent, node)
		}
		if gpus := w.State.Node("n").GPUs; gpus[0].Quarantine != "" || gpus[1].Quarantine != want {
			t.Fatalf("%s the quarantines are %q and %q, want only %q", when, gpus[0].Quarantine, gpus[1].Quarantine, want)
		}
	}
	expect("after an error", "ECC", broken)
	facts := len(w.Log)
	expect("after the same report", "ECC", broken)
	if len(w.Log) != facts {
		t.Errorf("the same report wrote %d facts", len(w.Log)-facts)
	}
	expect("after the error has gone", "ECC", unread, sound)
	w.Report(statetest.Agent, broken)
	w.Apply("intake", events.Event{Team: events.FleetTeam, Subject: "n", Data: &events.GPUCleared{Node: "n", GPU: "n-gpu1"}})
	expect("with the old error after a clear", "", broken, unread, broken)
	expect("with the same count after a reset", "ECC", sound, broken)
}
