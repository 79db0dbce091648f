package view_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

func TestAGPUNamesTheJobsThatHoldItAndThatTheCallerMaySee(t *testing.T) {
	w := statetest.New(t, fleet)
	w.Succeed(hold(w, 0, 1000, 0))
	own := hold(w, 1, 500, 0)
	w.Team = "team-b"
	other := hold(w, 1, 500, 0)
	for caller, want := range map[state.Caller][]string{admin: {own.ID, other.ID}, {Team: "team-a"}: {own.ID}, {Team: "team-c"}: {}} {
		gpus := view.Nodes(w.State, caller, events.NodesQuery{}, noLoads, w.Now).Nodes[0].GPUs
		if diff := cmp.Diff([][]string{{}, want}, [][]string{gpus[0].Jobs, gpus[1].Jobs}); diff != "" {
			t.Errorf("the jobs for %+v (-want +got):\n%s", caller, diff)
		}
	}
}

func TestNodesByNameOrOneOfEachKind(t *testing.T) {
	w := statetest.New(t, "nodes: [{name: a, count: 3, cpu: 8, memory: 8GB}, {name: b, count: 2, cpu: 16, memory: 8GB}]")
	for want, q := range map[string]events.NodesQuery{
		"a-2 b-1": {Names: []string{"b-1", "gone", "a-2"}},
		"a-1 b-1": {Distinct: true},
		"b-1 b-2": {After: "a-3"},
	} {
		var got []string
		for _, node := range view.Nodes(w.State, admin, q, noLoads, w.Now).Nodes {
			got = append(got, node.Name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%+v gives %v, want %s", q, got, want)
		}
	}
}

func TestFreeNodesLeaveOutAndCountTheOthers(t *testing.T) {
	w := statetest.New(t, "")
	nodes := statetest.Nodes(t, "nodes: [{name: n, gpus: [{name: H100, count: 2}], cpu: 8, memory: 8GB}, "+
		"{name: o, count: 2, gpus: [{name: H100}], cpu: 8, memory: 8GB}, {name: p, count: 2, cpu: 8, memory: 8GB}]")
	nodes[4].ProbeError = "no driver"
	w.Report(statetest.Agent, nodes...)
	hold(w, 0, 1000, 0)
	hold(w, 1, 500, 0)
	w.SetHealth("o-1", events.Unreachable)

	page := view.Nodes(w.State, admin, events.NodesQuery{Free: true}, noLoads, w.Now)
	all := view.Nodes(w.State, admin, events.NodesQuery{}, noLoads, w.Now).Nodes
	want := events.NodesPage{
		Nodes:   []events.NodeStatus{all[2], all[4]},
		LeftOut: map[events.GPUState]int{events.GPUUsed: 1, events.GPUPartlyUsed: 1, events.GPUUnavailable: 1},
	}
	if diff := cmp.Diff(want, page); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestBriefNodesShareOnlyWhatIsAlike(t *testing.T) {
	w := statetest.New(t, `nodes:
- {name: a, count: 3, gpus: [{name: H100}], cpu: 8, memory: 8GB}
- {name: b, gpus: [{name: H100}], cpu: 8, memory: 9GB}
- {name: c, gpus: [{name: H100}], cpu: 9, memory: 8GB}
- {name: d, gpus: [{name: H100}], cpu: 8, memory: 8GB, labels: {rack: r1}}
- {name: e, gpus: [{name: L4}], cpu: 8, memory: 8GB}
- {name: n, gpus: [{name: H100}], cpu: 8, memory: 8GB}`)
	w.SetHealth("a-2", events.Unreachable)
	hold(w, 0, 1000, 0)

	page := view.Nodes(w.State, admin, events.NodesQuery{Brief: true}, noLoads, w.Now)
	var likes []int
	for i, full := range view.Nodes(w.State, admin, events.NodesQuery{}, noLoads, w.Now).Nodes {
		row := page.Rows[i]
		like := page.Nodes[row.Like]
		likes = append(likes, row.Like)
		want := []any{full.Name, full.MemoryBytes, full.Tasks, full.State, full.CPUMilli, full.Labels, full.GPUs[0].Spelling(), full.GPUs[0].State}
		got := []any{row.Name, row.MemoryBytes, row.Tasks, like.State, like.CPUMilli, like.Labels, like.GPUs[0].Spelling(), like.GPUs[0].State}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
	if diff := cmp.Diff([]int{0, 1, 0, 0, 2, 3, 4, 5}, likes); diff != "" {
		t.Errorf("what each is like (-want +got):\n%s", diff)
	}
}

func TestPagesOfNodesHaveEachOnce(t *testing.T) {
	w := statetest.New(t, "")
	nodes := statetest.Nodes(t, "nodes: [{name: a, count: 510, gpus: [{name: H100}], cpu: 8, memory: 8GB}]")
	for i := range nodes {
		nodes[i].CPUMilli += int64(i)
	}
	w.Report(statetest.Agent, nodes...)
	for _, q := range []events.NodesQuery{{}, {Brief: true}, {Free: true}} {
		listed, pages := 0, 0
		for ; pages == 0 || q.After != ""; pages++ {
			page := view.Nodes(w.State, admin, q, noLoads, w.Now)
			listed += max(len(page.Nodes), len(page.Rows))
			q.After = page.Next
		}
		if listed != len(nodes) || pages < 2 {
			t.Errorf("%+v gives %d nodes on %d pages", q, listed, pages)
		}
	}
}
