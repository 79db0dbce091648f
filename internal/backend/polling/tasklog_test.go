package polling

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/output"
)

func TestEachLineIsStoredOnceWhoeverReadsIt(t *testing.T) {
	output, err := output.Open(t.Context(), natstest.Start(t).Connect(), 0)
	natstest.Must(t, err)
	attempt := &backend.Attempt{}
	attempt.Job, attempt.Attempt = "job", 1
	mark := markOf(attempt)
	var lines []Line
	for i, text := range []string{"one\n", "sh -c ... " + mark + " 0 30\n", "three\n", "open" + mark + " stopped 3\n", mark + " stopped 3\n"} {
		lines = append(lines, Line{Position: int64(10 * (i + 1)), Text: []byte(text)})
	}
	open := func() *TaskLog { return &TaskLog{Attempt: attempt, output: output, notify: func() {}} }
	deposed, next := open(), open()
	natstest.Must(t, deposed.Store(t.Context(), lines[:1]))
	if from, err := next.From(t.Context()); from != 10 || err != nil {
		t.Fatalf("the next launcher reads from %d, %v", from, err)
	}
	natstest.Must(t, deposed.Store(t.Context(), lines[:3]))
	if deposed.end != nil {
		t.Error("a list of processes passed for the last line")
	}
	natstest.Must(t, next.Store(t.Context(), lines))
	natstest.Must(t, deposed.Store(t.Context(), lines))

	page, err := output.Read(t.Context(), next.id(), 0)
	natstest.Must(t, err)
	var got string
	for _, part := range page.Output {
		got += string(part.Data)
	}
	if want := "one\nsh -c ... " + mark + " 0 30\nthree\nopen"; got != want {
		t.Errorf("stored %q, want %q", got, want)
	}

	last := open()
	natstest.Must(t, last.Store(t.Context(), lines[3:]))
	last.CaughtUp(time.Now())
	if end, _, whole := last.status(true, time.Hour); end == nil || end.code != 3 || end.how != "stopped" || whole {
		t.Errorf("a read from before the job's end gave %+v, and whole is %t", end, whole)
	}
	last.CaughtUp(time.Now().Add(time.Millisecond))
	if _, _, whole := last.status(true, time.Hour); !whole {
		t.Error("output with its last line is not whole")
	}
}

func TestABacklogIsWaitedForWhileItShrinks(t *testing.T) {
	output, err := output.Open(t.Context(), natstest.Start(t).Connect(), 0)
	natstest.Must(t, err)
	attempt := &backend.Attempt{}
	attempt.Job, attempt.Attempt = "job", 1
	late := &TaskLog{Attempt: attempt, output: output, notify: func() {}, endedAt: time.Now().Add(-2 * logTimeout)}
	if _, _, whole := late.status(true, 0); !whole {
		t.Error("output that never comes is waited for")
	}
	natstest.Must(t, late.Store(t.Context(), []Line{{Position: 1, Text: []byte("more\n")}}))
	if _, _, whole := late.status(true, 0); whole {
		t.Error("output that is still coming is given up")
	}
}
