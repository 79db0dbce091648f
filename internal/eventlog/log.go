package eventlog

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
)

// Log follows the log and keeps its fold. All the services in a process share one.
type Log struct {
	conn    *nats.Conn
	js      jetstream.JetStream
	stream  jetstream.Stream
	id, era string

	// ended is cancelled, with the cause, when the fold can go no further.
	ended context.Context
	end   context.CancelCauseFunc

	folding sync.Mutex // held by whoever brings facts in
	heard   int        // facts that hear has yet to announce

	mu       sync.RWMutex
	state    *state.State
	changed  chan struct{} // closed and replaced by each announcement
	feeds    map[*Feed]bool
	warnings []string
}

var errClosed = errors.New("the log is closed")

// Open creates the log if there is none, and returns once its newest snapshot and the facts after that have been folded.
// Its state carries the given rules, for the cores that decide on it.
func Open(ctx context.Context, conn *nats.Conn, rules jobspec.KindRules) (*Log, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	stream, err := openLogStream(ctx, js)
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	l := &Log{
		conn: conn, js: js, stream: stream, id: info.Config.Metadata[idKey], era: info.Config.Metadata[eraKey],
		state: state.New(), changed: make(chan struct{}), feeds: map[*Feed]bool{},
	}
	l.state.Rules = rules
	l.ended, l.end = context.WithCancelCause(context.Background())
	err = l.loadSnapshot(ctx)
	if err == nil {
		err = l.fetch(ctx)
	}
	if err == nil {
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

// Rank orders takeovers for those who outlive a restore, after which sequences come a second time.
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
	for folded := l.Sequence(); err == nil && folded < stored.LastSeq; folded = l.Sequence() {
		// They are on their way, unless a server went down or the connection dropped.
		underWay, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		stalled := l.WaitFor(underWay, stored.LastSeq) != nil && l.Sequence() == folded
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

// stored asks the stream's leader how far the log goes.
func (l *Log) stored(ctx context.Context) (jetstream.StreamState, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout(l.conn))
	defer cancel()
	folded := l.Sequence()
	// A fresh handle, because Info writes to the one that it is called on.
	stream, err := l.js.Stream(ctx, LogStream)
	if err != nil {
		return jetstream.StreamState{}, errors.Join(l.Err(), fmt.Errorf("ask for the end of the log: %w", err))
	}
	switch info := stream.CachedInfo(); {
	case info.Config.Metadata[idKey] != l.id || info.Config.Metadata[eraKey] != l.era:
		l.end(errors.New("the log has been replaced by another; restart berth"))
	case info.Config.Replicas > 1 && (!isFromLeader(info) || info.State.LastSeq < folded):
		return info.State, errNoLeader // a server that is behind answers while there is none
	case info.State.LastSeq < folded:
		l.end(fmt.Errorf("the log has gone back from fact %d to %d; %s", folded, info.State.LastSeq, restoreAdvice))
	}
	return stream.CachedInfo().State, l.Err()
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
