package eventlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/pkg/events"
)

// ErrDeposed says that a write was refused because another instance has written for the service.
var ErrDeposed = errors.New("another instance has taken over")

const serviceNoun = "service"

// A cluster refuses a write while another through the same fence is on its way. The write is then tried again.
const (
	contendedTries = 50
	contendedPause = 5 * time.Millisecond
)

// Writer appends one service's facts. Each write is fenced on the newest fact about the service itself, which is a
// takeover or a checkpoint, so none is stored after another instance has taken over.
// It is for one goroutine at a time.
type Writer struct {
	log      *Log
	service  string
	instance string
	fence    uint64
	issued   int // IDs
	failed   error
	lease    *nats.Subscription
	// state is the one on which it took over. If a snapshot replaces that, what the service remembers is stale,
	// and it must take over anew.
	state *state.State
}

// NewID returns an event ID that no other fact has.
func (w *Writer) NewID() string {
	w.issued++
	return w.instance + "-" + strconv.Itoa(w.issued)
}

// Append stores facts in order, and returns once they are on disk and in the state. A group of more than
// streams.MaxBatch is split, so a decision that may take more facts must have its whole effect in the first.
//
// After an error it is unknown whether the facts were stored, and the writer takes no more. Taking over anew
// settles that, since a late write comes before that takeover or not at all.
func (w *Writer) Append(ctx context.Context, facts []events.Event) error {
	var newest uint64
	for batch := range slices.Chunk(facts, streams.MaxBatch) {
		if w.failed == nil {
			newest, w.failed = w.appendBatch(ctx, batch)
		}
	}
	if w.failed != nil {
		return w.failed
	}
	return w.log.waitForMessage(ctx, newest)
}

// appendBatch writes again if it was refused only because a checkpoint had just moved the fence.
func (w *Writer) appendBatch(ctx context.Context, batch []events.Event) (uint64, error) {
	w.followFence()
	for {
		newest, err := w.write(ctx, batch)
		if !errors.Is(err, ErrDeposed) || w.log.CatchUp(ctx) != nil || !w.followFence() {
			return newest, err
		}
	}
}

// followFence takes the fence from the state while the writer is the active one, and reports whether it has moved.
func (w *Writer) followFence() (moved bool) {
	w.log.Read(func(st *state.State) {
		if _, active := w.Active(st); active {
			fence := st.Writer(w.service).Fence
			moved = fence != w.fence
			w.fence = fence
		}
	})
	return moved
}

// write returns the sequence of the last message.
func (w *Writer) write(ctx context.Context, facts []events.Event) (uint64, error) {
	for i := range facts {
		facts[i].Source = state.Source(w.service)
	}
	// The subject has no wildcard, for which the server would look through all of the service's subjects.
	subject := factSubject(w.service, events.FleetTeam, serviceNoun, w.service)
	messages, err := messagesOf(facts, w.log.TakesRecords())
	if err != nil {
		return 0, err
	}
	var fence uint64
	w.log.Read(func(st *state.State) { fence = st.MessageOf(w.fence) })
	return writeFenced(ctx, w.log.conn, messages, subject, fence)
}

// writeFenced stores messages as one batch, if fence is the newest message on a subject. It returns the sequence of
// the last. Every fact goes to the log through here.
func writeFenced(
	ctx context.Context, conn *nats.Conn, messages []*nats.Msg, subject string, fence uint64,
) (uint64, error) {
	messages[0].Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, subject)
	messages[0].Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(fence, 10))
	commit := func() (uint64, error) { return streams.CommitBatch(ctx, conn, messages) }
	sequence, err := retry.While(ctx, streams.IsContended, contendedPause, commit, backoff.WithMaxTries(contendedTries))
	switch {
	case streams.IsContended(err):
		return 0, fmt.Errorf("%w, or is about to", ErrDeposed)
	case streams.IsConflict(err):
		return 0, ErrDeposed
	}
	return sequence, err
}
