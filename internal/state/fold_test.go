package state_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

const twoNodes = `nodes: [{name: n, count: 2, gpus: [{name: T4, count: 2}], cpu: 8, memory: 32GB, disk: 100GB}]`

// taskOn books a core, a GB each of memory and disk, and whole GPUs by their number.
func taskOn(node string, gpus ...string) events.Task {
	task := events.Task{Node: node, Booked: events.Booking{CPUMilli: 1000, MemoryBytes: int64(events.GB), DiskBytes: int64(events.GB)}}
	for _, gpu := range gpus {
		task.GPUs = append(task.GPUs, events.TaskGPU{ID: node + "-gpu" + gpu, Milli: events.WholeGPU})
	}
	return task
}

func place(w *statetest.World, job *state.Job, tasks ...events.Task) {
	w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: len(job.Attempts) + 1, Backend: events.HostsBackend, Tasks: tasks}))
}

func wantState(t *testing.T, job *state.Job, want events.State) {
	t.Helper()
	if job.State != want {
		t.Fatalf("%s is %s, want %s", job.ID, job.State, want)
	}
}

func wantMilli(t *testing.T, w *statetest.World, node string, want ...int) {
	t.Helper()
	if diff := cmp.Diff(want, w.State.Node(node).Use.Milli); diff != "" {
		t.Fatalf("GPUs booked on %s (-want +got):\n%s", node, diff)
	}
}

func wantJobs(t *testing.T, list string, got []*state.Job, want ...*state.Job) {
	t.Helper()
	ids := func(jobs []*state.Job) string {
		var text strings.Builder
		for _, job := range jobs {
			text.WriteString(job.ID + " ")
		}
		return text.String()
	}
	if ids(got) != ids(want) {
		t.Fatalf("%s is [ %s], want [ %s]", list, ids(got), ids(want))
	}
}

func TestJobGoesFromQueuedToSucceeded(t *testing.T) {
	w := statetest.New(t, twoNodes)
	job := w.Submit("nodes: 2")
	wantJobs(t, "the queue", w.State.Queue(), job)

	place(w, job, taskOn("n-1", "1"), taskOn("n-2", "0"))
	wantState(t, job, events.Starting)
	wantJobs(t, "the queue", w.State.Queue())
	wantJobs(t, "Placed", w.State.Placed(), job)
	wantMilli(t, w, "n-1", 0, 1000)

	w.Advance(time.Second)
	w.Start(job)
	wantState(t, job, events.Running)
	if attempt := job.Last(); attempt.StartedAt.Sub(attempt.PlacedAt) != time.Second {
		t.Errorf("placed at %v and started at %v, want the times of those facts", attempt.PlacedAt, attempt.StartedAt)
	}

	w.Succeed(job)
	wantState(t, job, events.Succeeded)
	if w.State.IsPlaced(job.ID) || job.LastEventID != w.Log[len(w.Log)-1].ID {
		t.Errorf("placed is %v and the last event is %s after the job's end", w.State.IsPlaced(job.ID), job.LastEventID)
	}
	if diff := cmp.Diff(state.Use{Milli: []int{0, 0}}, w.State.Node("n-1").Use); diff != "" {
		t.Errorf("still booked (-want +got):\n%s", diff)
	}
}
