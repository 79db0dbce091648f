package eventlog

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
)

// Log follows the log and keeps its fold. All the services in a process share one.
type Log struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	stream jetstream.Stream
	id     string
	era    string // see eraKey
	// isReplicated is as of when the log was opened.
	isReplicated bool
	takesRecords atomic.Bool
	firstMessage atomic.Uint64 // the oldest that the stream had when it was last asked

	// ended is cancelled, with the cause, when the fold can go no further.
	ended context.Context
	end   context.CancelCauseFunc

	folding     sync.Mutex // held while facts are brought into the state
	unannounced int        // facts that receive has folded without waking anyone
	unarchived  int        // how many ended jobs the fold leaves open
	isOpen      bool

	mu       sync.RWMutex
	state    *state.State
	changed  chan struct{} // closed and replaced by each announcement
	feeds    map[*Feed]bool
	warnings []string

	hasWriters atomic.Bool
	view       atomic.Pointer[view]
}

var errClosed = errors.New("the log is closed")

// Open creates the log if there is none. It returns once it has loaded the newest snapshot and folded the rest.
// The state carries the given rules, for the cores that decide on it.
func Open(ctx context.Context, conn *nats.Conn, rules jobspec.KindRules) (*Log, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	stream, err := openStream(ctx, js)
	if err != nil {
		return nil, err
	}
	metadata := stream.CachedInfo().Config.Metadata
	l := &Log{
		conn:    conn,
		js:      js,
		stream:  stream,
		id:      metadata[streams.IDKey],
		era:     metadata[eraKey],
		state:   state.New(),
		changed: make(chan struct{}),
		feeds:   map[*Feed]bool{},
	}
	l.state.Rules = rules
	l.unarchived = unarchivedAtStart
	l.isReplicated = stream.CachedInfo().Config.Replicas > 1
	l.ended, l.end = context.WithCancelCause(context.Background())
	err = l.loadSnapshot(ctx)
	if err == nil {
		err = l.fetch(ctx)
	}
	if err == nil {
		l.isOpen = true
		err = l.follow()
	}
	if err == nil {
		err = l.CatchUp(ctx)
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// ID tells this log from any other, such as one that was made after a wipe. A restore keeps it.
func (l *Log) ID() string { return l.id }

// Rank turns the sequence of a takeover into a number that grows across restores too. A restore makes the log
// use its sequences again, and agents, which outlive it, must still tell a later takeover from an earlier one.
func (l *Log) Rank(takeover uint64) uint64 {
	era, _ := strconv.ParseUint(l.era, 10, 32) // 0 before the first restore
	return era<<32 + takeover
}

// Warnings tells of damage that the log could work around.
func (l *Log) Warnings() []string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.warnings
}

// Close stops following the log.
func (l *Log) Close() { l.end(errClosed) }

// Err says why the fold has stopped, or is nil.
func (l *Log) Err() error { return context.Cause(l.ended) }

// Read calls read with the state, which does not change until it returns.
func (l *Log) Read(read func(*state.State)) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	read(l.state)
}

// Wait returns once a condition on the state holds.
func (l *Log) Wait(ctx context.Context, holds func(*state.State) bool) error {
	for {
		l.mu.RLock()
		done := holds(l.state)
		changed := l.changed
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

func (l *Log) waitForMessage(ctx context.Context, message uint64) error {
	return l.Wait(ctx, func(st *state.State) bool { return st.LastMessage() >= message })
}

// CatchUp returns once the state has every fact that was stored before the call.
func (l *Log) CatchUp(ctx context.Context) error {
	stored, err := l.stored(ctx)
	for err == nil {
		folded := l.LastMessage()
		if folded >= stored.LastSeq {
			break
		}
		// The facts are on their way, unless a server went down or the connection dropped.
		briefly, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		stalled := l.waitForMessage(briefly, stored.LastSeq) != nil && l.LastMessage() == folded
		cancel()
		if stalled {
			err = l.fetch(ctx)
		}
	}
	return err
}

// Sequence is that of the newest fact that has been folded.
func (l *Log) Sequence() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.state.Sequence
}

// LastMessage is the stream's sequence of the newest message that has been folded.
func (l *Log) LastMessage() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.state.LastMessage()
}

// stored asks the stream's leader how far the log goes. It ends the log if that is not the one that was folded.
func (l *Log) stored(ctx context.Context) (jetstream.StreamState, error) {
	timeout := streams.Timeout
	if l.isReplicated {
		timeout = time.Second // a question to a leader that has gone is never answered
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	folded := l.LastMessage()
	// A fresh handle, because Info writes to the one that it is called on.
	stream, err := l.js.Stream(ctx, streams.Log)
	if err != nil {
		return jetstream.StreamState{}, errors.Join(l.Err(), fmt.Errorf("ask for the end of the log: %w", err))
	}
	info := stream.CachedInfo()
	switch {
	case info.Config.Metadata[streams.IDKey] != l.id || info.Config.Metadata[eraKey] != l.era:
		l.end(errors.New("the log has been replaced by another; restart berth"))
	case info.Config.Replicas > 1 && (!isFromLeader(info) || info.State.LastSeq < folded):
		return info.State, streams.ErrNoLeader // a server that is behind answers while there is none
	case info.State.LastSeq < folded:
		l.end(fmt.Errorf("the log has gone back from message %d to %d; %s",
			folded, info.State.LastSeq, restoreAdvice))
	}
	if takesRecords(info.Config) {
		l.takesRecords.Store(true)
	}
	l.firstMessage.Store(info.State.FirstSeq)
	return info.State, l.Err()
}

// isFromLeader reports whether a majority still follows the server that has answered. One that is cut off
// takes itself for the leader for some 20 s, and the others choose a new one after 4 s at the soonest.
func isFromLeader(info *jetstream.StreamInfo) bool {
	if info.Cluster == nil || info.Cluster.Leader == "" {
		return false
	}
	followers := 0
	for _, peer := range info.Cluster.Replicas {
		if !peer.Offline && peer.Active > 0 && peer.Active < 3*time.Second {
			followers++
		}
	}
	return followers >= info.Config.Replicas/2
}
