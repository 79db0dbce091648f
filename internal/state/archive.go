package state

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"weak"

	"github.com/berth/berth/internal/support/json"

	"github.com/klauspost/compress/zstd"
)

// archive is finished jobs as the lines of a snapshot, compressed together. They never change again and are
// seldom read. So they take a tenth of the memory, and go into and out of a snapshot as they are.
type archive struct {
	compressed []byte

	mu    sync.Mutex
	lines weak.Pointer[[][]byte] // caches the text for a listing, which reads one job after another
}

// An archive is decompressed whole, so it stays small.
const (
	archiveJobs  = 64
	archiveBytes = 1 << 20
)

// Neither can fail with these options.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil,
			zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(archiveBytes))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil)
		return decoder
	})
)

// Archive compresses the finished jobs, but for the newest so many. That changes what the state costs,
// and no answer that it gives.
func (s *State) Archive(leaveOpen int) error {
	for len(s.ended)-s.archived >= leaveOpen+min(archiveJobs, leaveOpen+1) {
		due := s.ended[s.archived : len(s.ended)-leaveOpen]
		count, err := s.archiveFirst(due[:min(len(due), archiveJobs)])
		if err != nil {
			return err
		}
		s.archived += count
	}
	return nil
}

// archiveFirst makes one archive from as many of some entries as it has room for, and returns their number.
func (s *State) archiveFirst(entries []*Entry) (count int, err error) {
	var text bytes.Buffer
	for ; count < len(entries) && text.Len() < archiveBytes; count++ {
		if err := json.Write(&text, new(s.storedJobOf(entries[count].job))); err != nil {
			return 0, fmt.Errorf("archive job %s: %w", entries[count].ID, err)
		}
	}
	next := &archive{compressed: bytes.Clone(compressor().EncodeAll(text.Bytes(), nil))}
	named := map[*Reservation]bool{}
	for line, entry := range entries[:count] {
		if within := entry.job.Within; within != nil {
			named[within] = true
		}
		entry.job = nil
		entry.archive, entry.Line = next, line
	}
	for r := range named {
		r.jobs = slices.DeleteFunc(r.jobs, func(job *Job) bool { return !s.isOpen(job) })
	}
	return count, nil
}

// Open returns an entry's job, or nil for none. One from an archive or a summary is a new copy each
// time. Of a submission it returns the members as they were accepted.
func (s *State) Open(entry *Entry) *Job {
	switch {
	case entry == nil:
		return nil
	case entry.job != nil:
		return entry.job
	case entry.submission != nil:
		return entry.submission.template
	case entry.Summary != nil:
		return entry.summaryJob()
	}
	job, err := s.readArchived(entry)
	if err != nil {
		// This process has compressed it, or has had it from a snapshot that passed Check and its checksum.
		panic(fmt.Sprintf("job %s cannot be read from its archive: %v", entry.ID, err))
	}
	return job
}

func (s *State) readArchived(entry *Entry) (*Job, error) {
	lines, err := entry.archive.decompress()
	if err != nil {
		return nil, err
	}
	if entry.Line < 0 || entry.Line >= len(lines) {
		return nil, fmt.Errorf("the archive has no line %d", entry.Line)
	}
	var stored storedJob
	if err := json.Unmarshal(lines[entry.Line], &stored); err != nil {
		return nil, err
	}
	return s.restoreJob(&stored)
}

func (a *archive) decompress() ([][]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if lines := a.lines.Value(); lines != nil {
		return *lines, nil
	}
	text, err := decompressor().DecodeAll(a.compressed, nil)
	if err != nil {
		return nil, err
	}
	lines := slices.Collect(bytes.Lines(text))
	a.lines = weak.Make(&lines)
	return lines, nil
}
