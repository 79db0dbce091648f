package eventlog

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/state"
)

// A backup is gzip over lines of JSON: its summary, then for each stream its settings and its
// messages, and last a line that says that it is whole. It has messages rather than a server's
// files, so one server's backup restores to a cluster.
const backupVersion = 1

// Summary says what a backup has.
type Summary struct {
	Version  int       `json:"version"`
	Format   int       `json:"format"`
	Taken    time.Time `json:"taken"`
	Sequence uint64    `json:"sequence"`
	Jobs     int       `json:"jobs"`
}

type backupHead struct {
	Summary
	// Files are those of the home, by their paths within it.
	Files    map[string][]byte `json:"files"`
	Snapshot []byte            `json:"snapshot"`
}

type backupLine struct {
	Stream  *jetstream.StreamConfig `json:"stream,omitzero"`
	Subject string                  `json:"subject,omitzero"`
	Header  nats.Header             `json:"header,omitzero"`
	Data    []byte                  `json:"data,omitzero"`
	End     bool                    `json:"end,omitzero"`
}

// ErrOvertaken says that the log was trimmed under a backup, which should then be taken again.
var ErrOvertaken = errors.New("the log was trimmed while it was copied")

// ExpectLog keeps a backup from beginning a log, which would pass for a stack and block a restore.
func ExpectLog(ctx context.Context, conn *nats.Conn) error {
	js, err := jetstream.New(conn)
	if err == nil {
		_, err = js.Stream(ctx, LogStream)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return errors.New("the server has no log, so there is nothing to back up")
	}
	return err
}

// Backup writes the state as it is now, the facts that are kept of those that led to it, and
// berth's other streams as they are a moment later. Services work on meanwhile.
func (l *Log) Backup(ctx context.Context, w io.Writer, files map[string][]byte, withOutput bool) (summary Summary, err error) {
	// Before the snapshot, so that it has each service's newest fact.
	stored, err := l.stored(ctx)
	if err == nil {
		err = l.CatchUp(ctx)
	}
	if err != nil {
		return summary, err
	}
	var snapshot *state.Snapshot
	l.Read(func(st *state.State) {
		snapshot, summary = st.Snapshot(), Summary{backupVersion, state.Format, time.Now().UTC(), st.Sequence, len(st.Entries())}
	})
	packed, err := pack(snapshot)
	if err != nil {
		return summary, err
	}
	zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
	lines := json.NewEncoder(zip)
	if err := lines.Encode(backupHead{summary, files, packed}); err != nil {
		return summary, err
	}
	first := max(1, stored.FirstSeq)
	if count, err := copyStream(ctx, lines, l.stream, first, summary.Sequence); err != nil {
		return summary, err
	} else if first+count != summary.Sequence+1 {
		return summary, ErrOvertaken
	}
	names, err := streamNames(ctx, l.js)
	for _, name := range names {
		if err != nil || name == LogStream || name == SnapshotStream || (name == OutputStream && !withOutput) {
			continue
		}
		var stream jetstream.Stream
		stream, err = FromLeader(ctx, l.js, name)
		if err == nil {
			_, err = copyStream(ctx, lines, stream, 0, 0)
		}
	}
	if err != nil {
		return summary, err
	}
	return summary, errors.Join(lines.Encode(backupLine{End: true}), zip.Close())
}

// streamNames lists berth's streams and buckets.
func streamNames(ctx context.Context, js jetstream.JetStream) (names []string, err error) {
	lister := js.StreamNames(ctx)
	for name := range lister.Name() {
		if strings.HasPrefix(strings.TrimPrefix(name, "KV_"), "BERTH_") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, lister.Err()
}

// copyStream copies the log from one sequence to another. With first 0 it copies any other stream whole.
func copyStream(ctx context.Context, lines *json.Encoder, stream jetstream.Stream, first, last uint64) (count uint64, err error) {
	config, after := stream.CachedInfo().Config, first-1
	isBucket := strings.HasPrefix(config.Name, "KV_")
	config.FirstSeq, config.AllowDirect = first, isBucket
	if first == 0 {
		after, last = 0, stream.CachedInfo().State.LastSeq
	}
	visit := func(message *jetstream.RawStreamMsg) error {
		maps.DeleteFunc(message.Header, func(key string, _ []string) bool { return strings.HasPrefix(key, "Nats-") })
		count++
		return lines.Encode(backupLine{Subject: message.Subject, Header: message.Header, Data: message.Data})
	}
	if err := lines.Encode(backupLine{Stream: &config}); err != nil {
		return 0, err
	}
	err = scan(ctx, stream, after, last, visit)
	// A value that was replaced before it was reached is now further on.
	for more := isBucket; more && err == nil; {
		last, more, err = ReadPage(ctx, stream, ">", last, ^uint64(0), visit)
	}
	if err != nil {
		return count, fmt.Errorf("copy %s: %w", config.Name, err)
	}
	return count, nil
}
