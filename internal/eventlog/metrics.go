package eventlog

import (
	"context"

	"github.com/berth/berth/internal/eventlog/streams"
)

// Lag estimates how many stored facts the fold has yet to take in, by how many its messages have had so far.
func (l *Log) Lag(ctx context.Context) (uint64, error) {
	stored, err := l.stored(ctx)
	folded := l.LastMessage()
	return (stored.LastSeq - min(stored.LastSeq, folded)) * max(1, l.Sequence()/max(1, folded)), err
}

// StreamBytes returns what each of berth's streams takes on a server. It leaves out any that does not answer.
func (l *Log) StreamBytes(ctx context.Context) map[string]uint64 {
	sizes := map[string]uint64{}
	for _, name := range []string{streams.Log, streams.Output, streams.Snapshots} {
		stream, err := l.js.Stream(ctx, name)
		if err == nil {
			sizes[name] = stream.CachedInfo().State.Bytes
		}
	}
	return sizes
}
