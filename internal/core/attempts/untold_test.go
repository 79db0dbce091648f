package attempts_test

import (
	"testing"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func TestAVictimGetsItsJobPreemptedAlthoughTheMatcherDiedAfterTheHold(t *testing.T) {
	for told, want := range map[bool]string{false: "job.preempted " + requeues, true: requeues} {
		g := running(t, "preemptible: true")
		holder := g.Submit("")
		g.Apply("matcher", holder.Fact(&events.JobHeld{Nodes: []string{"node-1"}, Victims: []string{g.job.ID}, Evicts: 1}))
		g.expect("stop", "attempt.stopping")
		if told {
			g.Apply("matcher", g.job.Fact(state.Eviction(g.job, holder)))
		}
		g.see(stopped, 0)
		g.expect("", want)
	}
}
