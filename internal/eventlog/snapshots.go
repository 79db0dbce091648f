package eventlog

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/state"
)

// A snapshot is stored as gzip, in parts under a subject of its own. A manifest follows once it
// has been read back. Unlike in an object store, trimming also clears what a crash has left.
const (
	manifestSubject = "berth.snapshot.whole"
	partBytes       = 512 << 10
)

type manifest struct {
	Format   int    `json:"format"`
	Log      string `json:"log"`
	Sequence uint64 `json:"sequence"` // of the log
	Subject  string `json:"subject"`
	First    uint64 `json:"first"` // where in the stream its parts begin
}

// damage is an error that trying again will not cure.
type damage struct{ error }

func (d damage) Unwrap() error { return d.error }

type snapshots struct {
	js     jetstream.JetStream
	stream jetstream.Stream
}

// createSnapshots allows no direct reads. They are faster, but with parts this large the server's memory then creeps up.
func createSnapshots(ctx context.Context, js jetstream.JetStream) (snapshots, error) {
	stream, err := EnsureStream(ctx, js, jetstream.StreamConfig{
		Name: SnapshotStream, Description: "The two newest snapshots of the state", Subjects: []string{"berth.snapshot.>"},
		Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew,
	})
	return snapshots{js, stream}, err
}

// list returns the manifests, the newest first.
func (s snapshots) list(ctx context.Context) (manifests []manifest, err error) {
	_, _, err = ReadPage(ctx, s.stream, manifestSubject, 0, math.MaxUint64, func(message *jetstream.RawStreamMsg) error {
		var m manifest
		if json.Unmarshal(message.Data, &m) != nil {
			return nil //nolint:nilerr // like a snapshot that was never finished
		} else if m.Format > state.Format {
			return damage{state.TooNewError{What: "a snapshot", Level: m.Format}}
		}
		manifests = append(manifests, m)
		return nil
	})
	slices.SortFunc(manifests, func(a, b manifest) int { return cmp.Compare(b.Sequence, a.Sequence) })
	return manifests, err
}

func (s snapshots) read(ctx context.Context, m manifest) (st *state.State, err error) {
	err = s.open(ctx, m, func(text io.Reader) (sequence uint64, err error) {
		st, err = state.Load(text)
		if err == nil {
			sequence = st.Sequence
		}
		return sequence, err
	})
	return st, err
}

// open gives a snapshot's text to a reader, which returns the sequence that it finds there.
func (s snapshots) open(ctx context.Context, m manifest, read func(io.Reader) (uint64, error)) error {
	packed, parts := io.Pipe()
	var fetching errgroup.Group
	fetching.Go(func() (err error) {
		defer func() { _ = parts.Close() }()
		for after, more := m.First-1, true; more && err == nil; {
			after, more, err = ReadPage(ctx, s.stream, m.Subject, after, math.MaxUint64, func(part *jetstream.RawStreamMsg) error {
				_, err := parts.Write(part.Data)
				return err
			})
		}
		return err
	})
	sequence, err := unpack(bufio.NewReaderSize(packed, partBytes), read)
	_ = packed.Close()
	if err := fetching.Wait(); err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	if err == nil && sequence != m.Sequence {
		err = fmt.Errorf("it has the state at fact %d", sequence)
	}
	if err != nil {
		return damage{fmt.Errorf("the snapshot at fact %d cannot be read: %w", m.Sequence, err)}
	}
	return nil
}

func pack(snapshot *state.Snapshot) ([]byte, error) {
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid
	err := errors.Join(snapshot.Write(zip), zip.Close())
	return packed.Bytes(), err
}

func unpack[T any](packed io.Reader, read func(io.Reader) (T, error)) (none T, err error) {
	text, err := gzip.NewReader(packed)
	if err != nil {
		return none, err
	}
	return read(text)
}

func (s snapshots) store(ctx context.Context, log string, sequence uint64, packed []byte) error {
	m := manifest{Format: state.Format, Log: log, Sequence: sequence, Subject: "berth.snapshot.part." + rand.Text()}
	for part := range slices.Chunk(packed, partBytes) {
		ack, err := s.js.Publish(ctx, m.Subject, part, jetstream.WithRetryAttempts(0))
		if err != nil {
			return s.abandon(ctx, m, err)
		}
		m.First = cmp.Or(m.First, ack.Sequence)
	}
	if err := s.open(ctx, m, state.Check); err != nil {
		return s.abandon(ctx, m, err)
	}
	data, err := json.Marshal(m)
	if err == nil {
		_, err = s.js.Publish(ctx, manifestSubject, data)
	}
	return err
}

// abandon keeps tries that fail from filling the disk.
func (s snapshots) abandon(ctx context.Context, m manifest, cause error) error {
	_ = s.stream.Purge(ctx, jetstream.WithPurgeSubject(m.Subject)) // or the next trim takes them
	return fmt.Errorf("store a snapshot: %w", cause)
}

// loadSnapshot replaces the state with the newest snapshot that can be read, if that is ahead of it.
// It ends the log if the facts that are kept do not go on from there.
func (l *Log) loadSnapshot(ctx context.Context) error {
	err := l.adoptNewest(ctx)
	if _, lasting := errors.AsType[damage](err); lasting {
		l.end(err)
	}
	return err
}

func (l *Log) adoptNewest(ctx context.Context) error {
	// The snapshots that are listed after this reach at least as far as the log has been trimmed.
	stored, err := l.stored(ctx)
	if err != nil {
		return err
	}
	kept, manifests := snapshots{js: l.js}, []manifest(nil)
	kept.stream, err = l.js.Stream(ctx, SnapshotStream)
	if err == nil {
		manifests, err = kept.list(ctx)
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("list the snapshots: %w", err)
	}
	var damaged []error
	for _, m := range manifests {
		if m.Log != l.id {
			return damage{fmt.Errorf("the snapshots are of another log than %s; %s", LogStream, restoreAdvice)}
		} else if m.Sequence <= l.Sequence() || m.Sequence+1 < stored.FirstSeq {
			break
		}
		st, err := kept.read(ctx, m)
		_, tooNew := errors.AsType[state.TooNewError](err)
		if _, lasting := errors.AsType[damage](err); lasting && !tooNew {
			damaged = append(damaged, err)
			continue
		} else if err != nil {
			return err
		}
		l.mu.Lock()
		st.Rules = l.state.Rules
		l.state = st
		l.mu.Unlock()
		l.announce()
		break
	}
	if next := l.Sequence() + 1; next < stored.FirstSeq {
		if now, err := l.stored(ctx); err != nil || now.FirstSeq > stored.FirstSeq {
			return err // they were trimmed away while they were read, and the caller asks again
		}
		missing := fmt.Errorf("facts %d to %d are missing from the log, and no snapshot has them; %s", next, stored.FirstSeq-1, restoreAdvice)
		return damage{errors.Join(append(damaged, missing)...)}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, err := range damaged {
		l.warnings = append(l.warnings, err.Error()+"; the state was rebuilt without it")
	}
	return nil
}
