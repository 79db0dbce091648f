package state_test

import (
	"math"
	"testing"
	"time"

	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func TestAdminsDrainOrRemovalOutlastsReportsUntilTheNodeIsResumed(t *testing.T) {
	for _, action := range []any{&events.NodeDrained{Name: "n-1", By: "admin"}, &events.NodeRemoved{Name: "n-1", By: "admin"}} {
		w := statetest.New(t, twoNodes)
		running, waiting, sort := w.Submit(""), w.Submit(""), w.State.DeviceTypes()[0]
		whole := sort.Usable
		place(w, running, taskOn("n-1", "0"))
		w.Apply("intake", fleetFact(action))
		w.Apply("probe", fleetFact(&events.NodeReported{Node: w.State.Node("n-1").Node}))
		place(w, waiting, taskOn("n-1", "1"))
		wantState(t, running, events.Starting)
		wantState(t, waiting, events.Queued)
		if sort.Usable != whole/2 || sort.Free != whole/2 {
			t.Errorf("after %T the totals are %+v", action, sort)
		}
		w.Apply("intake", fleetFact(&events.NodeResumed{Name: "n-1", By: "admin"}))
		place(w, waiting, taskOn("n-1", "1"))
		wantState(t, waiting, events.Starting)
		if sort.Usable != whole || sort.Free != whole/2 || len(w.State.Sites()) != 2 {
			t.Errorf("after %T was undone the totals are %+v", action, sort)
		}
	}
}

func TestResumeDoesNotBringBackANodeThatItsAgentWithdrew(t *testing.T) {
	w := statetest.New(t, twoNodes)
	w.Report(statetest.Agent)
	w.Apply("intake", fleetFact(&events.NodeResumed{Name: "n-1", By: "admin"}))
	if len(w.State.Sites()) > 0 {
		t.Error("the node is back")
	}
}

func TestUpdateMovesAJobToItsNewClassAndKeepsItsHold(t *testing.T) {
	w := statetest.New(t, twoNodes)
	peer, plain, job := w.Submit("priority: 60\ntime: 1h"), w.Submit(""), w.Submit("")
	before := job.JobAccepted
	w.Apply("matcher", job.Fact(&events.JobWaiting{Reason: events.Reason{Code: events.CodeHeld}}), job.Fact(&events.JobHeld{Nodes: []string{"n-1"}}))
	wantJobs(t, "the old run", plain.Class().Jobs, job, plain)
	w.Apply("intake", job.Fact(&events.JobUpdated{Time: events.Duration(time.Hour), Priority: 60}))
	wantJobs(t, "the new run", peer.Class().Jobs, job, peer)
	if plain.Class().CountWaiting(events.CodeHeld) != 0 || peer.Class().CountWaiting(events.CodeHeld) != 1 || before.Spec.Time != 0 {
		t.Error("the reason has not moved with the job, or the old spec was changed")
	}
	w.Apply("matcher", job.Fact(&events.JobHeld{}))
	wantJobs(t, "the run without holds", peer.Class().Jobs, peer, job)
}

func TestEvictionIsVoidForANonPreemptibleJobOrOnceItsCauseHasLeftTheQueue(t *testing.T) {
	w := statetest.New(t, twoNodes)
	fixed, victim, urgent, gone := w.Submit(""), w.Submit("preemptible: true"), w.Submit(""), w.Submit("")
	place(w, fixed, taskOn("n-1", "0"))
	place(w, victim, taskOn("n-1", "1"))
	w.Cancel(gone)
	w.Apply("matcher", fixed.Fact(&events.JobPreempted{Attempt: 1, By: urgent.ID}), victim.Fact(&events.JobPreempted{Attempt: 1, By: gone.ID}))
	wantState(t, fixed, events.Starting)
	wantState(t, victim, events.Starting)
	w.Apply("matcher", victim.Fact(&events.JobPreempted{Attempt: 1, By: urgent.ID}))
	wantState(t, victim, events.Stopping)
}

func TestJobIsAbandonedWhenOneThatItComesAfterIsCancelled(t *testing.T) {
	w := statetest.New(t, twoNodes)
	first := w.Submit("")
	early := w.Submit("after: [" + first.ID + "]")
	w.Cancel(first)
	w.Apply("intake", first.Fact(&events.JobFinished{Outcome: first.AbandonedOutcome()}))
	late := w.Submit("after: [" + first.ID + "]")
	wantJobs(t, "Abandoned", w.State.Abandoned(), early, late)
	if outcome := late.AbandonedOutcome(); outcome.Reason.Code != events.CodeDependencyFailed || w.State.Queued() != 0 {
		t.Errorf("it ends with %+v, and %d jobs are queued", outcome, w.State.Queued())
	}
}

func TestUseHalvesInEachHalfLife(t *testing.T) {
	w := statetest.New(t, twoNodes)
	job, halfLife := w.Submit(""), w.State.Policy.Queue.HalfLife
	place(w, job, taskOn("n-1", "0"))
	w.Advance(time.Duration(halfLife))
	w.Succeed(job)
	for _, want := range []float64{500, 250, 125} {
		if got := w.State.Team(job.Team).Usage.Mean(w.Now, halfLife); math.Abs(got-want) > 0.001 {
			t.Errorf("the mean is %f, want %f", got, want)
		}
		w.Advance(time.Duration(halfLife))
	}
}
