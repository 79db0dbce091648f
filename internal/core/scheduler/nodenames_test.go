package scheduler_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func only(names string) string { return "\nnode_names: [" + names + "]" }

func except(names string) string { return "\nexclude_nodes: [" + names + "]" }

// alike has nodes that differ only by name, from n-1 to n-6.
func alike(t *testing.T) world { return newWorld(t, node("n", cards(1, a100), roomy, "count: 6")) }

func TestNamesTellNodesOfOneClassApart(t *testing.T) {
	w := alike(t)
	w.wantNow(gpus("1")+only("n-4"), "n-4:0")
	w.wantNow(gpus("1")+only("n-6, n-5, n-6, gone"), "n-5:0")
	w.wantNow(gpus("1")+except("n-1, n-2, gone"), "n-3:0")
	w.wantNow(gpus("1")+only("n-2, n-3")+except("n-2"), "n-3:0")
	w.wantNow(gang(2, "gpu: 1")+only("n-2, n-4, n-6"), "n-2:0 n-4:0")
	w.wantNow(gang(2, "gpu: 1")+except("n-1, n-3"), "n-2:0 n-4:0")
	w.wantNow(gang(2, "gpu: 1"), "n-1:0 n-2:0")
}

func TestWhyCountsTheNodesThatNamesRuleOut(t *testing.T) {
	w := alike(t)
	tooFew := gang(3, "gpu: 1") + only("n-2, n-4")
	w.wantRefused(tooFew, events.Never, events.CodeNeverFits, "(only on n-2 and n-4), which the fleet cannot provide")
	w.wantRefused(tooFew, events.Never, events.CodeNodeCount, "2 nodes: could hold a task, but the job needs 3")
	w.wantRefused(tooFew, events.Never, events.CodeNodeNames, "4 nodes: not in node_names")
	tooFew = gang(2, "gpu: 1") + except("n-1, n-2, n-3, n-4, n-5")
	w.wantRefused(tooFew, events.Never, events.CodeNeverFits, "(not on n-1, n-2, n-3 and 2 more)")
	w.wantRefused(tooFew, events.Never, events.CodeNodeNames, "5 nodes: in exclude_nodes")
	// One node's refusal by name says nothing about the others of its build.
	if !scheduler.CouldEverFit(w.State, state.Caller{Team: w.Team}, w.Spec(gpus("1")+except("n-1"))) {
		t.Error("a job that excludes the first node never fits")
	}
}

func TestJobStartsOnceItsNamedNodeJoins(t *testing.T) {
	w := alike(t)
	job := w.Submit(gpus("1") + only("n-7"))
	var matcher scheduler.Scheduler
	round := func() {
		facts, _ := matcher.Round(w.State, w.Now)
		w.Apply("matcher", facts...)
	}
	round()
	w.wantWaiting(job, events.CodeNeverFits)
	w.Report(statetest.Agent, statetest.Nodes(t, fleet(node("n", cards(1, a100), roomy, "count: 7")))...)
	round()
	w.wantAt(job, "n-7:0")
}

func TestJobsWaitForTheirOwnNodesAndNotForEachOther(t *testing.T) {
	w := alike(t)
	w.submitMany(6, gpus("1")+limit("1h"))
	w.settle()
	for _, test := range []struct{ keys, want string }{
		{only("n-6"), "n-6"},
		{except("n-1, n-2, n-3, n-6"), "n-4"},
	} {
		job := w.Submit(gpus("1") + test.keys)
		plan := w.why(job)
		if plan.Position != 1 || !slices.Equal(plan.Expected, []string{test.want}) || !plan.Start.Equal(w.Now.Add(time.Hour)) {
			t.Errorf("%s: got %+v, want it first in line for %s in an hour", test.keys, plan, test.want)
		}
	}
}

func TestHoldIsOnANamedNode(t *testing.T) {
	w := alike(t)
	running := w.run(gpus("1")+only("n-5")+limit("1h"), "n-5:0")
	job := w.waits(gang(2, "gpu: 1")+only("n-3, n-5"), events.CodeHeld)
	if !slices.Equal(job.Hold.Nodes, []string{"n-3", "n-5"}) {
		t.Fatalf("the hold is %+v", job.Hold)
	}
	w.wantRefused(gpus("1")+only("n-3"), events.Later, events.CodeHeldForOther, "1 node: free, but held")
	w.finish(running)
	w.wantAt(job, "n-3:0 n-5:0")
}

func TestEvictionIsOnlyWhereTheJobMayRun(t *testing.T) {
	for _, keys := range []string{only("n-3"), except("n-1, n-2, n-4, n-5, n-6")} {
		w := alike(t)
		victims := w.submitMany(6, gpus("1")+preemptible)
		w.settle()
		job := w.waits(gpus("1")+keys, events.CodePreempting)
		w.wantEvicted(victims[2])
		w.leave(victims[2])
		w.wantAt(job, "n-3:0")
	}
}

func TestStageKeepsToTheNamesToo(t *testing.T) {
	w := alike(t)
	const staged = "\nstage: {command: fetch}"
	w.run(gpus("1")+staged+only("n-4"), "n-4")
	w.run(gpus("1")+staged+except("n-1, n-4"), "n-2")
}

func TestNamesNarrowAReservationAndWhereItsJobsSpill(t *testing.T) {
	w := alike(t)
	const id, within, spill = "run", "\nreservation: run", "\nspill: true"
	start, end := w.Now, w.Now.Add(time.Hour)
	for _, data := range []any{
		&events.ReservationRequested{ID: id, Name: id, Start: start, End: end},
		&events.ReservationGranted{
			ID: id, Name: id, Backend: events.HostsBackend, Start: start, End: end, Nodes: []string{"n-1", "n-2"},
		},
		&events.ReservationOpened{ID: id, Name: id},
	} {
		w.Apply("matcher", events.Event{Team: w.Team, Subject: id, Data: data})
	}
	w.wantNow(gpus("1")+within+except("n-1"), "n-2:0")
	w.wantNow(gpus("1")+within+only("n-2, n-5"), "n-2:0")
	w.wantNow(gpus("1")+within+spill+only("n-2, n-5"), "n-2:0")
	w.wantNow(gpus("1")+within+spill+only("n-5"), "n-5:0")
	w.wantNow(gpus("1")+within+spill+except("n-1, n-2, n-3"), "n-4:0")
	w.wantRefused(gpus("1")+within+only("n-5"), events.Never, events.CodeNotReserved, "1 node: not in the reservation")
	w.wantRefused(gpus("1")+only("n-1"), events.Later, events.CodeReserved, "(only on n-1), and what is free is reserved")
}

func TestOfferGoesByItsOwnName(t *testing.T) {
	w := newWorld(t, node("n", cards(1, a100)))
	w.offer("cheap", cards(1, a100), 2, priced(1))
	w.offer("dear", cards(1, a100), 2, priced(2))
	const anywhere = "\nbackends: [hosts, cloud]\nimage: example/train:1"
	w.wantNow(gpus("1")+anywhere+only("dear"), "dear:0")
	w.wantNow(gang(2, "gpu: 1")+anywhere+only("dear"), "dear:0 dear:0")
	w.wantNow(gpus("1")+anywhere+except("n, cheap"), "dear:0")
	w.wantRefused(gang(2, "gpu: 1")+anywhere+only("n"), events.Never, events.CodeNodeNames, "2 offers: not in node_names")
}

func TestQuotaOnAModelThatTheNamesRuleOutMovesNoJobAhead(t *testing.T) {
	for _, keys := range []string{only("t4"), except("a100")} {
		w := newWorld(t, node("a100", cards(1, a100)), node("t4", cards(1, t4)))
		w.setTeam(events.Team{Name: "team-b", Quota: map[string]int{"A100": 1}})
		older := w.as("team-a", "user").Submit(gpus("T4"))
		named := w.as("team-b", "user").Submit(gpus("1") + keys)
		w.settle()
		w.wantAt(older, "t4:0")
		w.wantAt(named, "")
	}
}

func TestCeilingOnTheNamedNodesModelIsTheReason(t *testing.T) {
	w := newWorld(t, node("a100", cards(2, a100)), node("t4", cards(1, t4)))
	w.setTeam(events.Team{Name: w.Team, Ceiling: map[string]int{"A100": 1}})
	w.run(gpus("1")+only("a100"), "a100:0")
	w.waits(gpus("1")+only("a100"), events.CodeCeiling)
}

func BenchmarkPlacingByName(b *testing.B) {
	var nodes []events.Node
	for part := range 10 {
		entry := node(fmt.Sprint("h", part), cards(8, h100), roomy, "count: 1200")
		nodes = append(nodes, statetest.Nodes(b, fleet(entry))...)
	}
	list := func(nodes []events.Node) string {
		var names []string
		for _, n := range nodes {
			names = append(names, n.Name)
		}
		return strings.Join(names, ", ")
	}
	for _, test := range []struct{ name, keys string }{
		{"no names", ""},
		{"only the last 250", only(list(nodes[len(nodes)-250:]))},
		{"only the last 6000", only(list(nodes[6000:]))},
		{"not the first 250", except(list(nodes[:250]))},
	} {
		job := statetest.New(b, "").Spec(needs("gpu: 1, cpu: 4") + test.keys)
		b.Run(test.name, func(b *testing.B) { benchPlacing(b, nodes, slices.Repeat([]*events.JobSpec{job}, 2000)) })
	}
}
