package polling

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

// Line is a line that a task has printed.
type Line struct {
	// Position is above 0, rises from line to line, and is the same however often the line is read.
	Position int64
	Text     []byte // with its line end
	Stderr   bool
	// At is when it was printed, if the cloud says.
	At time.Time
}

// Transcript takes one task's output into the output stream, each line once. It is safe for concurrent use.
type Transcript struct {
	// JobID is the cloud's job. Attempt is as it was when that was first seen running.
	JobID   string
	Attempt *backend.Attempt
	Task    int
	Created time.Time // when the cloud made the job
	// Context ends once no more of the output is wanted.
	Context context.Context

	output *output.Stream
	news   func()

	storing sync.Mutex
	cursor  *output.Cursor // nil until it has been read from the stream

	mu       sync.Mutex
	end      *ending
	grewAt   time.Time // when output was last stored
	endedAt  time.Time // when berth learnt that the job has ended
	readAsOf time.Time
	printed  bool
	bytes    int64 // that the task has printed, as far as they are stored
}

// ending is what a task's last line says.
type ending struct {
	how  string // exited, stopped or timeout
	code int
	at   time.Time
}

// Ended reports whether the job has ended, so that its devices are free once this has been read.
func (t *Transcript) Ended() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.endedAt.IsZero()
}

// From returns the position from which lines are wanted, that one included. It is 0 at first.
func (t *Transcript) From(ctx context.Context) (int64, error) {
	t.storing.Lock()
	defer t.storing.Unlock()
	if err := t.load(ctx); err != nil {
		return 0, err
	}
	return t.cursor.File, nil
}

func (t *Transcript) id() output.TaskID {
	return output.TaskID{Job: t.Attempt.Job, Attempt: t.Attempt.Attempt, Task: t.Task}
}

func (t *Transcript) load(ctx context.Context) error {
	if t.cursor != nil {
		return nil
	}
	stored, err := t.output.Stored(ctx, t.id())
	if err == nil {
		t.cursor = &stored
	}
	return err
}

// maxMessageBytes is about the most that goes in one message of the output stream.
const maxMessageBytes = 256 << 10

// Store takes lines in their order, and passes over those that it has had. A line must be below 512 KiB.
func (t *Transcript) Store(ctx context.Context, lines []Line) error {
	t.storing.Lock()
	defer t.storing.Unlock()
	if err := t.load(ctx); err != nil {
		return err
	}
	var end *ending
	mark, before := []byte(markOf(t.Attempt)+" "), t.cursor.File
	for next := 0; next < len(lines); {
		var parts []events.Output
		from, size := next, 0
		var position int64
		for ; next < len(lines) && size < maxMessageBytes; next++ {
			line := lines[next]
			// The last line is never stored, so that the next launcher reads it too.
			text, last := cutEnding(line, mark)
			end = cmp.Or(end, last)
			if line.Position <= t.cursor.File || len(text) == 0 {
				continue
			}
			if n := len(parts); n == 0 || parts[n-1].Stderr != line.Stderr {
				parts = append(parts, events.Output{Stderr: line.Stderr})
			}
			part := &parts[len(parts)-1]
			part.Data, position, size = append(part.Data, text...), line.Position, size+len(text)
		}
		if len(parts) == 0 {
			continue
		}
		stored, err := t.output.Append(ctx, t.id(), *t.cursor, position, parts)
		if err != nil {
			t.cursor = nil
			return err
		}
		t.cursor = &stored
		if stored.File != position {
			next = from // an earlier launcher had got further
		}
	}
	t.mu.Lock()
	isNews := (end != nil && t.end == nil) || (len(lines) > 0 && !t.printed)
	t.bytes = t.cursor.Bytes
	if t.cursor.File > before {
		t.grewAt = time.Now()
	}
	t.printed = t.printed || len(lines) > 0
	if t.end == nil {
		t.end = end
	}
	t.mu.Unlock()
	if isNews {
		t.news()
	}
	return nil
}

// cutEnding finds the mark also after output that had no line end.
func cutEnding(line Line, mark []byte) ([]byte, *ending) {
	at := bytes.LastIndex(line.Text, mark)
	if at < 0 {
		return line.Text, nil
	}
	end := &ending{at: line.At}
	_, err := fmt.Sscanf(string(line.Text[at+len(mark):]), "%s %d", &end.how, &end.code)
	if err != nil || end.code < 0 || end.code > 255 || (end.how != "exited" && end.how != "stopped" && end.how != "timeout") {
		return line.Text, nil // as when a task lists its processes
	}
	if end.at.IsZero() {
		end.at = time.Now()
	}
	return line.Text[:at], end
}

// CaughtUp says that a read which began at a time has stored all that the cloud then had.
func (t *Transcript) CaughtUp(began time.Time) {
	t.mu.Lock()
	t.readAsOf = began
	ended := !t.endedAt.IsZero()
	t.mu.Unlock()
	if ended {
		t.news()
	}
}

// written says how the output stands once no more is expected.
func (t *Transcript) written() events.Written {
	t.mu.Lock()
	defer t.mu.Unlock()
	return events.Written{Bytes: t.bytes, Cut: t.end == nil && t.readAsOf.Before(t.endedAt)}
}

// logPatience is how long an ended job waits for output that cannot be read at all.
const logPatience = 10 * time.Minute

// look returns the task's last line, if that has come, and whether no more output is to be
// expected. A cloud may take as long as lag to show a line.
func (t *Transcript) look(jobEnded bool, lag time.Duration) (end *ending, printed, whole bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if jobEnded && t.endedAt.IsZero() {
		t.endedAt = time.Now()
	}
	if t.end != nil {
		lag = 0
	}
	stalled := time.Since(t.endedAt) > logPatience && time.Since(t.grewAt) > logPatience
	return t.end, t.printed, jobEnded && (t.readAsOf.Sub(t.endedAt) > lag || stalled)
}
