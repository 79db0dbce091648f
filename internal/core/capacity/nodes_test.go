package capacity_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func host(name string, gpus ...events.GPU) events.Node {
	return events.Node{Machine: events.Machine{Name: name, Backend: events.HostsBackend, BackendKind: events.HostsBackend, GPUs: gpus, CPUMilli: 8000, DiskBytes: int64(1000 * events.GB)}}
}

func summary(facts []events.Event) string {
	var parts []string
	for _, fact := range facts {
		what := strings.Split(fact.Type(), ".")[2]
		if silent, ok := fact.Data.(*events.NodeSilent); ok {
			what = string(silent.Health)
		}
		parts = append(parts, fact.Subject+" "+what)
	}
	return strings.Join(parts, ", ")
}

func wantReport(t *testing.T, w *statetest.World, agent string, nodes []events.Node, wantFacts, wantComplaint string) {
	t.Helper()
	facts, complaints := capacity.Report(w.State, agent, nodes)
	if got := summary(w.Apply("probe", facts...)); got != wantFacts {
		t.Errorf("the facts are %q, want %q", got, wantFacts)
	}
	if got := strings.Join(complaints, "\n"); !strings.Contains(got, wantComplaint) || (wantComplaint == "" && got != "") {
		t.Errorf("the complaints are %q, want %q", got, wantComplaint)
	}
}

func TestDescribeTellsWhatEachDeviceIs(t *testing.T) {
	for _, c := range []struct {
		gpu            events.GPU
		kind           events.GPUKind
		model, profile string
		gib            int
	}{
		{events.GPU{Name: "NVIDIA H100 80GB HBM3", VRAMMiB: 81559}, events.KindCard, "H100", "", 80},
		{events.GPU{Name: "H100"}, events.KindCard, "H100", "", 0},
		{events.GPU{Name: "NVIDIA A10", VRAMMiB: 23028}, events.KindCard, "A10", "", 24},
		{events.GPU{Name: "NVIDIA A10-12Q", VRAMMiB: 11514}, events.KindVGPU, "A10", "12Q", 12},
		{events.GPU{Name: "NVIDIA A10", VRAMMiB: 11514, Virtual: true}, events.KindVGPU, "A10", "", 12},
		{events.GPU{Name: "NVIDIA A100-SXM4-80GB", Partitioned: true}, events.KindPartitioned, "A100", "", 80},
		{events.GPU{Name: "NVIDIA A100-SXM4-80GB MIG 1g.10gb", VRAMMiB: 9728, Parent: "GPU-0"}, events.KindMIG, "A100", "1g.10gb", 10},
		{events.GPU{Name: "NVIDIA-A100-SXM4-80GB-MIG-INVALID"}, events.KindPartitioned, "A100", "invalid", 0},
		{events.GPU{Name: "Tesla-T4-SHARED"}, events.KindSlot, "T4", "", 16},
		{events.GPU{Name: "NVIDIA T400 4GB", VRAMMiB: 4096}, events.KindCard, "T400", "", 4},
		{events.GPU{Name: "NVIDIA Graphics Device", VRAMMiB: 32768}, events.KindCard, capacity.UnknownModel, "", 32},
		{events.GPU{Fault: "GPU is lost"}, events.KindCard, "", "", 0},
	} {
		got := capacity.Describe(host("n", c.gpu).Machine).GPUs[0]
		if got.Kind != c.kind || got.Model != c.model || got.Profile != c.profile || got.MemoryGiB != c.gib {
			t.Errorf("got %+v, want %+v", got, c)
		}
	}
}

func TestProbingAgainWritesNothing(t *testing.T) {
	workstation := host("a", events.GPU{ID: "display", Name: "NVIDIA T400 4GB", VRAMMiB: 4096})
	for _, id := range []string{"0", "1", "2", "3"} {
		workstation.GPUs = append(workstation.GPUs, events.GPU{ID: id, Name: "NVIDIA A100-SXM4-80GB", VRAMMiB: 81920})
	}
	bare := host("b")
	bare.GPUs, bare.Labels, bare.Supports = []events.GPU{}, map[string]string{}, []string{}
	w := statetest.New(t, "")
	wantReport(t, w, "agent", []events.Node{workstation, bare}, "a reported, b reported", "")
	for range 10 {
		wantReport(t, w, "agent", []events.Node{workstation, bare}, "", "")
	}
	var kinds []events.GPUKind
	for _, gpu := range w.State.Node("a").GPUs {
		kinds = append(kinds, gpu.Kind)
	}
	if want := []events.GPUKind{"display", "card", "card", "card", "card"}; !slices.Equal(kinds, want) || workstation.GPUs[0].Kind != "" {
		t.Errorf("the devices are %q, want %q and the agent's own report untouched", kinds, want)
	}
}

func TestDiskIsReportedOnlyOnceItsDriftAddsUp(t *testing.T) {
	w, node := statetest.New(t, ""), host("n")
	w.Report("agent", node)
	for _, want := range []string{"", "", "n reported", ""} {
		node.DiskBytes -= int64(4 * events.GB)
		wantReport(t, w, "agent", []events.Node{node}, want, "")
	}
}

func TestNodeThatItsAgentLeavesOutIsRemoved(t *testing.T) {
	w := statetest.New(t, "")
	w.Report("agent", host("a"), host("b"))
	w.Report("other", host("c"))
	wantReport(t, w, "agent", []events.Node{host("a")}, "b removed", "")
	wantReport(t, w, "agent", []events.Node{host("a"), host("b")}, "b reported", "")
}

func TestRefusedReportLeavesTheNodeAsItWas(t *testing.T) {
	w, gpu := statetest.New(t, ""), events.GPU{ID: "GPU-0", Name: "Tesla T4"}
	w.Report("agent", host("n", gpu))
	wantReport(t, w, "agent", []events.Node{host("n", gpu, gpu)}, "", "do not each have an ID of their own")
	wantReport(t, w, "agent", []events.Node{host("n", events.GPU{})}, "", "do not each have an ID of their own")
	wantReport(t, w, "agent", []events.Node{host("n", gpu), host("n")}, "", "offered twice")
	wantReport(t, w, "agent", []events.Node{host("n", gpu), host("a b")}, "", `"a b" cannot name a node`)
}

func TestAnotherAgentTakesANameOnlyOnceItsNodeIsSilentAndEmpty(t *testing.T) {
	w, nodes := statetest.New(t, ""), []events.Node{host("n")}
	w.Report("first", nodes...)
	wantReport(t, w, "second", nodes, "", "another agent offers a node called n")
	job := w.Submit("")
	w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Tasks: []events.Task{{Node: "n"}}}))
	w.SetHealth("n", events.Unreachable)
	wantReport(t, w, "second", nodes, "", "another agent offers a node called n")
	w.Succeed(job)
	wantReport(t, w, "second", nodes, "n reported", "")
	wantReport(t, w, "first", nil, "", "")
}

func TestSilentNodeIsUnreachableThenLostAndReadyOnceHeard(t *testing.T) {
	w := statetest.New(t, "")
	w.Report("quiet", host("a"))
	w.Report("heard", host("b"))
	w.Offer(events.Offer{Machine: events.Machine{Name: "offer"}, Limit: 1})
	for _, step := range []struct {
		silence time.Duration
		want    string
	}{{29 * time.Second, ""}, {30 * time.Second, "a unreachable"}, {0, ""}, {9 * time.Minute, ""}, {10 * time.Minute, "a lost"}, {time.Hour, ""}} {
		facts := capacity.Silence(w.State, func(agent string) time.Duration {
			if agent == "heard" {
				return 0
			}
			return step.silence
		})
		if got := summary(w.Apply("probe", facts...)); got != step.want {
			t.Errorf("after %s: got %q, want %q", step.silence, got, step.want)
		}
	}
	wantReport(t, w, "quiet", []events.Node{host("a")}, "a reported", "")
}

func TestImagineHasTheNodesOrSaysWhyNot(t *testing.T) {
	st, err := capacity.StateWith([]events.Node{host("a", events.GPU{ID: "0", Name: "Tesla T4"}), host("b")})
	if err != nil || len(st.Sites()) != 2 || st.Node("a").GPUs[0].Model != "T4" {
		t.Errorf("got %+v, %v", st, err)
	}
	if _, err := capacity.StateWith([]events.Node{host("a"), host("a")}); err == nil {
		t.Error("a repeated node was dropped without a word")
	}
}
