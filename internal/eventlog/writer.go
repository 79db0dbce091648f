package eventlog

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// ErrDeposed says that another instance has written for the service.
var ErrDeposed = errors.New("another instance has taken over")

// errFenceInUse is a cluster's refusal while another write through the same fence is on its way.
var errFenceInUse = fmt.Errorf("%w, or is about to", ErrDeposed)

const (
	fenceTries, fencePause = 50, 5 * time.Millisecond
	writeTimeout           = 5 * time.Second
	// maxBatch is the server's default limit on an atomic batch. Longer groups are split, so a
	// decision that may take more facts must have its whole effect in the first, as a hold has.
	maxBatch = 1000
)

// Writer appends one service's facts. Each write is fenced on the newest fact about the service itself, which is a
// takeover or a checkpoint, so none is stored after another instance has taken over. It is for one goroutine at a time.
type Writer struct {
	log      *Log
	service  string
	instance string
	fence    uint64
	written  int
	failed   error
	lease    *nats.Subscription
	// folded is the state on which it took over. Once a snapshot has replaced that, all that its service remembers is stale.
	folded *state.State
}

// NewID returns an event ID that no other fact has.
func (w *Writer) NewID() string {
	w.written++
	return w.instance + "-" + strconv.Itoa(w.written)
}

// Append stores facts in order, and returns once they are on disk and in the fold. After
// an error it is unknown whether they were stored, and the writer is spent: taking over
// anew settles that, since a late write comes before that takeover or not at all.
func (w *Writer) Append(ctx context.Context, facts []events.Event) error {
	var newest uint64
	for batch := range slices.Chunk(facts, maxBatch) {
		for again := w.failed == nil; again; {
			w.refence()
			newest, w.failed = w.write(ctx, batch)
			// A checkpoint may have moved the fence just before.
			again = errors.Is(w.failed, ErrDeposed) && w.log.CatchUp(ctx) == nil && w.refence()
		}
	}
	if w.failed != nil {
		return w.failed
	}
	return w.log.WaitFor(ctx, newest)
}

// refence reports whether the fence has moved although the writer is still the service's.
func (w *Writer) refence() (moved bool) {
	w.log.Read(func(st *state.State) {
		if _, active := w.Active(st); active {
			w.fence, moved = st.Writer(w.service).Fence, st.Writer(w.service).Fence != w.fence
		}
	})
	return moved
}

// AppendUnfenced stores facts as one batch, whoever else writes. It is for a log that no service
// has open, and for facts that hold whatever comes before them.
func AppendUnfenced(ctx context.Context, conn *nats.Conn, facts []events.Event) error {
	messages, err := messagesOf(facts)
	if err == nil {
		_, err = commit(ctx, conn, messages)
	}
	return err
}

// Unled makes facts of a part that has no leader ready for AppendUnfenced.
func Unled(st *state.State, part string, facts ...events.Event) []events.Event {
	facts = append(st.Raise(facts), facts...)
	for i := range facts {
		facts[i].ID, facts[i].Source, facts[i].Time = rand.Text(), state.Source(part), time.Now().UTC()
	}
	return facts
}

func messagesOf(facts []events.Event) ([]*nats.Msg, error) {
	messages := make([]*nats.Msg, len(facts))
	for i := range facts {
		fact := &facts[i]
		data, err := fact.MarshalJSON()
		if err != nil {
			return nil, fmt.Errorf("encode %s: %w", fact.Type(), err)
		}
		messages[i] = &nats.Msg{
			Subject: logSubject(state.ServiceOf(fact.Source), fact.Team, fact.Noun(), fact.Subject),
			Header:  nats.Header{"Content-Type": {events.ContentType}},
			Data:    data,
		}
	}
	return messages, nil
}

// write returns the sequence of the last fact.
func (w *Writer) write(ctx context.Context, facts []events.Event) (uint64, error) {
	for i := range facts {
		facts[i].Source = state.Source(w.service)
	}
	messages, err := messagesOf(facts)
	if err != nil {
		return 0, err
	}
	// The subject has no wildcard, for which the server would look through all the subjects in the log.
	messages[0].Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, logSubject(w.service, events.FleetTeam, "service", w.service))
	messages[0].Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(w.fence, 10))
	for tries := 1; ; tries++ {
		sequence, err := commit(ctx, w.log.conn, messages)
		if !errors.Is(err, errFenceInUse) || tries == fenceTries {
			return sequence, err
		}
		time.Sleep(fencePause)
	}
}

// commit sends messages as one atomic batch, which is the group commit that the server lacks. It
// returns the sequence of the last.
func commit(ctx context.Context, conn *nats.Conn, messages []*nats.Msg) (uint64, error) {
	last := messages[len(messages)-1]
	if len(messages) > 1 {
		batchID := rand.Text()
		for i, message := range messages {
			message.Header.Set("Nats-Batch-Id", batchID)
			message.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		}
		last.Header.Set("Nats-Batch-Commit", "1")
	}
	for _, message := range messages[:len(messages)-1] {
		if err := conn.PublishMsg(message); err != nil {
			return 0, fmt.Errorf("write to the log: %w", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	reply, err := conn.RequestMsgWithContext(ctx, last)
	if err != nil {
		return 0, fmt.Errorf("write to the log: %w", err)
	}
	var ack struct {
		Error    *jetstream.APIError `json:"error"`
		Sequence uint64              `json:"seq"`
	}
	switch err := json.Unmarshal(reply.Data, &ack); {
	case ack.Error != nil && ack.Error.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant:
		return 0, errFenceInUse
	case ack.Error != nil && IsFenced(ack.Error):
		return 0, ErrDeposed
	case ack.Error != nil && isFull(ack.Error):
		return 0, fmt.Errorf("%w: %w", ErrFull, ack.Error)
	case ack.Error != nil:
		return 0, fmt.Errorf("the log refused a write: %w", ack.Error)
	case err != nil || ack.Sequence == 0:
		return 0, fmt.Errorf("the log's answer cannot be read: %w", cmp.Or(err, errors.New("it has no sequence")))
	}
	return ack.Sequence, nil
}
