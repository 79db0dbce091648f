package attempts_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/pkg/events"
)

func (g *gang) evict() {
	g.Apply("matcher", g.job.Fact(&events.JobPreempted{
		Attempt: len(g.job.Attempts), By: g.Submit("priority: 50").ID, Reason: events.Reason{Code: events.CodePreempted, Message: "it made room"},
	}))
	g.step()
}

func (g *gang) expectState(want events.State) {
	g.t.Helper()
	if g.job.State != want {
		g.t.Fatalf("the job is %s, want %s", g.job.State, want)
	}
}

func TestEvictionsCostNoRetriesAndNoBackoff(t *testing.T) {
	g := running(t, "{nodes: 2, preemptible: true, retries: 1}")
	for range 12 {
		g.evict()
		g.see(stopped, 0)
		g.step()
		g.expectState(events.Stopping)
		g.see(stopped, 1)
		if ended := g.step().Facts[0].Data.(*events.AttemptEnded); ended.NotBefore.After(g.Now) {
			t.Errorf("the job must wait until %s", ended.NotBefore)
		}
		g.expectOutcome("failed - preempted: it made room")
		g.place()
		g.startAll()
	}
	g.see(g.exit(1), 0, 1)
	g.step()
	g.expectState(events.Queued)
	g.Advance(time.Hour)
	g.place()
	g.startAll()
	g.see(g.exit(1), 0, 1)
	g.step()
	g.expectState(events.Failed)
}

func TestAnEvictedJobIsNotRequeuedAgainstItsOwnersWill(t *testing.T) {
	pinned := running(t, "{preemptible: true, requeue: false, retries: 3}")
	pinned.evict()
	pinned.see(stopped, 0)
	pinned.step()
	pinned.expectState(events.Failed)

	cancelled := running(t, "preemptible: true")
	cancelled.evict()
	cancelled.Cancel(cancelled.job)
	cancelled.see(stopped, 0)
	cancelled.step()
	cancelled.Apply("intake", admission.FinishAbandoned(cancelled.State)...)
	cancelled.expectState(events.Cancelled)
}

func TestAJobThatHadFinishedBeforeItsEvictionSucceeds(t *testing.T) {
	g := running(t, "preemptible: true")
	g.see(g.exit(0), 0)
	g.evict()
	g.expectState(events.Succeeded)
}
