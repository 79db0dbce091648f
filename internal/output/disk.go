package output

import (
	"errors"
	"fmt"
	"math"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/pkg/events"
)

const (
	// With ampleBytes free above the reserve, the disk sets no limit on output.
	ampleBytes = int64(events.GB)
	// blockBytes is the most that the server keeps in one file. It frees the room of deleted
	// messages only once half of a file is deleted, and never in the newest.
	blockBytes = 8 << 20
)

// Disk describes the disk that has the output stream.
type Disk struct {
	Size, Free int64
	// Reserve is the free space below which new work is refused.
	Reserve int64
	// Taken measures the stream's files, which are larger than its messages.
	Taken func() int64
}

// spare stops short of the reserve, so that output never causes a refusal of new work.
func (d Disk) spare() int64 { return d.Free - d.Reserve - d.Reserve/8 }

func (s *Stream) disk() (Disk, bool) {
	if s.Disk == nil {
		return Disk{}, false
	}
	return s.Disk()
}

// admit refuses output while the disk has no room for it. The output then waits on its host.
func (s *Stream) admit(task TaskID) error {
	disk, known := s.disk()
	if known && disk.spare() < 0 {
		return fmt.Errorf("%w: its disk has only %s free", streams.ErrFull, events.Size(disk.Free).Rounded())
	}
	heldBack := s.heldBack.Load()
	if heldBack != nil && (*heldBack)(task) {
		return errors.New("its team holds most of the output, and the disk is nearly full")
	}
	return nil
}

// diskBudget returns how much output the disk allows while the stream holds so much, and whether
// the server is behind in freeing the room of what has been deleted.
func (t *trimmer) diskBudget(held int64) (budget int64, behind bool) {
	disk, known := t.disk()
	if !known || disk.spare() > ampleBytes {
		t.diskGrant = held
		return math.MaxInt64, false
	}
	// A third, since the files can be twice as large as their messages, and the log needs room too.
	taken := disk.Taken()
	budget = (disk.spare() + taken) / 3
	// When something else fills the disk, the output stops growing, but is not deleted.
	t.diskGrant = max(t.diskGrant, min(held, budget))
	budget = max(budget, min(t.diskGrant, disk.Size/4), int64(events.MB))
	return budget, taken > 2*held+blockBytes
}
