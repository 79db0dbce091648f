package eventlog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/pkg/events"
)

// A page stays well below the smallest max_payload, unless one message alone does not.
const (
	pageMessages = 1000
	pageBytes    = 256 << 10
)

// History reads a page of the facts after a sequence, up to head: all of them, or with a
// noun and an ID those about that job or array. It returns the sequence after which the next page starts.
func (l *Log) History(ctx context.Context, after, head uint64, noun, id string) (facts []events.Event, next uint64, err error) {
	filter := "berth.log.>"
	if id != "" {
		filter = logSubject("*", "*", noun, id)
	}
	members := 0
	next, more, err := ReadPage(ctx, l.stream, filter, after, head, func(message *jetstream.RawStreamMsg) error {
		fact, err := decodeFact(message.Data, message.Sequence)
		facts = append(facts, fact)
		members += fact.Members().Len()
		if err == nil && members >= pageMessages {
			return errStop // the facts that these stand for fill a page
		}
		return err
	})
	if errors.Is(err, errStop) {
		next, more, err = facts[len(facts)-1].Sequence, true, nil
	}
	if err == nil && id == "" && after < head && (uint64(len(facts)) != next-after || (!more && next < head)) {
		return nil, after, fmt.Errorf("the log has changed under a read of the facts after %d", after)
	}
	if !more {
		next = max(after, head)
	}
	return facts, next, err
}

// Oldest returns the sequence just before the oldest fact that is kept.
func (l *Log) Oldest(ctx context.Context) (uint64, error) {
	stored, err := l.stored(ctx)
	return max(1, stored.FirstSeq) - 1, err
}

// Before returns the sequence of the newest fact from before a time, of those after one sequence and up to
// another. Writers' clocks differ, so the border is only as sharp as they agree.
func (l *Log) Before(ctx context.Context, at time.Time, after, upTo uint64) (uint64, error) {
	for after < upTo {
		middle := after + (upTo-after+1)/2
		message, err := l.stream.GetMsg(ctx, middle)
		if err != nil {
			return 0, fmt.Errorf("read fact %d: %w", middle, err)
		}
		if fact, err := decodeFact(message.Data, middle); err != nil {
			return 0, err
		} else if fact.Time.Before(at) {
			after = middle
		} else {
			upTo = middle - 1
		}
	}
	return after, nil
}

// ReadPage visits the messages that match a filter after one sequence and up to another. It
// returns the last sequence visited, and whether it stopped only because the page is full.
// It asks the stream's leader and needs no consumer, of which a stream allows only so many.
func ReadPage(ctx context.Context, stream jetstream.Stream, filter string, after, upTo uint64, visit func(*jetstream.RawStreamMsg) error) (last uint64, more bool, err error) {
	for count, size := 0, 0; after < upTo; count++ {
		if count == pageMessages || size >= pageBytes {
			return after, true, nil
		}
		message, err := stream.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(filter))
		if errors.Is(err, jetstream.ErrMsgNotFound) || (err == nil && message.Sequence > upTo) {
			break
		}
		if err != nil {
			return after, false, fmt.Errorf("read %s: %w", filter, err)
		}
		if err := visit(message); err != nil {
			return after, false, err
		}
		after, size = message.Sequence, size+len(message.Data)
	}
	return after, false, nil
}
