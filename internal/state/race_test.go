package state_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func fleetFact(data any) events.Event { return events.Event{Team: events.FleetTeam, Data: data} }

func TestPlacementAfterCancellationHasNoEffect(t *testing.T) {
	w := statetest.New(t, twoNodes)
	job := w.Submit("")
	w.Cancel(job)
	place(w, job, taskOn("n-1", "0"))
	wantState(t, job, events.Stopping)
	wantMilli(t, w, "n-1", 0, 0)
	wantJobs(t, "Abandoned", w.State.Abandoned(), job)
	wantJobs(t, "Placed", w.State.Placed())

	w.Apply("intake", job.Fact(&events.JobFinished{Outcome: events.Outcome{State: events.Cancelled}}))
	wantState(t, job, events.Cancelled)
	wantJobs(t, "Abandoned", w.State.Abandoned())
}

func TestPlacementOvertakenByAChangeToOneNodeBooksNothingOnAny(t *testing.T) {
	report := func(change func(*events.Node)) func(*statetest.World, []events.Node) {
		return func(w *statetest.World, nodes []events.Node) {
			change(&nodes[1])
			w.Report(statetest.Agent, nodes...)
		}
	}
	for name, overtake := range map[string]func(*statetest.World, []events.Node){
		"removed":            func(w *statetest.World, nodes []events.Node) { w.Report(statetest.Agent, nodes[0]) },
		"unreachable":        func(w *statetest.World, _ []events.Node) { w.SetHealth("n-2", events.Unreachable) },
		"lost":               func(w *statetest.World, _ []events.Node) { w.SetHealth("n-2", events.Lost) },
		"GPU taken":          func(w *statetest.World, _ []events.Node) { place(w, w.Submit(""), taskOn("n-2", "1")) },
		"GPU gone":           report(func(n *events.Node) { n.GPUs = n.GPUs[:1] }),
		"GPU faulty":         report(func(n *events.Node) { n.GPUs[1].Fault = "fell off the bus" }),
		"GPU used outside":   report(func(n *events.Node) { n.GPUs[1].Busy = true }),
		"GPU cut for slices": report(func(n *events.Node) { n.GPUs[1].Partitioned = true }),
		"less CPU":           report(func(n *events.Node) { n.CPUMilli = 999 }),
		"less memory":        report(func(n *events.Node) { n.MemoryBytes = 1 }),
		"less disk":          report(func(n *events.Node) { n.DiskBytes = 1 }),
	} {
		t.Run(name, func(t *testing.T) {
			w := statetest.New(t, twoNodes)
			job := w.Submit("nodes: 2")
			overtake(w, statetest.Nodes(t, twoNodes))
			place(w, job, taskOn("n-1", "1"), taskOn("n-2", "1"))
			wantState(t, job, events.Queued)
			wantMilli(t, w, "n-1", 0, 0)
			wantJobs(t, "the queue", w.State.Queue(), job)
		})
	}
}

func TestPlacementThatWouldCorruptTheBooksHasNoEffect(t *testing.T) {
	for name, tasks := range map[string][]events.Task{
		"no tasks":                 nil,
		"a device twice in a task": {taskOn("n-1", "0", "0")},
		"a device in two tasks":    {taskOn("n-1", "0"), taskOn("n-1", "0")},
		"an unknown node":          {taskOn("n-9")},
		"an unknown offer":         {{Offer: "n-1"}},
		"a negative share":         {{Node: "n-1", GPUs: []events.TaskGPU{{ID: "n-1-gpu0", Milli: -500}}}},
		"a negative booking":       {{Node: "n-1", Booked: events.Booking{CPUMilli: -1}}},
	} {
		t.Run(name, func(t *testing.T) {
			w := statetest.New(t, twoNodes)
			job := w.Submit("")
			place(w, job, tasks...)
			wantState(t, job, events.Queued)
			wantMilli(t, w, "n-1", 0, 0)
		})
	}
}

func TestOfferHoldsNoMoreThanItsLimit(t *testing.T) {
	w := statetest.New(t, "")
	offer := events.Offer{Machine: events.Machine{Name: "small"}, Limit: 2}
	w.Offer(offer)
	first, second, task := w.Submit(""), w.Submit(""), events.Task{Offer: "small"}
	place(w, first, task)
	place(w, second, task, task)
	wantState(t, second, events.Queued)

	offer.Limit = 0
	w.Offer(offer)
	w.Succeed(first)
	place(w, second, task)
	wantState(t, second, events.Queued)
	if len(w.State.Sites()) != 0 || w.State.SiteOf(task).Use.Tasks != 0 {
		t.Errorf("a withdrawn offer is listed or still has tasks: %+v", w.State.SiteOf(task))
	}
}

func TestRepeatOfAnyFactAboutAJobChangesNothing(t *testing.T) {
	w := statetest.New(t, twoNodes)
	job := w.Submit("")
	failed := events.Outcome{State: events.Failed, ExitCode: new(1)}
	placed := func(attempt int) any {
		return &events.JobPlaced{Attempt: attempt, Tasks: []events.Task{taskOn("n-1", "0"), taskOn("n-2")}}
	}
	once := state.New()
	replay := func(facts ...events.Event) {
		for _, fact := range facts {
			if err := once.Apply(fact); err != nil {
				t.Fatal(err)
			}
		}
	}
	replay(w.Log...)
	earlier := []events.Event{job.Accepted}
	for _, data := range []any{
		&events.JobWaiting{Reason: events.Reason{Code: events.CodeBusy}},
		placed(1), &events.JobStarted{Attempt: 1}, &events.TaskEnded{Attempt: 1, ExitCode: new(1)},
		&events.AttemptStopping{Attempt: 1, Outcome: failed}, &events.AttemptEnded{Attempt: 1, Outcome: failed, Requeued: true},
		placed(2), &events.JobCancelling{By: "user-a"}, &events.AttemptEnded{Attempt: 2, Outcome: failed}, &events.JobFinished{Outcome: failed},
	} {
		fact := w.Apply("any", job.Fact(data))[0]
		replay(fact, fact)
		w.Advance(time.Second)
		w.Apply("any", fact)
		w.Apply("any", earlier...)
		if _, isWaiting := data.(*events.JobWaiting); !isWaiting {
			earlier = append(earlier, fact)
		}
		if diff := cmp.Diff(once.Job(job.ID), job, cmp.AllowUnexported(state.Job{}), cmpopts.IgnoreFields(state.Job{}, "class")); diff != "" || job.LastEventID != fact.ID {
			t.Fatalf("repeats after %s changed the job, or the fact did not (-once +repeated):\n%s", fact.Type(), diff)
		}
		if got, want := w.State.Node("n-1").Use, once.Node("n-1").Use; !reflect.DeepEqual(got, want) {
			t.Fatalf("after %s and repeats, %+v is booked, want %+v", fact.Type(), got, want)
		}
	}
	wantJobs(t, "the accepted jobs", w.State.AllJobs(), job)
}

func TestFinalStateNeverReverts(t *testing.T) {
	w := statetest.New(t, twoNodes)
	job := w.Submit("")
	place(w, job, taskOn("n-1", "0"))
	w.Succeed(job)

	w.Start(job)
	w.Cancel(job)
	w.Requeue(job, events.Reason{}, 0)
	place(w, job, taskOn("n-1", "0"))
	w.Apply("launcher", job.Fact(&events.JobFinished{Outcome: events.Outcome{State: events.Failed}}))
	wantState(t, job, events.Succeeded)
	wantMilli(t, w, "n-1", 0, 0)
	wantJobs(t, "the queue", w.State.Queue())
	wantJobs(t, "Abandoned", w.State.Abandoned())
}

func TestDevicesAreFreeOnlyOnceTheAttemptHasEnded(t *testing.T) {
	w := statetest.New(t, twoNodes)
	job := w.Submit("")
	place(w, job, taskOn("n-1", "0"))
	cancelled := events.Outcome{State: events.Cancelled}
	w.Cancel(job)
	w.Start(job)
	w.Apply("launcher",
		job.Fact(&events.AttemptStopping{Attempt: 1, Outcome: cancelled}),
		job.Fact(&events.TaskEnded{Attempt: 1, ExitCode: new(143)}),
		job.Fact(&events.AttemptEnded{Attempt: 2, Outcome: cancelled}),
		job.Fact(&events.JobFinished{Outcome: cancelled}))
	w.SetHealth("n-1", events.Lost)
	wantState(t, job, events.Stopping)
	wantMilli(t, w, "n-1", 1000, 0)
	wantJobs(t, "Abandoned", w.State.Abandoned())

	w.Apply("launcher", job.Fact(&events.AttemptEnded{Attempt: 1, Outcome: cancelled, Tasks: []events.Task{{}}}))
	wantMilli(t, w, "n-1", 0, 0)
	if code := job.Last().Tasks[0].ExitCode; !cmp.Equal(code, new(143)) {
		t.Errorf("the task's exit code became %v", code)
	}
}

func TestCancellationWinsOverRequeueInEitherOrder(t *testing.T) {
	for _, cancelFirst := range []bool{true, false} {
		w := statetest.New(t, twoNodes)
		job := w.Submit("")
		place(w, job, taskOn("n-1", "0"))
		if cancelFirst {
			w.Cancel(job)
		}
		w.Requeue(job, events.Reason{}, 0)
		w.Cancel(job)
		wantJobs(t, "the queue", w.State.Queue())
		wantJobs(t, "Placed", w.State.Placed())
		wantJobs(t, "Abandoned", w.State.Abandoned(), job)
	}
}

func TestBookingFollowsADeviceThatVanishesAndReturns(t *testing.T) {
	w := statetest.New(t, twoNodes)
	job := w.Submit("")
	place(w, job, taskOn("n-1", "0"))
	node := statetest.Nodes(t, twoNodes)[0]
	first, second := node.GPUs[0], node.GPUs[1]

	node.GPUs = []events.GPU{second}
	w.Report(statetest.Agent, node)
	wantMilli(t, w, "n-1", 0)
	w.Report(statetest.Agent)
	node.GPUs = []events.GPU{second, first}
	w.Report(statetest.Agent, node)
	wantMilli(t, w, "n-1", 0, 1000)
	w.Succeed(job)
	wantMilli(t, w, "n-1", 0, 0)
}

func TestSilenceIsVoidAfterANewerReport(t *testing.T) {
	w := statetest.New(t, twoNodes)
	node := w.State.Node("n-1")
	stale := fleetFact(&events.NodeSilent{Name: "n-1", Health: events.Lost, Revision: node.Revision})
	w.Apply("probe", fleetFact(&events.NodeReported{Node: node.Node}), stale, fleetFact(&events.NodeSilent{Name: "n-9"}))
	if node.Health != events.Ready {
		t.Fatalf("a stale silence made the node %s", node.Health)
	}
	w.SetHealth("n-1", events.Lost)
	w.SetHealth("n-1", events.Unreachable)
	if node.Health != events.Lost {
		t.Errorf("a lost node became %s without a report", node.Health)
	}
}

func TestHigherFormatLevelStopsTheFoldForGood(t *testing.T) {
	w := statetest.New(t, twoNodes)
	w.Apply("intake", fleetFact(&events.FormatRaised{Format: state.Format}))
	before := w.State.Sequence
	for i, data := range []any{&events.FormatRaised{Format: state.Format + 1}, &events.NodeRemoved{Name: "n-1"}} {
		err := w.State.Apply(events.Event{Sequence: before + 1 + uint64(i), Data: data})
		if err == nil || !strings.Contains(err.Error(), "upgrade berth") {
			t.Errorf("%T gives %v", data, err)
		}
	}
	if w.State.Sequence != before || w.State.Node("n-1").Removed {
		t.Errorf("the fold went on to %d", w.State.Sequence)
	}
}
