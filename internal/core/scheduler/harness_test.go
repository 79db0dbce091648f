package scheduler_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/vertex"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/core/scheduler/explain"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// Cards as their drivers report them, for a fleet file.
const (
	h100   = "name: NVIDIA H100 80GB HBM3, vram: 81559MiB"
	h200   = "name: NVIDIA H200, vram: 143771MiB"
	a100   = "name: NVIDIA A100-SXM4-80GB, vram: 81920MiB"
	a100s  = "name: NVIDIA A100-SXM4-40GB, vram: 40960MiB"
	a10    = "name: NVIDIA A10, vram: 23028MiB"
	t4     = "name: Tesla T4, vram: 15360MiB"
	roomy  = "cpu: 64, memory: 512GB, disk: 1000GB"
	noGPUs = ""
)

func cards(count int, card string) string { return fmt.Sprintf("{%s, count: %d},", card, count) }

// node is one entry of a fleet file. The keys, if given, replace a roomy host.
func node(name, gpus string, keys ...string) string {
	return fmt.Sprintf("  - {name: %s, gpus: [%s], %s}\n", name, gpus, cmp.Or(strings.Join(keys, ", "), roomy))
}

func fleet(nodes ...string) string { return "nodes:\n" + strings.Join(nodes, "") }

// world adds the matcher to a statetest.World.
type world struct {
	*statetest.World
	t testing.TB
}

func newWorld(t testing.TB, nodes ...string) world {
	t.Helper()
	if len(nodes) == 0 {
		return world{statetest.New(t, ""), t}
	}
	return world{statetest.New(t, fleet(nodes...)), t}
}

// change reports a node again, as its agent would after something has happened to it.
func (w world) change(name string, change func(*events.Node)) {
	w.t.Helper()
	var nodes []events.Node
	for _, site := range w.State.Sites() {
		if reported := site.Node; !site.IsOffer {
			if reported.Name == name {
				reported.GPUs = slices.Clone(reported.GPUs)
				change(&reported)
			}
			nodes = append(nodes, reported)
		}
	}
	w.Report(statetest.Agent, nodes...)
}

// offer makes a machine that can be had on request from the backend cloud, at no cost.
func (w world) offer(name, gpus string, limit int, changes ...func(*events.Offer)) {
	w.t.Helper()
	offer := events.Offer{Machine: statetest.Nodes(w.t, fleet(node(name, gpus)))[0].Machine, Limit: limit}
	offer.Backend, offer.BackendKind = "cloud", vertex.Kind.Name
	w.State.Rules = backend.Kinds{vertex.Kind}.Rules()
	for _, change := range changes {
		change(&offer)
	}
	w.Offer(offer)
}

func priced(perHour int) func(*events.Offer) {
	return func(offer *events.Offer) { offer.Price = events.Price(perHour * 1_000_000) }
}

// round runs one round, and checks that the fold takes every placement.
func (w world) round() []events.Event {
	w.t.Helper()
	facts, _ := new(scheduler.Scheduler).Round(w.State, w.Now)
	facts = w.Apply("matcher", facts...)
	for _, fact := range facts {
		if placed, ok := fact.Data.(*events.JobPlaced); ok && len(w.State.Job(fact.Subject).Attempts) != placed.Attempt {
			w.t.Fatalf("the fold ignored the placement %+v", placed)
		}
	}
	return facts
}

// where gives tasks as NODE:GPU,GPU NODE:GPU, with a share of a card as GPU/MILLI.
func where(tasks []events.Task) string {
	var parts []string
	for _, task := range tasks {
		site := cmp.Or(task.Node, task.Offer)
		var gpus []string
		for _, gpu := range task.GPUs {
			gpus = append(gpus, strings.TrimPrefix(gpu.ID, site+"-gpu")+strings.TrimSuffix(fmt.Sprintf("/%d", gpu.Milli), "/1000"))
		}
		parts = append(parts, strings.TrimSuffix(site+":"+strings.Join(gpus, ","), ":"))
	}
	return strings.Join(parts, " ")
}

// wantAt checks where a job is. A job that is queued is nowhere.
func (w world) wantAt(job *state.Job, want string) {
	w.t.Helper()
	got := ""
	if job.State != events.Queued {
		got = where(job.Last().Tasks)
	}
	if got != want {
		w.t.Fatalf("%s is at %q, want %q; its plan is %+v", job.ID, got, want, explain.Why(w.State, job, w.Now).Reasons)
	}
}

// run submits a job, and checks where the next round puts it.
func (w world) run(specYAML, want string) *state.Job {
	w.t.Helper()
	job := w.Submit(specYAML)
	w.round()
	w.wantAt(job, want)
	return job
}

func (w world) plan(specYAML string) events.Plan {
	w.t.Helper()
	return explain.Why(w.State, scheduler.Imagined(w.State, state.Caller{Team: w.Team, User: w.User}, *w.Spec(specYAML)), w.Now)
}

// wantNow checks where a job would go, and books nothing.
func (w world) wantNow(specYAML, want string) {
	w.t.Helper()
	if plan := w.plan(specYAML); plan.Verdict != events.Now || where(plan.Tasks) != want {
		w.t.Errorf("%s: got %s at %q, want now at %q; the reasons are %+v", specYAML, plan.Verdict, where(plan.Tasks), want, plan.Reasons)
	}
}

// wantRefused checks a verdict, and that the reason with a code has a text. It returns that reason.
func (w world) wantRefused(specYAML string, verdict events.Verdict, code events.Code, text string) events.Reason {
	w.t.Helper()
	plan := w.plan(specYAML)
	w.t.Logf("%s\n%s", specYAML, words(plan))
	at := slices.IndexFunc(plan.Reasons, func(reason events.Reason) bool { return reason.Code == code })
	if plan.Verdict != verdict || at < 0 || !strings.Contains(plan.Reasons[at].Message, text) {
		w.t.Errorf("%s: got %s with %+v\nwant %s with %s: %s", specYAML, plan.Verdict, plan.Reasons, verdict, code, text)
		return events.Reason{}
	}
	return plan.Reasons[at]
}

func words(plan events.Plan) string {
	var lines []string
	for _, reason := range plan.Reasons {
		lines = append(lines, reason.Message)
	}
	return strings.Join(append(lines, plan.Remedies...), "\n")
}

func needs(resources string) string { return "resources: {" + resources + "}" }

func gang(nodes int, resources string) string {
	return fmt.Sprintf("nodes: %d\n%s", nodes, needs(resources))
}
