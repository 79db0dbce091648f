package eventlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Each message of the stream has a fact on each line. Facts are numbered as they come, and the state's table of
// messages leads from those sequences to the stream's own.

const (
	// recordBytes keeps a message with several facts below the smallest max_payload.
	recordBytes = 900 << 10
	// A record of more than compressFrom is compressed, since a search fetches all of it for one fact.
	compressFrom   = 32 << 10
	encodingHeader = "Content-Encoding"
)

// factSubject is that of a message with one fact: berth.log.WRITER.TEAM.NOUN.ID.
func factSubject(writer, team, noun, id string) string {
	return "berth.log." + writer + "." + team + "." + noun + "." + events.SubjectToken(id)
}

// messagesOf encodes facts for the stream. With asRecords a writer's facts share messages, but for those about a
// service, whose subject is the fence.
func messagesOf(facts []events.Event, asRecords bool) (messages []*nats.Msg, _ error) {
	var record *nats.Msg
	for i := range facts {
		fact := &facts[i]
		data, err := fact.MarshalJSON()
		if err != nil {
			return nil, fmt.Errorf("encode %s: %w", fact.Type(), err)
		}
		writer := state.ServiceOf(fact.Source)
		switch {
		case !asRecords || fact.Noun() == serviceNoun:
			record = nil
			messages = append(messages, &nats.Msg{
				Subject: factSubject(writer, fact.Team, fact.Noun(), fact.Subject),
				Header:  nats.Header{"Content-Type": {events.ContentType}},
				Data:    data,
			})
		case record == nil || fact.Source != facts[i-1].Source || len(record.Data)+len(data) >= recordBytes:
			data = slices.Grow(data, max(0, min(len(data)*(len(facts)-i), recordBytes)-len(data)))
			record = &nats.Msg{Subject: "berth.log." + writer + ".facts", Header: nats.Header{}, Data: data}
			messages = append(messages, record)
		default:
			record.Data = append(append(record.Data, '\n'), data...)
		}
	}
	for _, message := range messages {
		if len(message.Data) > compressFrom && bytes.IndexByte(message.Data, '\n') >= 0 {
			message.Header.Set(encodingHeader, "s2")
			message.Data = s2.Encode(nil, message.Data)
		}
	}
	return messages, nil
}

// linesOf returns a message's facts, undecoded.
func linesOf(header nats.Header, data []byte) (_ [][]byte, err error) {
	if header.Get(encodingHeader) != "" {
		if data, err = s2.Decode(nil, data); err != nil {
			return nil, fmt.Errorf("a record of the log is damaged: %w", err)
		}
	}
	return slices.Collect(bytes.Lines(data)), nil
}

// Fact is a fact as it is stored.
type Fact struct {
	events.Event
	JSON []byte
}

func decodeFact(line []byte, sequence uint64) (fact Fact, err error) {
	fact.JSON = bytes.TrimSuffix(line, []byte("\n"))
	err = fact.UnmarshalJSON(fact.JSON)
	if err != nil {
		err = fmt.Errorf("fact %d of the log is damaged: %w", sequence, err)
	}
	fact.Sequence = sequence
	return fact, err
}

// decodeMessage numbers a message's facts after a sequence.
func decodeMessage(header nats.Header, data []byte, after uint64) ([]Fact, error) {
	lines, err := linesOf(header, data)
	facts := make([]Fact, len(lines))
	for i := 0; i < len(lines) && err == nil; i++ {
		facts[i], err = decodeFact(lines[i], after+uint64(i)+1)
	}
	return facts, err
}

// locate returns the message that has a fact, and the sequence of the last fact before that message.
func (l *Log) locate(sequence uint64) (message, before uint64) {
	l.Read(func(st *state.State) {
		message = st.MessageOf(sequence)
		before = st.LastFactOf(message - 1)
	})
	return message, before
}

// scan visits the facts after one sequence and up to another, which has been folded. Streams.ErrStop ends it early.
func (l *Log) scan(ctx context.Context, after, upTo uint64, visit func(Fact) error) error {
	if after >= upTo {
		return nil
	}
	next, sequence := l.locate(after + 1)
	last, _ := l.locate(upTo)
	stopped := false
	visitMessage := func(message *jetstream.RawStreamMsg) error {
		if message.Sequence != next {
			return streams.ErrStop
		}
		next++
		lines, err := linesOf(message.Header, message.Data)
		for _, line := range lines {
			if sequence++; sequence <= after || sequence > upTo {
				continue
			}
			fact, err := decodeFact(line, sequence)
			if err == nil {
				err = visit(fact)
			}
			if err != nil {
				stopped = errors.Is(err, streams.ErrStop)
				return err
			}
		}
		return err
	}
	var err error
	if upTo-after > streams.PageMessages {
		err = streams.Scan(ctx, l.stream, next-1, last, visitMessage)
	} else { // a page must not take one of the stream's few consumers
		err = streams.ReadAll(ctx, l.stream, ">", next-1, last, visitMessage)
	}
	switch {
	case err != nil && !errors.Is(err, streams.ErrStop):
		return err
	case !stopped && next <= last:
		return fmt.Errorf("the log has changed under a read of the facts after %d", after)
	}
	return nil
}

// picker reads single facts that have been folded. It keeps the last message, which may have the next one too.
type picker struct {
	log    *Log
	before uint64
	lines  [][]byte
}

func (p *picker) pick(ctx context.Context, sequence uint64) (Fact, error) {
	has := func() bool { return sequence > p.before && sequence <= p.before+uint64(len(p.lines)) }
	if !has() {
		at, before := p.log.locate(sequence)
		message, err := p.log.stream.GetMsg(ctx, at)
		if err == nil {
			p.before = before
			p.lines, err = linesOf(message.Header, message.Data)
		}
		if err != nil {
			return Fact{}, fmt.Errorf("read fact %d: %w", sequence, err)
		}
	}
	if !has() {
		return Fact{}, fmt.Errorf("fact %d is missing from its message; %s", sequence, restoreAdvice)
	}
	return decodeFact(p.lines[sequence-p.before-1], sequence)
}
