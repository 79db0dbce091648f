package eventlog

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/pkg/events"
)

// checkEvery bounds how long the newest facts can be missed without a later one to show the gap.
const checkEvery = time.Second

// leftOpen is how many finished jobs stay off the shelves: more than the matcher learns from.
const leftOpen = 2500

// follow folds facts as the stream republishes them, and fetches those that it misses. A consumer
// would live on one server, and after that one's loss need a second election to be made again.
func (l *Log) follow() error {
	subscription, err := l.conn.Subscribe("berth.event.>", l.hear)
	if err != nil {
		return err
	}
	go func() {
		defer func() { _ = subscription.Unsubscribe() }()
		for ticks := time.Tick(checkEvery); ; {
			select {
			case <-ticks:
				_ = l.CatchUp(l.ended) // what cannot pass has ended the log
			case <-l.ended.Done():
				return
			}
		}
	}()
	return nil
}

// announceEvery bounds how many facts of a burst are folded before those who wait are woken.
const announceEvery = 256

func (l *Log) hear(message *nats.Msg) {
	defer func() {
		// The count includes this message.
		if pending, _, _ := message.Sub.Pending(); l.heard > 0 && (pending <= 1 || l.heard == announceEvery) {
			l.heard = 0
			l.announce()
		}
	}()
	sequence, err := strconv.ParseUint(message.Header.Get(jetstream.SequenceHeader), 10, 64)
	if err != nil || message.Header.Get(jetstream.StreamHeader) != LogStream {
		return // such as a fact about a member, which the log does not store
	}
	l.heard++
	if sequence > l.Sequence()+1 {
		_ = l.fetch(l.ended) // as in follow
	}
	l.folding.Lock()
	defer l.folding.Unlock()
	if sequence == l.Sequence()+1 {
		l.fold(decodeFact(message.Data, sequence))
	}
}

// fetch folds all that is stored. If the next fact has been trimmed, it goes on from a snapshot.
func (l *Log) fetch(ctx context.Context) error {
	l.folding.Lock()
	defer l.folding.Unlock()
	stored, err := l.stored(ctx)
	for err == nil && l.Sequence() < stored.LastSeq {
		folded := l.Sequence()
		if folded+1 < stored.FirstSeq {
			err = l.loadSnapshot(ctx)
			continue
		}
		err = l.replay(ctx, folded, stored.LastSeq)
		if err != nil || l.Sequence() > folded {
			continue
		}
		stored, err = l.stored(ctx)
		if err == nil && stored.NumDeleted > 0 {
			l.end(fmt.Errorf("fact %d is missing from the log; %s", folded+1, restoreAdvice))
			return l.Err()
		} else if err == nil && stored.FirstSeq <= folded+1 {
			return fmt.Errorf("the server does not give out fact %d of the log", folded+1)
		}
	}
	return err
}

// replay folds what follows a sequence without a gap, while it decodes further ahead.
func (l *Log) replay(ctx context.Context, after, upTo uint64) (err error) {
	type decoded struct {
		fact events.Event
		err  error
	}
	ahead := make(chan decoded, 256)
	go func() {
		defer close(ahead)
		err = scan(ctx, l.stream, after, upTo, func(message *jetstream.RawStreamMsg) error {
			after++
			if message.Sequence != after || l.Err() != nil {
				return errStop
			}
			fact, err := decodeFact(message.Data, message.Sequence)
			ahead <- decoded{fact, err}
			return nil
		})
	}()
	for next := range ahead {
		l.fold(next.fact, next.err)
	}
	l.announce()
	return cmp.Or(l.Err(), err)
}

// fold ends the log if the fact could not be decoded, or cannot be applied.
func (l *Log) fold(fact events.Event, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && l.Err() == nil {
		err = cmp.Or(l.state.Apply(fact), l.state.Archive(leftOpen))
	}
	if err != nil {
		l.end(err)
	}
	if l.Err() != nil {
		return
	}
	for feed := range l.feeds {
		feed.add(fact)
	}
}

// announce wakes those who wait.
func (l *Log) announce() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.changed)
	l.changed = make(chan struct{})
	for feed := range l.feeds {
		feed.nudge()
	}
}

func decodeFact(data []byte, sequence uint64) (fact events.Event, err error) {
	err = fact.UnmarshalJSON(data)
	if err != nil {
		err = fmt.Errorf("fact %d of the log is damaged: %w", sequence, err)
	}
	fact.Sequence = sequence
	return fact, err
}
