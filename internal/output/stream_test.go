package output_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

var (
	taskA = output.TaskID{Job: "job", Attempt: 1, Task: 0}
	taskB = output.TaskID{Job: "job", Attempt: 1, Task: 1}
)

type printer struct {
	*output.Stream
	t *testing.T
}

func openOutput(t *testing.T, server *natstest.Server, maxBytes events.Size) printer {
	t.Helper()
	output, err := output.Open(natstest.Context(t), server.Connect(), maxBytes)
	natstest.Must(t, err)
	return printer{output, t}
}

func (p printer) print(task output.TaskID, from output.Cursor, text string) output.Cursor {
	p.t.Helper()
	next, err := p.Append(p.t.Context(), task, from, from.File+int64(len(text)), []events.Output{{Data: []byte(text)}})
	natstest.Must(p.t, err)
	return next
}

func (p printer) read(task output.TaskID) (output []events.Output) {
	p.t.Helper()
	for page := (events.OutputPage{More: true}); page.More; {
		var err error
		page, err = p.Read(p.t.Context(), task, page.Next)
		natstest.Must(p.t, err)
		output = append(output, page.Output...)
	}
	return output
}

func (p printer) text(task output.TaskID) string {
	var text strings.Builder
	for _, part := range p.read(task) {
		text.Write(part.Data)
	}
	return text.String()
}

func TestOutputKeepsTasksStreamsAndOffsetsApart(t *testing.T) {
	p := openOutput(t, natstest.Start(t), 0)
	stored := make(chan bool, 1)
	stop, err := p.Notify(taskB, func() { stored <- true })
	natstest.Must(t, err)
	defer stop()
	next := p.print(taskA, output.Cursor{}, "one")
	p.print(taskB, output.Cursor{}, "\x00\xff")
	p.print(output.TaskID{Job: "job", Attempt: 2}, output.Cursor{}, "retry")
	_, err = p.Append(t.Context(), taskA, next, 99, []events.Output{{Stderr: true, Data: []byte("oops")}, {Data: []byte("two")}})
	natstest.Must(t, err)

	natstest.Receive(t, stored)
	want := []events.Output{
		{Data: []byte("one")}, {Task: 1, Data: []byte("\x00\xff")}, {Stderr: true, Data: []byte("oops"), Offset: 3}, {Data: []byte("two"), Offset: 7},
	}
	if diff := cmp.Diff(want, p.read(output.TaskID{Job: "job", Attempt: 1, Task: -1})); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(want[1:2], p.read(taskB)); diff != "" {
		t.Error(diff)
	}
}

func TestOutputIsStoredOnceAndResumed(t *testing.T) {
	server := natstest.Start(t)
	p := openOutput(t, server, 0)
	first := p.print(taskA, output.Cursor{}, "one ")
	second := p.print(taskA, first, "two ")
	if again := p.print(taskA, first, "two "); again != second {
		t.Errorf("after a lost reply the sender is sent to %+v, want %+v", again, second)
	}
	server.Restart()
	p = openOutput(t, server, 0)
	resumed := p.print(taskA, output.Cursor{}, "one two three")
	if resumed != second {
		t.Errorf("a sender that starts over is sent to %+v, want %+v", resumed, second)
	}
	p.print(taskA, resumed, "three")
	if got := p.text(taskA); got != "one two three" {
		t.Errorf("the stream has %q", got)
	}
}

func TestDamagedOutputIsAnError(t *testing.T) {
	server := natstest.Start(t)
	p, conn := openOutput(t, server, 0), server.Connect()
	header := "\x01" + strings.Repeat("\x00", 16)
	for i, message := range []string{"\x01short", "\x02" + header[1:], header + "\x01\x00", header + "\x01\x00\x00\x00\x09cut"} {
		task := output.TaskID{Job: "job", Attempt: 1, Task: i}
		_, err := conn.Request("berth.output."+task.String(), []byte(message), natstest.Patience)
		natstest.Must(t, err)
		_, err = p.Read(t.Context(), task, 0)
		if err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("got the error %v, want one about damage", err)
		}
	}
}
