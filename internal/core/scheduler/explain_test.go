package scheduler_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/pkg/events"
)

func (w world) wantWords(specYAML string, verdict events.Verdict, want string) {
	w.t.Helper()
	plan := w.plan(specYAML)
	if diff := cmp.Diff(want, "\n"+words(plan)); diff != "" || plan.Verdict != verdict {
		w.t.Errorf("the verdict is %s, want %s (-want +got):\n%s", plan.Verdict, verdict, diff)
	}
}

func TestBusyGangIsToldWhatIsFreeAndWhatWouldStart(t *testing.T) {
	w := newWorld(t, node("h100", cards(8, h100), roomy, "count: 4"), node("a100", cards(8, a100), roomy, "count: 12"))
	w.run(needs("gpu: H100:2"), "h100-1:0,1")
	w.wantWords(gang(4, "gpu: H100:8"), events.Later, `
needs 4 nodes with 8 H100 each; the fleet is busy, and nodes would be held for it as they come free
3 nodes: free, and would be held for this job
1 node: GPUs busy; needs 8, and the nearest, h100-1, has 6 free; this job would wait for jobs there that have no time limit (team team-a)
12 nodes: other model (A100-80GB)
it would start now with --gpu A100-80GB:8
it would start now with --nodes 3`)
}

func TestMoreGPUsThanAnyNodeHasNeverFitsAndShowsTheNearestMiss(t *testing.T) {
	w := newWorld(t, node("few", cards(4, h100)), node("many", cards(8, h100), roomy, "count: 3"), node("plain", noGPUs))
	w.wantWords(needs("gpu: 16"), events.Never, `
needs 1 node with 16 GPUs, which the fleet cannot provide
4 nodes: too few GPUs; needs 16 on one node, and the nearest, many-1, has 8 H100
1 node: no GPUs
it would start now with --nodes 2 --gpu 8`)
	w.wantWords(needs("gpu: 21"), events.Never, `
needs 1 node with 21 GPUs, which the fleet cannot provide
4 nodes: too few GPUs; needs 21 on one node, and the nearest, many-1, has 8 H100
1 node: no GPUs
it would start now with --nodes 3 --gpu 7`)
}

func TestJobThatNeverFitsIsNotToldAboutBusyNodes(t *testing.T) {
	w := newWorld(t, node("n", cards(1, t4)))
	w.run(needs("gpu: 1"), "n:0")
	w.wantWords(needs("gpu: 1, disk: 1000.01GB"), events.Never, `
needs 1 node with 1 GPU and 1000GB of disk, which the fleet cannot provide
1 node: too little disk; needs 1000GB, and the nearest, n, has slightly less`)
}

func TestSummaryNamesEverythingThatIsAskedFor(t *testing.T) {
	newWorld(t).wantWords(`
node_labels: {rack: r1}
pools:
  - {nodes: 2, resources: {gpu: [H100:8, 4], min_vram: 80GB, min_cuda: 12.4, cpu: 1.5, memory: 1TB, disk: 1.5TB}}
  - {role: evaluator, resources: {gpu: [T4:0.5, shared], min_vram: 4GB}}
`, events.Never, `
needs 2 nodes, each with 8 H100 or 4 GPUs, 80GB of VRAM per GPU, CUDA 12.4, 1.5 cores, 1TB of memory, 1536GB of disk and the label rack=r1 (worker)`+
		` plus 1 node with 0.5 of one T4 or a share of one GPU, 4GB of VRAM and the label rack=r1 (evaluator), which the fleet cannot provide
no node has joined; start one with berth agent`)
}

func TestMisspeltModelGetsASuggestion(t *testing.T) {
	newWorld(t, node("a", cards(1, h100)), node("b", cards(1, t4))).wantWords(needs("gpu: H10O"), events.Never, `
needs 1 node with 1 H10O, which the fleet cannot provide
2 nodes: other model (H100-80GB, T4); H10O is not a model that berth knows, so did you mean H100?
it would start now with --gpu H100-80GB:1
it would start now with --gpu T4:1`)
}
