package output

import (
	"context"
	"errors"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/pkg/events"
)

// maxTailBytes ends the search in output that has few line breaks, such as a progress bar's.
const maxTailBytes = 32 << 20

// ReadTail is Read from where so many lines are left. It does not read what comes before those.
//
// The stream can only be read forwards, and other tasks' messages lie in between. So it steps back through
// stretches of sequences, which it lengthens while they fit in a page and shortens when they do not.
func (s *Stream) ReadTail(ctx context.Context, of TaskID, lines int) (events.OutputPage, error) {
	first := events.OutputPage{Output: []events.Output{}}
	newest, err := s.stream.GetLastMsgForSubject(ctx, "berth.output."+filterOf(of))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return first, nil
	} else if err != nil {
		return first, err
	}
	first.Next = newest.Sequence
	search := tailSearch{lines: lines}
	for end, stride := newest.Sequence, uint64(1); end > 0 && !search.isOver(); {
		stride = min(stride, end)
		page, err := s.readBetween(ctx, of, end-stride, end)
		if err != nil {
			return page, err
		}
		if page.More && stride > 1 {
			stride /= 2
			continue
		}
		if kept := search.keep(page.Output); len(kept) > 0 {
			first = events.OutputPage{Output: kept, Next: end, More: end < newest.Sequence}
		}
		end -= stride
		if len(page.Output) < streams.PageMessages/2 {
			stride *= 2
		}
	}
	return first, nil
}

// tailSearch counts lines from the end of some output.
type tailSearch struct {
	lines int // that have yet to be found
	bytes int // that have been looked at
}

func (t *tailSearch) isOver() bool { return t.lines <= 0 || t.bytes >= maxTailBytes }

// keep takes the output before all that it has seen, and returns the part that belongs to the tail.
func (t *tailSearch) keep(output []events.Output) []events.Output {
	for i, run := range slices.Backward(output) {
		for at, char := range slices.Backward(run.Data) {
			t.bytes++
			if char != '\n' || t.bytes == 1 { // the very last byte begins no line
				continue
			}
			t.lines--
			if t.lines > 0 {
				continue
			}
			output[i].Data = run.Data[at+1:]
			output[i].Offset += int64(at + 1)
			if len(output[i].Data) == 0 {
				return output[i+1:]
			}
			return output[i:]
		}
	}
	return output
}
