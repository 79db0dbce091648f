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

// shelf is finished jobs as the lines of a snapshot, compressed together. They never change again, and are seldom
// read. So they take a tenth of the memory, and go into and out of a snapshot as they are.
type shelf struct {
	packed []byte

	mu    sync.Mutex
	lines weak.Pointer[[][]byte] // for a listing, which reads one after another
}

// A shelf is opened whole, so it stays small.
const (
	shelfJobs  = 64
	shelfBytes = 1 << 20
)

// Neither can fail with these options.
var (
	packer = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(shelfBytes))
		return encoder
	})
	unpacker = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil)
		return decoder
	})
)

// Shelve packs finished jobs away, but for the newest so many. That changes what the state costs, and no answer that it gives.
func (s *State) Shelve(leaveOpen int) error {
	for len(s.ended)-s.shelved >= leaveOpen+min(shelfJobs, leaveOpen+1) {
		var text bytes.Buffer
		due, count := s.ended[s.shelved:len(s.ended)-leaveOpen], 0
		for encoder := json.NewEncoder(&text); count < min(len(due), shelfJobs) && text.Len() < shelfBytes; count++ {
			if err := encoder.Encode(new(s.stored(due[count].job))); err != nil {
				return fmt.Errorf("shelve job %s: %w", due[count].ID, err)
			}
		}
		next := &shelf{packed: bytes.Clone(packer().EncodeAll(text.Bytes(), nil))}
		named := map[*Reservation]bool{}
		for line, entry := range due[:count] {
			if within := entry.job.Within; within != nil {
				named[within] = true
			}
			entry.job, entry.shelf, entry.Line = nil, next, line
		}
		for r := range named {
			r.jobs = slices.DeleteFunc(r.jobs, func(job *Job) bool { return !s.isOpen(job) })
		}
		s.shelved += count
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
	job, err := s.takeDown(entry)
	if err != nil {
		// This process has packed it, or has had it from a snapshot that passed Check and its checksum.
		panic(fmt.Sprintf("job %s cannot be read from its shelf: %v", entry.ID, err))
	}
	return job
}

func (s *State) takeDown(entry *Entry) (*Job, error) {
	lines, err := entry.shelf.unpack()
	if err != nil {
		return nil, err
	} else if entry.Line < 0 || entry.Line >= len(lines) {
		return nil, fmt.Errorf("the shelf has no line %d", entry.Line)
	}
	var stored storedJob
	if err := jsonv2.Unmarshal(lines[entry.Line], &stored, lenient); err != nil {
		return nil, err
	}
	return s.restore(&stored)
}

func (s *shelf) unpack() ([][]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lines := s.lines.Value(); lines != nil {
		return *lines, nil
	}
	text, err := unpacker().DecodeAll(s.packed, nil)
	if err != nil {
		return nil, err
	}
	lines := slices.Collect(bytes.Lines(text))
	s.lines = weak.Make(&lines)
	return lines, nil
}
