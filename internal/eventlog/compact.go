package eventlog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	// DefaultFacts is how many facts the log keeps at least, unless the settings say otherwise.
	DefaultFacts = 500_000
	// Between two snapshots lie a twentieth to a fifth of the facts that are kept.
	mostSnapshotsPerLog, leastSnapshotsPerLog = 20, 5
	// factsPerRecord is how many facts a start can replay in the time that a snapshot spends on one record.
	factsPerRecord = 2
	compactRetry   = 10 * time.Second
)

// KeepCompact takes snapshots and trims the log until ctx ends. A failure loses nothing, so it only warns of one.
func (l *Log) KeepCompact(ctx context.Context, keep int, warn func(error)) {
	var newest, every uint64
	isDue := func(st *state.State) bool {
		every = uint64(max(1, min(keep/leastSnapshotsPerLog, max(keep/mostSnapshotsPerLog, factsPerRecord*st.Records()))))
		return st.Sequence >= newest+every
	}
	for l.Wait(ctx, isDue) == nil {
		var err error
		newest, err = l.Compact(ctx, uint64(keep), every)
		if err != nil && ctx.Err() == nil {
			warn(err)
			select {
			case <-time.After(compactRetry):
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// Compact takes a snapshot if the newest is so many facts old, and returns the sequence of the newest.
// It then drops what the older of two snapshots covers, but for keep facts. All that it goes by
// only ever moves forward, so it needs no fence.
func (l *Log) Compact(ctx context.Context, keep, every uint64) (newest uint64, err error) {
	kept, err := createSnapshots(ctx, l.js)
	if err != nil {
		return 0, err
	}
	manifests, err := kept.list(ctx)
	if err == nil && (len(manifests) == 0 || l.Sequence() >= manifests[0].Sequence+every) {
		var snapshot *state.Snapshot
		l.Read(func(st *state.State) { snapshot = st.Snapshot() })
		var packed []byte
		packed, err = pack(snapshot)
		if err == nil {
			err = kept.store(ctx, l.id, snapshot.Sequence(), packed)
		}
		if err == nil {
			manifests, err = kept.list(ctx)
		}
	}
	if err != nil || len(manifests) == 0 {
		return 0, err
	} else if newest = manifests[0].Sequence; len(manifests) == 1 {
		return newest, nil
	}
	if err := l.trim(ctx, min(manifests[1].Sequence, newest-min(newest, keep))); err != nil {
		return newest, fmt.Errorf("trim the log: %w", err)
	}
	return newest, kept.stream.Purge(ctx, jetstream.WithPurgeSequence(min(manifests[0].First, manifests[1].First)))
}

// trim never takes a service's fence, since that of an instance which has yet to write would then pass. It first
// moves each that is in the way, with a checkpoint.
func (l *Log) trim(ctx context.Context, through uint64) error {
	var writers map[string]state.Writer
	l.Read(func(st *state.State) { writers = st.Writers() })
	for service, writer := range writers {
		if writer.Fence > through {
			continue
		}
		id := "checkpoint-" + strings.ToLower(rand.Text())
		checkpoint := events.Event{ID: id, CausationID: id, Time: time.Now().UTC(), Team: events.FleetTeam, Subject: service, Data: &events.ServiceCheckpointed{Service: service}}
		standIn := Writer{log: l, service: service, fence: writer.Fence}
		if _, err := standIn.write(ctx, []events.Event{checkpoint}); errors.Is(err, ErrDeposed) {
			through = writer.Fence - 1
		} else if err != nil {
			return err
		}
	}
	if through == 0 {
		return nil
	}
	return l.stream.Purge(ctx, jetstream.WithPurgeSequence(through+1))
}
