package eventlog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/pkg/events"
)

// DefaultFacts is how many facts the log keeps at least, unless the settings say otherwise.
const DefaultFacts = 500_000

const compactRetryPause = 10 * time.Second

// snapshotInterval is how many facts lie between two snapshots: a twentieth to a fifth of those that are kept.
// Within that, a larger state gets fewer snapshots, since each costs more.
func snapshotInterval(st *state.State, keep int) uint64 {
	// A start can replay this many facts in the time that a snapshot spends on one record.
	const factsPerRecord = 2
	interval := max(keep/20, factsPerRecord*st.Records())
	return uint64(max(1, min(interval, keep/5)))
}

// KeepCompact takes snapshots and trims the log until ctx ends. A failure loses nothing, so it only warns of one.
func (l *Log) KeepCompact(ctx context.Context, keep int, warn func(error)) {
	var newest, interval uint64
	isDue := func(st *state.State) bool {
		interval = snapshotInterval(st, keep)
		return st.Sequence >= newest+interval
	}
	compact := func() (uint64, error) { return l.Compact(ctx, uint64(keep), interval) }
	isOpen := func(error) bool { return l.Err() == nil }
	notify := backoff.WithNotify(func(err error, _ time.Duration) { warn(err) })
	for l.Wait(ctx, isDue) == nil {
		var err error
		newest, err = retry.While(ctx, isOpen, compactRetryPause, compact, notify)
		if err != nil {
			return
		}
	}
}

// Compact takes a snapshot if the newest is interval facts old, and returns the sequence of the newest. It then
// trims the facts that the older of the two newest snapshots covers, but for keep of them. It needs no fence, since
// all that it goes by only ever moves forward.
func (l *Log) Compact(ctx context.Context, keep, interval uint64) (newest uint64, err error) {
	store, err := createSnapshotStore(ctx, l.js)
	if err != nil {
		return 0, err
	}
	manifests, err := store.list(ctx)
	if err != nil {
		return 0, err
	}
	if len(manifests) == 0 || l.Sequence() >= manifests[0].Sequence+interval {
		if err := l.takeSnapshot(ctx, store); err != nil {
			return 0, err
		}
		manifests, err = store.list(ctx)
	}
	if err != nil || len(manifests) == 0 {
		return 0, err
	}
	newest = manifests[0].Sequence
	if len(manifests) == 1 {
		return newest, nil
	}
	if err := l.trim(ctx, min(manifests[1].Sequence, newest-min(newest, keep))); err != nil {
		return newest, fmt.Errorf("trim the log: %w", err)
	}
	firstNeeded := min(manifests[0].First, manifests[1].First)
	return newest, store.stream.Purge(ctx, jetstream.WithPurgeSequence(firstNeeded))
}

func (l *Log) takeSnapshot(ctx context.Context, store snapshotStore) error {
	snapshot := l.snapshot(ctx)
	compressed, err := compress(snapshot)
	if err != nil {
		return err
	}
	return store.put(ctx, l.id, snapshot.Sequence(), snapshot.LastMessage(), compressed)
}

// trim removes the facts up to a sequence, but never a service's fence: on an empty subject, a stale instance that
// expects sequence 0 could write. So it first moves each fence that is in the way, with a checkpoint.
func (l *Log) trim(ctx context.Context, through uint64) error {
	var writers map[string]state.Writer
	l.Read(func(st *state.State) { writers = st.Writers() })
	for service, writer := range writers {
		if writer.Fence > through {
			continue
		}
		err := l.writeCheckpoint(ctx, service, writer.Fence)
		if errors.Is(err, ErrDeposed) {
			through = writer.Fence - 1
		} else if err != nil {
			return err
		}
	}
	var firstKept uint64
	l.Read(func(st *state.State) {
		firstKept = st.MessageOf(min(through, st.Sequence))
		if st.LastFactOf(firstKept) <= through {
			firstKept++
		}
	})
	if firstKept <= 1 {
		return nil
	}
	return l.stream.Purge(ctx, jetstream.WithPurgeSequence(firstKept))
}

// writeCheckpoint moves a service's fence to the end of the log, unless it has moved already.
func (l *Log) writeCheckpoint(ctx context.Context, service string, fence uint64) error {
	id := "checkpoint-" + strings.ToLower(rand.Text())
	writer := Writer{log: l, service: service, fence: fence}
	_, err := writer.write(ctx, []events.Event{{
		ID:          id,
		CausationID: id,
		Time:        time.Now().UTC(),
		Team:        events.FleetTeam,
		Subject:     service,
		Data:        &events.ServiceCheckpointed{Service: service},
	}})
	return err
}
