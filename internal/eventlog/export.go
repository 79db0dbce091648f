package eventlog

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Export is the log at one moment, as a backup needs it.
type Export struct {
	// Snapshot is the compressed state after the fact that tails give this Position.
	Snapshot []byte
	Position uint64
	// First and Last are the oldest message that the stream had, and the newest that the snapshot has.
	First, Last uint64
	Jobs        int
	Taken       time.Time
}

// Export takes a snapshot that has every fact which was stored before the call.
func (l *Log) Export(ctx context.Context) (Export, error) {
	// The log's start is read before the snapshot is taken, so that the facts between include each service's fence.
	stored, err := l.stored(ctx)
	if err != nil {
		return Export{}, err
	}
	if err := l.CatchUp(ctx); err != nil {
		return Export{}, err
	}
	export := Export{First: max(1, stored.FirstSeq)}
	var snapshot *state.Snapshot
	l.Read(func(st *state.State) {
		snapshot = st.Snapshot()
		export.Position, export.Last = st.LastPosition(st.Sequence), st.LastMessage()
		for _, entry := range st.Entries() {
			if members := entry.Submission(); members != nil {
				export.Jobs += members.Indices.Len()
			} else {
				export.Jobs++
			}
		}
		export.Taken = time.Now().UTC()
	})
	export.Snapshot, err = compress(snapshot)
	return export, err
}

// CheckSnapshot reads the snapshot of an Export through.
func CheckSnapshot(snapshot []byte) error {
	_, err := decompress(bytes.NewReader(snapshot), state.Check)
	return err
}

// MarkRestoring returns the settings with which a restore creates the log's stream, given those that it had.
// No service opens such a log until FinishRestore.
func MarkRestoring(config jetstream.StreamConfig) jetstream.StreamConfig {
	era, _ := strconv.ParseInt(config.Metadata[eraKey], 10, 64) // 0 before the first restore
	metadata := map[string]string{}
	maps.Copy(metadata, config.Metadata)
	metadata[restoringKey] = "true"
	metadata[eraKey] = strconv.FormatInt(max(era+1, time.Now().Unix()), 10)
	config.Metadata = metadata
	config.RePublish = nil // at format level 1, that would reach subscribers
	return config
}

// IsRestoring reports whether these are the settings of a log whose restore has not finished.
func IsRestoring(config jetstream.StreamConfig) bool { return config.Metadata[restoringKey] != "" }

// FinishRestore makes a log whose messages have been restored ready for use. Amend is given the state
// in the snapshot, and returns the facts that are to follow it.
func FinishRestore(
	ctx context.Context,
	js jetstream.JetStream,
	snapshot []byte,
	amend func(*state.State) ([]events.Event, error),
) error {
	stream, err := js.Stream(ctx, streams.Log)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	st, err := decompress(bytes.NewReader(snapshot), state.Load)
	if err != nil {
		return err
	}
	last := st.LastMessage()
	if info.State.LastSeq != last {
		return fmt.Errorf("the restored log ends at message %d, and the backup's at %d", info.State.LastSeq, last)
	}
	store, err := createSnapshotStore(ctx, js)
	if err != nil {
		return err
	}
	if err := store.put(ctx, info.Config.Metadata[streams.IDKey], st.Sequence, last, snapshot); err != nil {
		return err
	}
	facts, err := amend(st)
	if err != nil {
		return err
	}
	writer, err := OpenConditional(ctx, js.Conn(), "restore")
	if err != nil {
		return err
	}
	if err := writer.Append(ctx, append(st.Raise(facts), facts...)); err != nil {
		return err
	}
	// Subscribers must not get the old facts again.
	if err := markPublished(ctx, js.Conn(), st.Sequence); err != nil {
		return err
	}
	delete(info.Config.Metadata, restoringKey)
	info.Config.RePublish = logConfig().RePublish
	_, err = js.UpdateStream(ctx, info.Config)
	return err
}
