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
	"github.com/berth/berth/internal/state"
)

// checkEvery is how often the end of the log is asked for. Only that finds a missed fact which is the newest.
const checkEvery = time.Second

const (
	// unarchivedJobs is how many finished jobs stay out of the archive: more than the matcher learns from.
	unarchivedJobs = 2500
	// unarchivedAtStart is more, so that a start need not compress what it replays.
	// Each later fact archives one more.
	unarchivedAtStart = 25_000
)

// follow folds messages as the stream republishes them, and fetches those that it misses. A consumer
// would live on one server, and after that one's loss need a second election to be made again.
func (l *Log) follow() error {
	stored, err := l.conn.Subscribe(storedSubjects, l.receive)
	var direct *nats.Subscription
	if err == nil && !l.TakesRecords() {
		direct, err = l.conn.Subscribe("berth.event.>", l.receive)
	}
	if err != nil {
		return err
	}
	go func() {
		defer func() { _, _ = stored.Unsubscribe(), direct.Unsubscribe() }()
		ticks := time.Tick(checkEvery)
		for {
			select {
			case <-ticks:
				_ = l.CatchUp(l.ended) // a permanent error has ended the log, and any other is tried again
				if l.TakesRecords() {
					_ = direct.Unsubscribe() // there may be none
				}
			case <-l.ended.Done():
				return
			}
		}
	}()
	return nil
}

// announceEvery bounds how many facts of a burst are folded before those who wait are woken.
const announceEvery = 256

// receive folds a republished message, after any that were missed before it. It wakes the services once for a
// burst, so that they decide on all of it together.
func (l *Log) receive(message *nats.Msg) {
	sequence, err := strconv.ParseUint(message.Header.Get(jetstream.SequenceHeader), 10, 64)
	if err != nil || message.Header.Get(jetstream.StreamHeader) != streams.Log {
		sequence = 0 // the publisher has sent it
	}
	if sequence > l.LastMessage()+1 {
		_ = l.fetch(l.ended) // a permanent error has ended the log, and any other is tried again
	}
	l.folding.Lock()
	defer l.folding.Unlock()
	if sequence == l.LastMessage()+1 {
		facts, err := decodeMessage(message.Header, message.Data, l.Sequence())
		l.fold(facts, err)
		l.unannounced += max(1, len(facts))
	}
	pending, _, _ := message.Sub.Pending() // it includes the message that is being handled
	if l.unannounced > 0 && (pending <= 1 || l.unannounced >= announceEvery) {
		l.unannounced = 0
		l.announce()
	}
}

// fetch folds all that is stored. If the next message has been trimmed, it goes on from a snapshot.
func (l *Log) fetch(ctx context.Context) error {
	l.folding.Lock()
	defer l.folding.Unlock()
	stored, err := l.stored(ctx)
	for err == nil && l.LastMessage() < stored.LastSeq {
		folded := l.LastMessage()
		if folded+1 < stored.FirstSeq {
			err = l.loadSnapshot(ctx)
			continue
		}
		err = l.replay(ctx, folded, stored.LastSeq)
		if err != nil || l.LastMessage() > folded {
			continue
		}
		stored, err = l.stored(ctx)
		switch {
		case err != nil:
			return err
		case stored.NumDeleted > 0:
			l.end(fmt.Errorf("fact %d is missing from the log; %s", l.Sequence()+1, restoreAdvice))
			return l.Err()
		case stored.FirstSeq <= folded+1:
			return fmt.Errorf("the server does not give out fact %d of the log", l.Sequence()+1)
		}
	}
	return err
}

// replay folds the messages after one, as far as they have no gap. It decodes ahead on another goroutine.
func (l *Log) replay(ctx context.Context, after, upTo uint64) (err error) {
	type decoded struct {
		facts []Fact
		err   error
	}
	ahead := make(chan decoded, 64)
	sequence := l.Sequence()
	go func() {
		defer close(ahead)
		err = streams.Scan(ctx, l.stream, after, upTo, func(message *jetstream.RawStreamMsg) error {
			after++
			if message.Sequence != after || l.Err() != nil {
				return streams.ErrStop
			}
			facts, err := decodeMessage(message.Header, message.Data, sequence)
			sequence += uint64(len(facts))
			ahead <- decoded{facts, err}
			return nil
		})
	}()
	for next := range ahead {
		l.fold(next.facts, next.err)
	}
	l.announce()
	return cmp.Or(l.Err(), err)
}

// fold takes in one message. It ends the log if that could not be decoded, or cannot be applied.
func (l *Log) fold(facts []Fact, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err = cmp.Or(l.Err(), err)
	for i := 0; err == nil && i < len(facts); i++ {
		err = apply(l.state, &facts[i], l.unarchived)
		if l.isOpen {
			l.unarchived = max(unarchivedJobs, l.unarchived-1)
		}
	}
	if err != nil {
		l.end(err)
		return
	}
	l.state.EndMessage(len(facts))
	l.state.ForgetMessages(max(1, l.firstMessage.Load()) - 1)
	for feed := range l.feeds {
		feed.add(facts)
	}
}

func apply(st *state.State, fact *Fact, unarchived int) error {
	return cmp.Or(st.Apply(fact.Event), st.Archive(unarchived))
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
