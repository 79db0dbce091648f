package capacity_test

import (
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// clusterNode has four like GPUs, of which the last so many are busy.
func clusterNode(name string, busy int) events.Node {
	node := host(name)
	node.Backend, node.BackendKind, node.WholeGPUs = "lab", "kubernetes", true
	for i, id := range []string{"a", "b", "c", "d"} {
		node.GPUs = append(node.GPUs, events.GPU{ID: id, Index: i, Name: "L4", Busy: i >= 4-busy})
	}
	return node
}

func amend(w *statetest.World, change capacity.Change) string {
	facts, complaints := capacity.Amend(w.State, "lab", change)
	return summary(w.Apply("probe", facts...)) + strings.Join(complaints, "")
}

func book(w *statetest.World, node, gpu string) *state.Job {
	job := w.Submit("{image: i, resources: {gpu: 1}}")
	task := events.Task{Pool: "worker", Role: events.Worker, Rank: new(0), Node: node, GPUs: []events.TaskGPU{{ID: gpu, Model: "L4", Milli: events.WholeGPU}}}
	w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Backend: "lab", Tasks: []events.Task{task}}))
	return job
}

func want(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestAChangeLeavesOtherNodesAlone(t *testing.T) {
	w := statetest.New(t, "")
	want(t, "all", amend(w, capacity.Change{Whole: true, Nodes: []events.Node{clusterNode("x", 0), clusterNode("y", 0)}}), "x reported, y reported")
	want(t, "one", amend(w, capacity.Change{Nodes: []events.Node{clusterNode("y", 1)}}), "y reported")
	want(t, "gone", amend(w, capacity.Change{Gone: []string{"x", "never-seen"}}), "x removed")
	want(t, "gone again", amend(w, capacity.Change{Gone: []string{"x"}}), "")
}

func TestANameThatAHostHasIsComplainedOf(t *testing.T) {
	w := statetest.New(t, "")
	w.Report("agent", host("x"))
	if got := amend(w, capacity.Change{Nodes: []events.Node{clusterNode("x", 0)}}); !strings.HasPrefix(got, "the backends hosts and lab both have a node called x") {
		t.Errorf("got %q", got)
	}
	want(t, "its removal", amend(w, capacity.Change{Gone: []string{"x"}}), "")
}

func TestBusyMarksKeepOffBookedDevices(t *testing.T) {
	w := statetest.New(t, "")
	busy := func() (ids string) {
		for _, gpu := range w.State.Node("x").GPUs {
			if gpu.Busy {
				ids += gpu.ID
			}
		}
		return ids
	}
	report := func(count int) string {
		return amend(w, capacity.Change{Nodes: []events.Node{clusterNode("x", count)}})
	}
	report(0)
	first := book(w, "x", "d")
	book(w, "x", "b")
	report(1)
	want(t, "one foreign GPU", busy(), "c")
	want(t, "the same again", report(1), "")
	report(3)
	want(t, "more than is left", busy(), "acd")
	want(t, "with nowhere to go", summary(capacity.Realign(w.State, "lab")), "")
	report(2)
	want(t, "fewer again", busy(), "ac")
	w.Start(first)
	w.Succeed(first)
	want(t, "after a booking has ended", report(2), "")

	// A report that was drawn up before a placement lands after it.
	raced := w.State.Node("x").Node
	raced.GPUs = capacity.Describe(clusterNode("x", 0).Machine).GPUs
	raced.GPUs[1].Busy = true
	w.Apply("probe", events.Event{Team: events.FleetTeam, Subject: "x", Data: &events.NodeReported{Node: raced}})
	w.Apply("probe", capacity.Realign(w.State, "lab")...)
	want(t, "after a race", busy(), "d")
}

func TestASilentClusterLosesNothing(t *testing.T) {
	w := statetest.New(t, "")
	offers := []events.Offer{{Machine: clusterNode("lab/pool", 0).Machine, Limit: 3}}
	amend(w, capacity.Change{Nodes: []events.Node{clusterNode("x", 0)}})
	want(t, "the offer", summary(w.Apply("probe", capacity.Offers(w.State, "lab", offers)...)), "lab/pool reported")
	want(t, "the same offer", summary(capacity.Offers(w.State, "lab", offers)), "")

	want(t, "a day's silence", summary(w.Apply("probe", capacity.Silence(w.State, func(string) time.Duration { return 24 * time.Hour })...)), "x unreachable")
	w.Apply("probe", capacity.SuspendOffers(w.State, "lab")...)
	offer := w.State.SiteOf(events.Task{Offer: "lab/pool"})
	if offer.Removed || offer.InService() || len(capacity.SuspendOffers(w.State, "lab")) > 0 {
		t.Errorf("the offer is %+v", offer)
	}
	w.Apply("probe", capacity.Offers(w.State, "lab", offers)...)
	if !offer.InService() {
		t.Error("the offer has not come back")
	}
	w.Apply("probe", capacity.Offers(w.State, "lab", nil)...)
	if !offer.Removed {
		t.Error("the offer has not been withdrawn")
	}
}

func TestABackendThatLeftTheSettingsIsRetired(t *testing.T) {
	w := statetest.New(t, "")
	w.Report("agent", host("kept"))
	amend(w, capacity.Change{Nodes: []events.Node{clusterNode("idle", 0), clusterNode("used", 0)}})
	w.Offer(events.Offer{Machine: clusterNode("lab/pool", 0).Machine, Limit: 3})
	book(w, "used", "a")
	retire := func(backends ...string) string {
		return summary(w.Apply("probe", capacity.Retire(w.State, backends)...))
	}
	want(t, "while it is there", retire("hosts", "lab"), "")
	want(t, "once it has left", retire("hosts"), "idle removed, lab/pool reported, used unreachable")
	want(t, "again", retire("hosts"), "")
}
