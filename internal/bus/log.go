package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Log follows the log and keeps its fold. All the services in a process share one.
type Log struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	stream jetstream.Stream
	id     string
	stop   func()

	// ended is cancelled, with the cause, when the fold can go no further.
	ended context.Context
	end   context.CancelCauseFunc

	mu      sync.RWMutex
	state   *state.State
	changed chan struct{} // closed and replaced by each fact
	feeds   map[*Feed]bool
}

var errClosed = errors.New("the log is closed")

// Open creates the log if there is none, and returns once it has been replayed.
func Open(ctx context.Context, conn *nats.Conn) (*Log, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	stream, err := ensureStream(ctx, js, logConfig())
	if err != nil {
		return nil, err
	}
	config := stream.CachedInfo().Config
	if err := checkLog(config); err != nil {
		return nil, err
	}
	// The fold meets a gap only at the fact after it, and would wait for ever at one that ends the log.
	if missing := stream.CachedInfo().State.NumDeleted; missing > 0 {
		return nil, fmt.Errorf("%d facts are missing from the log, so the state cannot be rebuilt; restore the stream", missing)
	}
	l := &Log{
		conn: conn, js: js, stream: stream, id: config.Metadata[idKey],
		state: state.New(), changed: make(chan struct{}), feeds: map[*Feed]bool{},
	}
	l.ended, l.end = context.WithCancelCause(context.Background())
	consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{InactiveThreshold: time.Minute})
	if err != nil {
		return nil, fmt.Errorf("read the log: %w", err)
	}
	consuming, err := consumer.Consume(l.fold, jetstream.PullHeartbeat(2*time.Second))
	if err != nil {
		return nil, fmt.Errorf("read the log: %w", err)
	}
	l.stop = consuming.Stop
	if err := l.CatchUp(ctx); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// ID tells this log from any other, such as one that was made after a wipe.
func (l *Log) ID() string { return l.id }

// Close stops following the log.
func (l *Log) Close() {
	l.stop()
	l.end(errClosed)
}

// Err says why the fold has stopped, or is nil.
func (l *Log) Err() error { return context.Cause(l.ended) }

func (l *Log) fold(message jetstream.Msg) {
	metadata, err := message.Metadata()
	if err != nil || l.Err() != nil {
		return
	}
	fact, err := decodeFact(message.Data(), metadata.Sequence.Stream)

	l.mu.Lock()
	defer l.mu.Unlock()
	if next := l.state.Sequence + 1; fact.Sequence < next {
		return
	} else if fact.Sequence > next {
		err = fmt.Errorf("facts %d to %d are missing from the log, so the state cannot be rebuilt; restore the stream", next, fact.Sequence-1)
	}
	if err == nil {
		err = l.state.Apply(fact)
	}
	if err != nil {
		l.end(err)
		return
	}
	close(l.changed)
	l.changed = make(chan struct{})
	for feed := range l.feeds {
		feed.add(fact)
	}
}

func decodeFact(data []byte, sequence uint64) (fact events.Event, err error) {
	if err = fact.UnmarshalJSON(data); err != nil {
		err = fmt.Errorf("fact %d of the log is damaged: %w", sequence, err)
	}
	fact.Sequence = sequence
	return fact, err
}

// Read calls read with the state, which stands still until it returns.
func (l *Log) Read(read func(*state.State)) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	read(l.state)
}

// Wait returns once a condition on the state holds.
func (l *Log) Wait(ctx context.Context, holds func(*state.State) bool) error {
	for {
		l.mu.RLock()
		done, changed := holds(l.state), l.changed
		l.mu.RUnlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-l.ended.Done():
			return l.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// WaitFor returns once the fold has reached a sequence.
func (l *Log) WaitFor(ctx context.Context, sequence uint64) error {
	return l.Wait(ctx, func(st *state.State) bool { return st.Sequence >= sequence })
}

// CatchUp returns once the fold has every fact that was stored before the call.
func (l *Log) CatchUp(ctx context.Context) error {
	stored, err := l.stored(ctx)
	if err != nil {
		return err
	}
	if l.sequence() == 0 && stored.FirstSeq > 1 {
		return fmt.Errorf("the first %d facts are missing from the log, so the state cannot be rebuilt; restore the stream", stored.FirstSeq-1)
	}
	return l.WaitFor(ctx, stored.LastSeq)
}

func (l *Log) sequence() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.state.Sequence
}

func (l *Log) stored(ctx context.Context) (jetstream.StreamState, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	folded := l.sequence()
	// A fresh handle, because Info writes to the one that it is called on.
	stream, err := l.js.Stream(ctx, LogStream)
	if err != nil {
		return jetstream.StreamState{}, fmt.Errorf("ask for the end of the log: %w", err)
	}
	info := stream.CachedInfo()
	if info.Config.Metadata[idKey] != l.id {
		l.end(errors.New("the log has been replaced by another; restart berth"))
	} else if info.State.LastSeq < folded {
		l.end(fmt.Errorf("the log has gone back from fact %d to %d, as after a restore; restart berth", folded, info.State.LastSeq))
	}
	return info.State, l.Err()
}

// Feed collects the facts that are folded after it is opened.
type Feed struct {
	log   *Log
	wake  chan struct{}
	mu    sync.Mutex
	facts []events.Event
}

// Feed opens a feed. The caller closes it.
func (l *Log) Feed() *Feed {
	feed := &Feed{log: l, wake: make(chan struct{}, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.feeds[feed] = true
	return feed
}

// Wake receives when there may be facts to take.
func (f *Feed) Wake() <-chan struct{} { return f.wake }

// Take returns the facts since the last call. Within Read, that is all that the state reflects.
func (f *Feed) Take() []events.Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	facts := f.facts
	f.facts = nil
	return facts
}

// Close ends the feed.
func (f *Feed) Close() {
	f.log.mu.Lock()
	defer f.log.mu.Unlock()
	delete(f.log.feeds, f)
}

func (f *Feed) add(fact events.Event) {
	f.mu.Lock()
	f.facts = append(f.facts, fact)
	f.mu.Unlock()
	select {
	case f.wake <- struct{}{}:
	default:
	}
}
