package audit_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

const fleet = "nodes: [{name: node, count: 2, cpu: 4, memory: 8GB, disk: 10GB, gpus: [{name: NVIDIA L4, count: 2}]}]"

// world writes whatever a test plants, since its log keeps even the facts that the fold voids.
type world struct{ *statetest.World }

func worker(rank int, node string, milli ...int) events.Task {
	task := events.Task{Pool: "worker", Role: events.Worker, Rank: &rank, Node: node}
	for i, share := range milli {
		task.GPUs = append(task.GPUs, events.TaskGPU{ID: fmt.Sprint(node, "-gpu", i), Model: "L4", Milli: share})
	}
	return task
}

func (w world) place(job *state.Job, tasks ...events.Task) *state.Job {
	w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Tasks: tasks}))
	return job
}

func (w world) twice(specYAML string, task events.Task) {
	w.place(w.Submit(specYAML), task)
	w.place(w.Submit(specYAML), task)
}

// administer writes an admin's fact about node-1, whose agent then reports it again.
func (w world) administer(data any) {
	w.Apply("intake", events.Event{Team: events.FleetTeam, Data: data})
	w.Apply("probe", events.Event{Team: events.FleetTeam, Data: &events.NodeReported{Node: w.State.Node("node-1").Node}})
}

func expectOne(t *testing.T, findings []audit.Finding, kind audit.Kind, mention string) {
	t.Helper()
	if len(findings) != 1 || findings[0].Kind != kind || !strings.Contains(findings[0].Message, mention) {
		t.Errorf("found %q, want one %s that mentions %q", findings, kind, mention)
	}
}

func apartFromUnfinished(report audit.Report) []audit.Finding {
	return slices.DeleteFunc(report.Faults, func(finding audit.Finding) bool { return finding.Kind == audit.Unfinished })
}

func TestWhatTheMatcherPlacesPasses(t *testing.T) {
	w := statetest.New(t, fleet)
	for range 3 {
		w.Submit("nodes: 2\nresources: {gpu: L4:2, memory: 8GB, disk: 10GB}\nreducers: {count: 1, command: r}")
		w.Submit("resources: {gpu: 0.5}")
		w.Submit("resources: {gpu: shared, min_vram: 6GB, cpu: 0}")
		w.Submit("resources: {cpu: 4}")
	}
	for round := 0; len(w.State.Queue()) > 0; round++ {
		facts, _ := new(scheduler.Scheduler).Round(w.State, w.Now)
		w.Apply("matcher", facts...)
		for _, job := range w.State.Placed() {
			w.Start(job)
			if round == 0 {
				w.Requeue(job, events.Reason{Code: events.CodeTaskFailed}, 0)
			} else {
				w.Succeed(job)
			}
		}
	}
	report := audit.Check(slices.Concat(w.Log, w.Log)) // a tailer may get a fact twice
	if len(report.Faults)+len(report.Voided) > 0 || report.Jobs != 12 || report.Placements <= 12 || report.PeakAttempts < 2 {
		t.Errorf("the report is %+v", report)
	}
}

func TestPlantedFaultsAreFound(t *testing.T) {
	for _, test := range []struct {
		kind    audit.Kind
		mention string
		plant   func(world)
	}{
		{audit.Overbooked, "2000 thousandths", func(w world) { w.twice("resources: {gpu: 1}", worker(0, "node-1", 1000)) }},
		{audit.Overbooked, "1002 thousandths", func(w world) { w.twice("resources: {gpu: 0.501}", worker(0, "node-1", 501)) }},
		// These placements claim to book nothing, so only the spec gives them away.
		{audit.Overbooked, "4002 of 4000 millicores", func(w world) { w.twice("resources: {cpu: 2.001}", worker(0, "node-1")) }},
		{audit.Overbooked, "of memory", func(w world) { w.twice("resources: {memory: 5GB}", worker(0, "node-1")) }},
		{audit.Overbooked, "of disk", func(w world) { w.twice("resources: {disk: 6GB}", worker(0, "node-1")) }},
		{audit.Overbooked, "5000 of 4000 millicores", func(w world) {
			w.place(w.Submit("resources: {cpu: 3}"), worker(0, "node-1"))
			w.place(w.Submit("resources: {gpu: 2}"), worker(0, "node-1", 1000, 1000))
		}},
		{audit.Overbooked, "no GPU node-1-gpu2", func(w world) { w.place(w.Submit("resources: {gpu: 3}"), worker(0, "node-1", 1000, 1000, 1000)) }},
		{audit.Overbooked, "no node node-9", func(w world) { w.place(w.Submit(""), worker(0, "node-9")) }},
		{audit.HalfPlaced, "1 of its 2 tasks", func(w world) { w.place(w.Submit("nodes: 2"), worker(0, "node-1")) }},
		{audit.HalfPlaced, "reducer has 0", func(w world) {
			w.place(w.Submit("nodes: 2\nreducers: {count: 1, command: r}"), worker(0, "node-1"), worker(1, "node-2"))
		}},
		{audit.HalfPlaced, "node of its own", func(w world) { w.place(w.Submit("nodes: 2"), worker(0, "node-1"), worker(1, "node-1")) }},
		{audit.HalfPlaced, "ranks are [0 0]", func(w world) { w.place(w.Submit("nodes: 2"), worker(0, "node-1"), worker(0, "node-2")) }},
		{audit.HalfPlaced, `GPUs "2"`, func(w world) { w.place(w.Submit("resources: {gpu: 2}"), worker(0, "node-1", 1000)) }},
		{audit.HalfPlaced, `GPUs "1"`, func(w world) { w.place(w.Submit("resources: {gpu: 1}"), worker(0, "node-1", 500)) }},
		{audit.HalfPlaced, `GPUs "T4:1"`, func(w world) { w.place(w.Submit("resources: {gpu: T4}"), worker(0, "node-1", 1000)) }},
		{audit.OutOfTurn, "did not wait", func(w world) { w.place(w.place(w.Submit(""), worker(0, "node-1")), worker(0, "node-2")) }},
		{audit.OutOfTurn, "started without", func(w world) { w.Start(w.Submit("")) }},
		{audit.OutOfTurn, "held its devices", func(w world) {
			w.Apply("intake", w.place(w.Submit(""), worker(0, "node-1")).Fact(&events.JobFinished{}))
		}},
		{audit.Refinished, "2 times", func(w world) {
			job := w.place(w.Submit(""), worker(0, "node-1"))
			w.Succeed(job)
			w.Apply("intake", job.Fact(&events.JobFinished{}))
		}},
	} {
		t.Run(test.mention, func(t *testing.T) {
			w := world{statetest.New(t, fleet)}
			test.plant(w)
			expectOne(t, apartFromUnfinished(audit.Check(w.Log)), test.kind, test.mention)
		})
	}
}

func TestResumedNodeTakesWorkAgain(t *testing.T) {
	w := world{statetest.New(t, fleet)}
	w.administer(&events.NodeDrained{Name: "node-1", By: "admin"})
	w.administer(&events.NodeRemoved{Name: "node-1", By: "admin"})
	w.administer(&events.NodeResumed{Name: "node-1", By: "admin"})
	w.Succeed(w.place(w.Submit("resources: {gpu: 1}"), worker(0, "node-1", 1000)))
	if report := audit.Check(w.Log); len(report.Faults)+len(report.Voided) > 0 || report.Placements != 1 {
		t.Errorf("the report is %+v", report)
	}
}

func TestJobThatNeverFinishesIsFound(t *testing.T) {
	w := statetest.New(t, fleet)
	w.Submit("")
	expectOne(t, audit.Check(w.Log).Faults, audit.Unfinished, "never finished")
}

func TestOvertakenPlacementIsVoidUnlessItRuns(t *testing.T) {
	for mention, overtake := range map[string]func(world, *state.Job){
		"cancelled":   func(w world, job *state.Job) { w.Cancel(job) },
		"paused":      func(w world, job *state.Job) { w.Apply("intake", job.Fact(&events.JobPaused{})) },
		"unreachable": func(w world, _ *state.Job) { w.SetHealth("node-1", events.Unreachable) },
		"removed":     func(w world, _ *state.Job) { w.Report(statetest.Agent) },
		"drained":     func(w world, _ *state.Job) { w.administer(&events.NodeDrained{Name: "node-1", By: "admin"}) },
		"quarantined": func(w world, _ *state.Job) {
			w.administer(&events.GPUQuarantined{Node: "node-1", GPU: "node-1-gpu0", Reason: "hot"})
		},
		"was removed": func(w world, _ *state.Job) { w.administer(&events.NodeRemoved{Name: "node-1", By: "admin"}) },
		"had changed": func(w world, _ *state.Job) {
			nodes := statetest.Nodes(t, fleet)
			nodes[0].GPUs[0].Busy = true
			w.Report(statetest.Agent, nodes...)
		},
	} {
		t.Run(mention, func(t *testing.T) {
			w := world{statetest.New(t, fleet)}
			job := w.Submit("resources: {gpu: 1}")
			overtake(w, job)
			w.place(job, worker(0, "node-1", 1000))
			report := audit.Check(w.Log)
			expectOne(t, report.Voided, audit.Void, mention)
			if len(apartFromUnfinished(report)) > 0 || len(job.Attempts) > 0 {
				t.Errorf("the fold has %d attempts, and the report is %+v", len(job.Attempts), report)
			}
			w.Apply("launcher", job.Fact(&events.JobStarted{Attempt: 1}))
			expectOne(t, apartFromUnfinished(audit.Check(w.Log)), audit.OutOfTurn, "started without")
		})
	}
}
