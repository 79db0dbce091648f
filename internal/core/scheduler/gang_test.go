package scheduler_test

import (
	"fmt"
	"testing"

	"github.com/berth/berth/pkg/events"
)

func TestNothingStartsUntilAllPoolsFit(t *testing.T) {
	const pools = "pools: [{name: chief, resources: {gpu: 2}}, {name: rest, resources: {gpu: 2}}]"
	newWorld(t, node("n", cards(2, h100))).wantRefused(pools, events.Never, events.CodeGang, "not the whole gang")

	w := newWorld(t, node("n", cards(2, h100), roomy, "count: 2"))
	other := w.run(needs("gpu: 1"), "n-1:0")
	job := w.run(pools, "")
	w.wantRefused(pools, events.Later, events.CodeGPUsBusy, "pool chief: 1 node: GPUs busy")
	w.wantRefused(needs("gpu: 2"), events.Later, events.CodeHeldForOther, "held for a job ahead")
	w.Succeed(other)
	w.round()
	w.wantAt(job, "n-1:0,1 n-2:0,1")
}

func TestWorkersEachNeedANodeOfTheirOwn(t *testing.T) {
	w := newWorld(t, node("n", cards(8, h100), roomy, "count: 2"))
	if got := w.wantRefused(gang(3, "gpu: 1"), events.Never, events.CodeNodeCount, "needs 3 at once"); got.Need != 3 || got.Have != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestGangGetsOneModel(t *testing.T) {
	w := newWorld(t, node("a", cards(1, a100)), node("b", cards(1, h100)), node("c", cards(1, t4)+cards(1, h100)))
	w.wantNow(gang(2, "gpu: 1"), "b:0 c:1")
	w.wantRefused(gang(3, "gpu: 1"), events.Never, events.CodeGang, "same GPU model")
	w.wantRefused(gang(2, "gpu: [A100, T4]"), events.Never, events.CodeGang, "same GPU model")
	w.wantNow("pools: [{name: x, resources: {gpu: 1}}, {name: y, resources: {gpu: H100}}]", "b:0 c:1")
	w.wantNow("pools: [{name: x, resources: {gpu: T4}}, {name: y, resources: {gpu: A100}}]", "c:0 a:0")
}

func TestAlternativesOrderOnlyBreaksTies(t *testing.T) {
	w := newWorld(t, node("h100", cards(2, h100)), node("h200", cards(2, h200)))
	w.wantNow(needs("gpu: [H100, H200]"), "h100:0")
	w.wantNow(needs("gpu: [H200, H100]"), "h200:0")
	w.wantNow(needs("gpu: [H200, H100:2]"), "h100:0,1")
	w.run(needs("gpu: [H200, H100]"), "h200:0")
	w.wantNow(needs("gpu: [H100, H200]"), "h200:1")
}

func TestAllTasksOfAPoolGetTheSameAlternative(t *testing.T) {
	w := newWorld(t, node("a", cards(4, h100)), node("b", cards(2, h100)))
	w.wantNow(gang(2, "gpu: [H100:4, H100:2]"), "a:0,1 b:0,1")
}

func TestPoolThatTakesAnythingGivesWayToOneThatNeedsItsNode(t *testing.T) {
	w := newWorld(t, node("a", noGPUs, "cpu: 2, memory: 64GB, disk: 1TB"), node("b", noGPUs, "cpu: 4, memory: 64GB"), node("c", noGPUs, "cpu: 8, memory: 1GB"))
	w.wantNow("pools: [{name: any}, {name: memory, resources: {memory: 64GB}}, {name: disk, resources: {disk: 1TB}}]", "c b a")
}

func TestOnlyWorkersHaveRanksAndReducersKeepOffGPUNodes(t *testing.T) {
	w := newWorld(t, node("gpu", cards(1, h100), roomy, "count: 4"), node("plain", noGPUs))
	job := w.run("pools: [{role: reducer}, {name: chief, resources: {gpu: 1}}, {nodes: 2, resources: {gpu: 1}}]", "plain gpu-1:0 gpu-2:0 gpu-3:0")
	var got string
	for _, task := range job.Last().Tasks {
		got += " " + task.Pool
		if task.Rank != nil {
			got += fmt.Sprint("=", *task.Rank)
		}
	}
	if want := " reducer chief=0 worker=1 worker=2"; got != want {
		t.Errorf("got%s, want%s", got, want)
	}
}

func TestReducersJoinAWorkersNodeOnlyIfThereIsRoom(t *testing.T) {
	w := newWorld(t, node("large", noGPUs, "cpu: 16, memory: 1GB"), node("small", noGPUs, "cpu: 8, memory: 1GB"))
	reducers := func(cpu int) string {
		return fmt.Sprintf("%s\nreducers: {count: 2, command: r, resources: {cpu: %d}}", needs("cpu: 8"), cpu)
	}
	w.wantNow(reducers(0), "small large small")
	w.wantNow(reducers(8), "large large small")
	w.wantRefused(reducers(9), events.Never, events.CodeCPU, "pool reducer: 1 node: too little CPU")
}

func TestGangStaysOnOneBackend(t *testing.T) {
	w := newWorld(t, node("n", noGPUs))
	w.offer("machine", noGPUs, 2)
	w.wantNow("", "n")
	w.wantNow("nodes: 2", "machine machine")
	w.wantRefused("nodes: 3", events.Never, events.CodeGang, "on one backend")
}

func TestEachTaskTakesAWholeMachineOfAnOfferUpToItsLimit(t *testing.T) {
	w := newWorld(t)
	w.offer("machine", cards(2, h100), 3)
	w.wantRefused("nodes: 4", events.Never, events.CodeNodeCount, "there is room for 3")
	first := w.run(gang(2, "gpu: 1"), "machine:0 machine:0")
	w.wantRefused("nodes: 2", events.Later, events.CodeFree, "there is room for 1")
	w.run(needs("gpu: 2"), "machine:0,1")
	w.wantRefused("", events.Later, events.CodeOfferLimit, "machine allows 3 machines at once")
	w.Succeed(first)
	w.wantNow("nodes: 2", "machine machine")
}

func TestMaxPriceIsForTheWholeJob(t *testing.T) {
	w := newWorld(t)
	w.offer("cheap", noGPUs, 2, priced(10))
	w.offer("dear", noGPUs, 9, priced(25))
	if plan := w.plan("{nodes: 3, max_price: 45}"); where(plan.Tasks) != "cheap cheap dear" || plan.Price.String() != "45" {
		t.Errorf("got %s at %s", where(plan.Tasks), plan.Price)
	}
	w.wantRefused("{nodes: 3, max_price: 44.99}", events.Never, events.CodePrice, "cost 45 an hour, and max_price is 44.99")
	w.run("", "cheap")
	w.wantRefused("{nodes: 3, max_price: 45}", events.Later, events.CodePrice, "cost 60 an hour")
}

func TestPaidBackendIsUsedOnlyByNameAndInOrderOfPreference(t *testing.T) {
	w := newWorld(t, node("n", cards(1, t4)))
	w.offer("machine", cards(1, h100), 1, priced(5), func(offer *events.Offer) { offer.Paid = true })
	w.wantRefused(needs("gpu: H100"), events.Never, events.CodeBackend, "on a paid backend (cloud), which a job must name")
	w.wantRefused("backends: [lab]", events.Never, events.CodeBackend, "that the job does not name (cloud, hosts)")
	w.wantNow("backends: [cloud, hosts]", "machine")
	w.wantNow("backends: [vertex]", "machine")
	w.wantNow("backends: [hosts, cloud]", "n")
	w.wantNow("backends: [hosts, cloud]\n"+needs("gpu: H100"), "machine:0")
}

func TestMachineThatCannotHonourAKeyIsRuledOut(t *testing.T) {
	w := newWorld(t, node("n", noGPUs))
	w.change("n", func(node *events.Node) { node.Supports = []string{events.FeatureProcess} })
	w.offer("machine", noGPUs, 1, func(offer *events.Offer) { offer.Supports = []string{events.FeatureImage, events.FeatureSHM} })
	w.wantNow("image: i\ncommand: train\n"+needs("shm: 1GB"), "machine")
	w.wantRefused(needs("shm: 1GB"), events.Never, events.CodeFeature, "cannot run a command without an image")
	got := words(w.plan("{image: i, mounts: [{source: /a, target: /b}]}"))
	if want := "needs 1 node with 1 core, which the fleet cannot provide\n1 offer: cannot honour mounts\n1 node: cannot run images"; got != want {
		t.Errorf("got:\n%s", got)
	}
}
