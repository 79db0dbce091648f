package eventlog

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// A snapshot is stored as zstd, in parts under a subject of its own. Its manifest is stored once it has been read
// back. Unlike in an object store, trimming the stream also clears the parts that a crash has left.
const (
	manifestSubject = "berth.snapshot.whole"
	partBytes       = 512 << 10
)

type manifest struct {
	Format   int    `json:"format"`
	Log      string `json:"log"`      // the log's ID
	Sequence uint64 `json:"sequence"` // of the last fact that it has
	Message  uint64 `json:"message"`  // the last of the log's that it has
	Subject  string `json:"subject"`  // of its parts
	First    uint64 `json:"first"`    // where in the stream its parts begin
}

// permanentError is one that trying again will not cure.
type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

func isPermanent(err error) bool {
	_, permanent := errors.AsType[permanentError](err)
	return permanent
}

// snapshotStore is the stream of snapshots.
type snapshotStore struct {
	js     jetstream.JetStream
	stream jetstream.Stream
}

// createSnapshotStore allows no direct reads. They are faster, but with parts this large they make the server's
// memory creep up.
func createSnapshotStore(ctx context.Context, js jetstream.JetStream) (snapshotStore, error) {
	stream, err := streams.Ensure(ctx, js, jetstream.StreamConfig{
		Name:        streams.Snapshots,
		Description: "The two newest snapshots of the state",
		Subjects:    []string{"berth.snapshot.>"},
		Storage:     jetstream.FileStorage,
		Discard:     jetstream.DiscardNew,
	})
	return snapshotStore{js, stream}, err
}

// list returns the manifests, the newest first.
func (s snapshotStore) list(ctx context.Context) (manifests []manifest, err error) {
	err = streams.ReadAll(ctx, s.stream, manifestSubject, 0, streams.End, func(message *jetstream.RawStreamMsg) error {
		var m manifest
		if json.Unmarshal(message.Data, &m) != nil {
			return nil //nolint:nilerr // like a snapshot that was never finished
		}
		if m.Format > state.Format {
			return permanentError{state.TooNewError{What: "a snapshot", Level: m.Format}}
		}
		m.Message = cmp.Or(m.Message, m.Sequence) // as in format level 1
		manifests = append(manifests, m)
		return nil
	})
	slices.SortFunc(manifests, func(a, b manifest) int { return cmp.Compare(b.Message, a.Message) })
	return manifests, err
}

func (s snapshotStore) load(ctx context.Context, m manifest, share func(*events.Event)) (st *state.State, err error) {
	err = s.read(ctx, m, func(text io.Reader) (sequence uint64, err error) {
		st, err = state.LoadSharing(text, share)
		if err != nil {
			return 0, err
		}
		return st.Sequence, nil
	})
	return st, err
}

// read streams a snapshot's text to decode, which returns the sequence that it finds there.
func (s snapshotStore) read(ctx context.Context, m manifest, decode func(io.Reader) (uint64, error)) error {
	reader, writer := io.Pipe()
	var fetching errgroup.Group
	fetching.Go(func() error {
		defer func() { _ = writer.Close() }()
		pass := func(part *jetstream.RawStreamMsg) error {
			_, err := writer.Write(part.Data)
			return err
		}
		return streams.ReadAll(ctx, s.stream, m.Subject, m.First-1, streams.End, pass)
	})
	sequence, err := decompress(reader, decode)
	_ = reader.Close()
	if err := fetching.Wait(); err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	if err == nil && sequence != m.Sequence {
		err = fmt.Errorf("it has the state at fact %d", sequence)
	}
	if err != nil {
		return permanentError{fmt.Errorf("the snapshot at fact %d cannot be read: %w", m.Sequence, err)}
	}
	return nil
}

// put stores a compressed snapshot.
func (s snapshotStore) put(ctx context.Context, logID string, sequence, message uint64, snapshot []byte) error {
	m := manifest{Format: state.Format, Log: logID, Sequence: sequence, Message: message}
	m.Subject = "berth.snapshot.part." + rand.Text()
	for part := range slices.Chunk(snapshot, partBytes) {
		ack, err := s.js.Publish(ctx, m.Subject, part, jetstream.WithRetryAttempts(0))
		if err != nil {
			return s.abandon(ctx, m, err)
		}
		m.First = cmp.Or(m.First, ack.Sequence)
	}
	if err := s.read(ctx, m, state.Check); err != nil {
		return s.abandon(ctx, m, err)
	}
	data, err := json.Marshal(m)
	if err == nil {
		_, err = s.js.Publish(ctx, manifestSubject, data)
	}
	return err
}

// abandon removes a snapshot's parts, so that tries which fail do not fill the disk.
func (s snapshotStore) abandon(ctx context.Context, m manifest, cause error) error {
	_ = s.stream.Purge(ctx, jetstream.WithPurgeSubject(m.Subject)) // or the next trim takes them
	return fmt.Errorf("store a snapshot: %w", cause)
}

func compress(snapshot *state.Snapshot) ([]byte, error) {
	var compressed bytes.Buffer
	zip, _ := zstd.NewWriter(&compressed, // the options are valid
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithAllLitEntropyCompression(true))
	err := errors.Join(snapshot.Write(zip), zip.Close())
	return compressed.Bytes(), err
}

func decompress[T any](from io.Reader, decode func(io.Reader) (T, error)) (none T, err error) {
	compressed := bufio.NewReaderSize(from, partBytes)
	if magic, _ := compressed.Peek(2); string(magic) == "\x1f\x8b" { // format level 1
		text, err := gzip.NewReader(compressed)
		if err != nil {
			return none, err
		}
		return decode(text)
	}
	text, _ := zstd.NewReader(compressed) // it reads nothing yet
	defer text.Close()
	return decode(text)
}

// loadSnapshot replaces the state with the newest snapshot that can be read, if that is ahead of it.
// It ends the log if the facts that are kept do not go on from there.
func (l *Log) loadSnapshot(ctx context.Context) (err error) {
	defer func() {
		if isPermanent(err) {
			l.end(err)
		}
	}()
	// The snapshots that are listed after this reach at least as far as the log has been trimmed.
	stored, err := l.stored(ctx)
	if err != nil {
		return err
	}
	st, damaged, err := l.newestSnapshot(ctx, l.LastMessage(), stored.FirstSeq)
	if err != nil {
		return err
	}
	if st != nil {
		l.mu.Lock()
		st.Rules = l.state.Rules
		l.state = st
		l.mu.Unlock()
		l.announce()
	}
	if l.LastMessage()+1 < stored.FirstSeq {
		now, err := l.stored(ctx)
		if err != nil || now.FirstSeq > stored.FirstSeq {
			return err // the snapshots were trimmed away while they were read, and the caller asks again
		}
		missing := fmt.Errorf("facts from %d on are missing from the log, and no snapshot has them; %s",
			l.Sequence()+1, restoreAdvice)
		return permanentError{errors.Join(append(damaged, missing)...)}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, err := range damaged {
		l.warnings = append(l.warnings, err.Error()+"; the state was rebuilt without it")
	}
	return nil
}

// newestSnapshot loads one, if any, that goes beyond a message, and from which those that begin at firstKept go on.
// It also returns what is wrong with the newer ones that it has passed over.
func (l *Log) newestSnapshot(ctx context.Context, after, firstKept uint64) (_ *state.State, damaged []error, _ error) {
	stream, err := l.js.Stream(ctx, streams.Snapshots)
	store := snapshotStore{l.js, stream}
	var manifests []manifest
	if err == nil {
		manifests, err = store.list(ctx)
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil, fmt.Errorf("list the snapshots: %w", err)
	}
	for _, m := range manifests {
		if m.Log != l.id {
			err := fmt.Errorf("the snapshots are of another log than %s; %s", streams.Log, restoreAdvice)
			return nil, nil, permanentError{err}
		}
		if m.Message <= after || m.Message+1 < firstKept {
			break
		}
		st, err := store.load(ctx, m, l.share)
		if _, tooNew := errors.AsType[state.TooNewError](err); isPermanent(err) && !tooNew {
			damaged = append(damaged, err)
			continue
		}
		return st, damaged, err
	}
	return nil, damaged, nil
}
