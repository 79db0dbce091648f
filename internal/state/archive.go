package state

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"weak"

	jsonv2 "github.com/go-json-experiment/json"
	json "github.com/go-json-experiment/json/v1"
	"github.com/klauspost/compress/zstd"
)

// archive is finished jobs as the lines of a snapshot, compressed together. They never change again, and are seldom
// read. So they take a tenth of the memory, and go into and out of a snapshot as they are.
type archive struct {
	compressed []byte

	mu    sync.Mutex
	lines weak.Pointer[[][]byte] // for a listing, which reads one after another
}

// A shelf is opened whole, so it stays small.
const (
	archiveJobs  = 64
	archiveBytes = 1 << 20
)

// Neither can fail with these options.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(archiveBytes))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil)
		return decoder
	})
)

// Archive packs finished jobs away, but for the newest so many. That changes what the state costs, and no answer that it gives.
func (s *State) Archive(leaveOpen int) error {
	for len(s.ended)-s.archived >= leaveOpen+min(archiveJobs, leaveOpen+1) {
		var text bytes.Buffer
		due, count := s.ended[s.archived:len(s.ended)-leaveOpen], 0
		for encoder := json.NewEncoder(&text); count < min(len(due), archiveJobs) && text.Len() < archiveBytes; count++ {
			if err := encoder.Encode(new(s.storedJobOf(due[count].job))); err != nil {
				return fmt.Errorf("shelve job %s: %w", due[count].ID, err)
			}
		}
		next := &archive{compressed: bytes.Clone(compressor().EncodeAll(text.Bytes(), nil))}
		named := map[*Reservation]bool{}
		for line, entry := range due[:count] {
			if within := entry.job.Within; within != nil {
				named[within] = true
			}
			entry.job, entry.archive, entry.Line = nil, next, line
		}
		for r := range named {
			r.jobs = slices.DeleteFunc(r.jobs, func(job *Job) bool { return !s.isOpen(job) })
		}
		s.archived += count
	}
	return nil
}

// Open returns an entry's job, or nil for none. One from a shelf or a summary is a new copy each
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
		// This process has packed it, or has had it from a snapshot that passed Check and its checksum.
		panic(fmt.Sprintf("job %s cannot be read from its shelf: %v", entry.ID, err))
	}
	return job
}

func (s *State) readArchived(entry *Entry) (*Job, error) {
	lines, err := entry.archive.decompress()
	if err != nil {
		return nil, err
	} else if entry.Line < 0 || entry.Line >= len(lines) {
		return nil, fmt.Errorf("the shelf has no line %d", entry.Line)
	}
	var stored storedJob
	if err := jsonv2.Unmarshal(lines[entry.Line], &stored, lenient); err != nil {
		return nil, err
	}
	return s.restoreJob(&stored)
}

func (s *archive) decompress() ([][]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lines := s.lines.Value(); lines != nil {
		return *lines, nil
	}
	text, err := decompressor().DecodeAll(s.compressed, nil)
	if err != nil {
		return nil, err
	}
	lines := slices.Collect(bytes.Lines(text))
	s.lines = weak.Make(&lines)
	return lines, nil
}
