package eventlog

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/pkg/events"
)

// checkEvery is how often the end of the log is asked for. Only that finds a missed fact which is the newest.
const checkEvery = time.Second

// unarchivedJobs is how many finished jobs stay out of the archive: more than the matcher learns from.
const unarchivedJobs = 2500

// follow folds facts as the stream republishes them, and fetches those that it misses. A consumer
// would live on one server, and after that one's loss need a second election to be made again.
func (l *Log) follow() error {
	subscription, err := l.conn.Subscribe("berth.event.>", l.receive)
	if err != nil {
		return err
	}
	go func() {
		defer func() { _ = subscription.Unsubscribe() }()
		ticks := time.Tick(checkEvery)
		for {
			select {
			case <-ticks:
				_ = l.CatchUp(l.ended) // a permanent error has ended the log, and any other is tried again
			case <-l.ended.Done():
				return
			}
		}
	}()
	return nil
}

// announceEvery bounds how many facts of a burst are folded before those who wait are woken.
const announceEvery = 256

// receive folds a republished fact, after any that were missed before it.
func (l *Log) receive(message *nats.Msg) {
	defer l.announceAfterBurst(message.Sub)
	sequence, err := strconv.ParseUint(message.Header.Get(jetstream.SequenceHeader), 10, 64)
	if err != nil || message.Header.Get(jetstream.StreamHeader) != streams.Log {
		return // such as a fact about a member, which the log does not store
	}
	l.unannounced++
	if sequence > l.Sequence()+1 {
		_ = l.fetch(l.ended) // a permanent error has ended the log, and any other is tried again
	}
	l.folding.Lock()
	defer l.folding.Unlock()
	if sequence == l.Sequence()+1 {
		l.fold(decodeFact(message.Data, sequence))
	}
}

// announceAfterBurst wakes the services once for a burst of facts, so that they decide on all of them together.
func (l *Log) announceAfterBurst(subscription *nats.Subscription) {
	pending, _, _ := subscription.Pending() // it includes the message that is being handled
	if l.unannounced > 0 && (pending <= 1 || l.unannounced == announceEvery) {
		l.unannounced = 0
		l.announce()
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
		switch {
		case err != nil:
			return err
		case stored.NumDeleted > 0:
			l.end(fmt.Errorf("fact %d is missing from the log; %s", folded+1, restoreAdvice))
			return l.Err()
		case stored.FirstSeq <= folded+1:
			return fmt.Errorf("the server does not give out fact %d of the log", folded+1)
		}
	}
	return err
}

// replay folds the facts after a sequence, as far as they have no gap. It decodes ahead on another goroutine.
func (l *Log) replay(ctx context.Context, after, upTo uint64) (err error) {
	type decoded struct {
		fact events.Event
		err  error
	}
	ahead := make(chan decoded, 256)
	go func() {
		defer close(ahead)
		err = streams.Scan(ctx, l.stream, after, upTo, func(message *jetstream.RawStreamMsg) error {
			after++
			if message.Sequence != after || l.Err() != nil {
				return streams.ErrStop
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
		err = cmp.Or(l.state.Apply(fact), l.state.Archive(unarchivedJobs))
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
		feed.notify()
	}
}
