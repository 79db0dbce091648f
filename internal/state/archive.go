package state

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"weak"

	"github.com/klauspost/compress/zstd"

	"github.com/berth/berth/internal/support/json"
)

// archive is finished jobs as the lines of a snapshot, or else their summaries, compressed together. They never
// change again and are seldom read. So they take a tenth of the memory, and go into and out of a snapshot as they are.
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
		named := map[*Reservation]bool{}
		count, err := archiveFirst(due, func(entry *Entry) any {
			if within := entry.job.Within; within != nil {
				named[within] = true
			}
			return new(s.storedJobOf(entry.job))
		})
		if err != nil {
			return err
		}
		s.archived += count
		for r := range named {
			r.jobs = slices.DeleteFunc(r.jobs, func(job *Job) bool { return !s.isOpen(job) })
		}
	}
	return nil
}

// archiveFirst makes one archive from as many of some entries as it has room for, and returns their number.
func archiveFirst(entries []*Entry, lineOf func(*Entry) any) (count int, err error) {
	var text bytes.Buffer
	for ; count < min(len(entries), archiveJobs) && text.Len() < archiveBytes; count++ {
		if err := json.Write(&text, lineOf(entries[count])); err != nil {
			return 0, fmt.Errorf("archive job %s: %w", entries[count].ID, err)
		}
	}
	next := &archive{compressed: bytes.Clone(compressor().EncodeAll(text.Bytes(), nil))}
	for line, entry := range entries[:count] {
		entry.job = nil
		entry.archive, entry.Line = next, line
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
	}
	job, err := s.readArchived(entry)
	entry.mustBeReadable(err)
	return job
}

// mustBeReadable can rely on this process having compressed the archive, or on its snapshot's Check and checksum.
func (e *Entry) mustBeReadable(err error) {
	if err != nil {
		panic(fmt.Sprintf("job %s cannot be read from its archive: %v", e.ID, err))
	}
}

func (s *State) readArchived(entry *Entry) (*Job, error) {
	if entry.Expired {
		return entry.readSummary()
	}
	var stored storedJob
	if err := entry.decodeLine(&stored); err != nil {
		return nil, err
	}
	return s.restoreJob(&stored)
}

func (e *Entry) decodeLine(into any) error {
	lines, err := e.archive.decompress()
	if err != nil {
		return err
	}
	if e.Line < 0 || e.Line >= len(lines) {
		return fmt.Errorf("the archive has no line %d", e.Line)
	}
	return json.Unmarshal(lines[e.Line], into)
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
