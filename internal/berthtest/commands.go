package berthtest

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/pkg/events"
)

// Deadline bounds every wait. It is generous, since only a failing test reaches it.
var Deadline = 90 * time.Second

// Await returns once a condition holds. What completes "gave up waiting for".
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	began := time.Now()
	for pause := 5 * time.Millisecond; !holds(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Since(began) > Deadline {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Run runs a command to its end, whatever its exit code.
func (h *Home) Run(args ...string) Result {
	h.t.Helper()
	return h.start(args).Wait()
}

// Exits runs a command that must have this exit code.
func (h *Home) Exits(code int, args ...string) Result {
	h.t.Helper()
	result := h.Run(args...)
	if result.Code != code {
		h.t.Fatalf("berth %s: want exit code %d, got %s", strings.Join(args, " "), code, result)
	}
	return result
}

// OK runs a command that must succeed, and returns its standard output.
func (h *Home) OK(args ...string) string {
	h.t.Helper()
	return h.Exits(0, args...).Stdout
}

// JSON runs a command that must succeed with --json, and decodes its output.
func JSON[T any](h *Home, args ...string) T {
	h.t.Helper()
	return Decode[T](h.t, h.OK(append([]string{"--json"}, args...)...))
}

// Decode reads one JSON value.
func Decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("decode %T: %v\n%s", value, err, tail(text))
	}
	return value
}

// DecodeLines reads one JSON value from each line.
func DecodeLines[T any](t testing.TB, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		values = append(values, Decode[T](t, line))
	}
	return values
}

// Submit runs berth submit, and returns the job's ID.
func (h *Home) Submit(args ...string) string {
	h.t.Helper()
	return strings.TrimSpace(h.OK(append([]string{"submit"}, args...)...))
}

// Job returns a job's status.
func (h *Home) Job(job string) events.Job {
	h.t.Helper()
	return JSON[events.Job](h, "status", job)
}

// AwaitJob returns a job's status once a condition holds of it. A job that ends before that fails the test.
func (h *Home) AwaitJob(job, what string, holds func(events.Job) bool) (status events.Job) {
	h.t.Helper()
	Await(h.t, fmt.Sprintf("job %s to %s", job, what), func() bool {
		h.t.Helper()
		status = h.Job(job)
		held := holds(status)
		if !held && status.State.Final() {
			h.t.Fatalf("job %s was to %s, but has ended:\n%s", job, what, h.OK("status", job))
		}
		return held
	})
	return status
}

// AwaitState returns a job's status once it is in a state.
func (h *Home) AwaitState(job string, state events.State) events.Job {
	h.t.Helper()
	return h.AwaitJob(job, "be "+string(state), func(status events.Job) bool { return status.State == state })
}

// AwaitFile waits until a file exists.
func (h *Home) AwaitFile(name string) {
	h.t.Helper()
	Await(h.t, "the file "+name, func() bool { return h.Exists(name) })
}

// Facts returns the facts that berth events prints with these flags.
func (h *Home) Facts(args ...string) []events.Event {
	h.t.Helper()
	return DecodeLines[events.Event](h.t, h.OK(append([]string{"events"}, args...)...))
}
