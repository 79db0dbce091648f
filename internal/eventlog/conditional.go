package eventlog

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// ConditionalWriter appends facts for a source that has no active instance, such as the gateway, of which any number
// may run. It is a compare-and-swap: a write is refused with ErrDeposed if anyone else has stored a fact of that
// source since the writer was opened. So open it first, and then decide what to write.
//
// The server looks through all of the source's subjects for each write, so it suits only a source with few.
type ConditionalWriter struct {
	conn     *nats.Conn
	source   string
	newestID string
	fence    uint64
}

// OpenConditional reads the newest fact of a source. It needs no fold of the log.
func OpenConditional(ctx context.Context, conn *nats.Conn, source string) (*ConditionalWriter, error) {
	ctx, cancel := context.WithTimeout(ctx, streams.Timeout)
	defer cancel()
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	stream, err := streams.FromLeader(ctx, js, streams.Log)
	if err != nil {
		return nil, fmt.Errorf("open the stream %s: %w", streams.Log, err)
	}
	w := &ConditionalWriter{conn: conn, source: source}
	message, err := stream.GetLastMsgForSubject(ctx, w.subjects())
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return w, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", w.subjects(), err)
	}
	newest, err := decodeFact(message.Data, message.Sequence)
	w.newestID, w.fence = newest.ID, message.Sequence
	return w, err
}

func (w *ConditionalWriter) subjects() string { return "berth.log." + w.source + ".>" }

// NewestID is the ID of the source's newest fact. It is empty if the log has none.
func (w *ConditionalWriter) NewestID() string { return w.newestID }

// Append stores facts in order. It gives them an ID and a time if they have none.
func (w *ConditionalWriter) Append(ctx context.Context, facts []events.Event) error {
	for i := range facts {
		fact := &facts[i]
		fact.Source = state.Source(w.source)
		fact.ID = cmp.Or(fact.ID, rand.Text())
		fact.Time = cmp.Or(fact.Time, time.Now().UTC())
	}
	for batch := range slices.Chunk(facts, streams.MaxBatch) {
		messages, err := messagesOf(batch, false)
		if err != nil {
			return err
		}
		fence, err := writeFenced(ctx, w.conn, messages, w.subjects(), w.fence)
		if err != nil {
			return err
		}
		w.newestID, w.fence = batch[len(batch)-1].ID, fence
	}
	return nil
}
