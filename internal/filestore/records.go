package filestore

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/files"
)

// tagLength is how much of a piece's name a record keeps. Two pieces with one tag only keep each other stored.
const tagLength = 8

// record says that a manifest and all its pieces are stored.
type record struct {
	events.StoredOutput
	// Job and Placed name the attempt that has left an output. After a restore, its number may come again.
	Job    string    `json:"job,omitempty"`
	Placed time.Time `json:"placed,omitzero"`
	// Tags has one for each piece, so that a sweep reads no manifest.
	Tags string `json:"tags"`

	sequence uint64
	storedAt time.Time
}

func (r record) eachTag() iter.Seq[string] {
	return func(yield func(string) bool) {
		tags := r.Tags
		for len(tags) >= tagLength && yield(tags[:tagLength]) {
			tags = tags[tagLength:]
		}
	}
}

func (r record) sharesTagWith(other record) bool {
	others := slices.Sorted(other.eachTag())
	for tag := range r.eachTag() {
		if _, found := slices.BinarySearch(others, tag); found {
			return true
		}
	}
	return false
}

func snapshotKey(owner state.Owner, id string) string {
	return owner.String() + ".record.snapshot." + id
}

func outputKey(owner state.Owner, job string, index int) string {
	return fmt.Sprintf("%s.record.output.%s.%d", owner, events.SubjectToken(job), index)
}

// readRecord returns one with the sequence 0 if there is none.
func (s *Store) readRecord(ctx context.Context, key string) (r record, _ error) {
	message, err := s.read(ctx, key)
	if message == nil {
		return r, err
	}
	text, err := s.vault.Unseal(key, message.Data, "the list of files")
	if err != nil {
		return r, asRefusal(err)
	}
	r.sequence, r.storedAt = message.Sequence, message.Time
	return r, json.Unmarshal(text, &r)
}

func (s *Store) writeRecord(ctx context.Context, key string, r record, with ...jetstream.PublishOpt) (uint64, error) {
	text, err := json.Marshal(r)
	if err != nil {
		return 0, err
	}
	return s.write(ctx, key, text, with...)
}

func (s *Store) idOf(owner state.Owner, manifest []events.Piece) string {
	return s.vault.Name(fmt.Sprint("manifest ", owner, manifest))
}

var errSweeping = errors.New("some of the pieces are being deleted just now")

// secure makes sure that all of a manifest's pieces are stored, and that they stay so for the grace period.
func (s *Store) secure(
	ctx context.Context,
	owner state.Owner,
	pieces []events.Piece,
	limit events.Size,
) (record, error) {
	get := func(ctx context.Context, piece events.Piece) ([]byte, error) { return s.Get(ctx, owner, piece) }
	manifest, err := files.ReadManifest(ctx, get, pieces)
	if err == nil {
		err = manifest.CheckLimits(limit)
	}
	if err != nil {
		return record{}, asRefusal(err)
	}
	all := slices.Concat(pieces, manifest.Pieces)
	var tags strings.Builder
	for _, piece := range all {
		tags.WriteString(s.pieceName(owner, piece)[:tagLength])
	}
	r := record{Tags: tags.String()}
	r.Manifest = pieces
	r.Files, r.Bytes = manifest.Totals()

	// A sweep announces its pieces and then reads the records, and this writes a record and then reads the
	// announcement. So at least one sees the other.
	if _, err := s.writeRecord(ctx, owner.String()+".record.pending."+s.idOf(owner, pieces), r); err != nil {
		return r, err
	}
	sweep, err := s.readRecord(ctx, owner.String()+".sweeping")
	if err != nil {
		return r, err
	} else if time.Since(sweep.storedAt) < sweepAbandoned && r.sharesTagWith(sweep) {
		return r, errSweeping
	}
	missing, err := s.missing(ctx, owner, all)
	if err == nil && len(missing) > 0 {
		err = errMissing(missing[0])
	}
	return r, err
}

// PutSnapshot makes a snapshot of a manifest that has been sent with all its pieces.
func (s *Store) PutSnapshot(ctx context.Context, owner state.Owner, manifest []events.Piece) (events.Snapshot, error) {
	r, err := s.secure(ctx, owner, manifest, files.MaxFilesBytes)
	if err != nil {
		return events.Snapshot{}, err
	}
	id := s.idOf(owner, manifest)
	_, err = s.writeRecord(ctx, snapshotKey(owner, id), r)
	return events.Snapshot{ID: id, Files: r.Files, Bytes: r.Bytes}, err
}

// Snapshot returns the pieces of a snapshot's manifest, and whether it is so new that it is sure to be there for
// a job that is accepted now.
func (s *Store) Snapshot(ctx context.Context, owner state.Owner, id string) (_ []events.Piece, isNew bool, _ error) {
	r, err := s.readRecord(ctx, snapshotKey(owner, id))
	if err == nil && r.sequence == 0 {
		err = refuse(events.CodeNotFound, "%s has no snapshot %s; send the files again", owner.User, id)
	}
	return r.Manifest, time.Since(r.storedAt) < Grace/2, err
}

// Output is one path of a job's outputs, as an attempt has left it.
type Output struct {
	Owner    state.Owner
	Job      string
	Index    int
	Path     string
	Attempt  int
	Placed   time.Time
	Manifest []events.Piece
}

// PutOutput replaces what an earlier attempt has left, but never with nothing. An attempt stores each path once,
// since by a second time its folder may be half removed.
func (s *Store) PutOutput(ctx context.Context, output Output) error {
	key := outputKey(output.Owner, output.Job, output.Index)
	earlier, err := s.readRecord(ctx, key)
	if err != nil || (earlier.sequence > 0 && earlier.Placed.Equal(output.Placed)) {
		return err
	}
	r, err := s.secure(ctx, output.Owner, output.Manifest, files.MaxOutputBytes)
	if err != nil || (r.Bytes == 0 && (earlier.Bytes > 0 || r.Files < earlier.Files)) {
		return err
	}
	r.Job, r.Placed = output.Job, output.Placed
	r.Path, r.Attempt = output.Path, output.Attempt
	_, err = s.writeRecord(ctx, key, r, jetstream.WithExpectLastSequencePerSubject(earlier.sequence))
	return err
}

// Outputs returns what is stored of a job whose spec has so many paths.
func (s *Store) Outputs(ctx context.Context, owner state.Owner, job string, paths int) ([]events.StoredOutput, error) {
	outputs := []events.StoredOutput{}
	for index := range paths {
		r, err := s.readRecord(ctx, outputKey(owner, job, index))
		if err != nil {
			return nil, err
		} else if r.sequence > 0 {
			outputs = append(outputs, r.StoredOutput)
		}
	}
	return outputs, nil
}
