// Package backup looks after the embedded server's folder: it finds damage before the server can
// cut it away, and says how much room is left.
package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/pkg/events"
)

// DefaultReserve is the free space below which new work is refused, unless the settings give another.
const DefaultReserve = 128 * events.MB

const markEvery = 5 * time.Second

// Folder is the path of the embedded server's data.
type Folder string

// In returns the folder of a home.
func In(home string) Folder { return Folder(filepath.Join(home, "nats")) }

// Exists reports whether a server has been run there.
func (f Folder) Exists() bool {
	_, err := os.Stat(string(f))
	return err == nil
}

// Space returns what is free on the folder's disk, and that disk's size. Both are 0 if nothing is known.
func (f Folder) Space() (free, size events.Size) {
	var stat unix.Statfs_t
	if unix.Statfs(string(f), &stat) != nil {
		return 0, 0
	}
	return events.Size(stat.Bavail) * events.Size(stat.Bsize), events.Size(stat.Blocks) * events.Size(stat.Bsize)
}

// Room returns an error while less than the reserve is free. A folder that does not exist has room.
func (f Folder) Room(reserve events.Size) error {
	if free, size := f.Space(); size > 0 && free < reserve {
		return fmt.Errorf("%w: its disk has %s free, and new work needs %s (storage.reserve); what runs goes on, and berth carries on by itself once there is room",
			eventlog.ErrFull, free/events.MB*events.MB, reserve)
	}
	return nil
}

// Disk describes the folder's disk to the output stream, and reports whether anything is known of it.
func (f Folder) Disk(reserve events.Size) (output.Disk, bool) {
	free, size := f.Space()
	return output.Disk{Size: int64(size), Free: int64(free), Reserve: int64(reserve), Taken: f.outputBytes}, size > 0
}

func (f Folder) outputBytes() (total int64) {
	pattern := path.Join("jetstream", "*", "streams", eventlog.OutputStream, "msgs", "*")
	names, _ := fs.Glob(os.DirFS(string(f)), pattern) // the pattern is valid
	for _, name := range names {
		if info, err := os.Stat(filepath.Join(string(f), name)); err == nil {
			total += info.Size()
		}
	}
	return total
}

// mark is how far the log has been known to go. A log that has lost its end looks whole without it.
type mark struct {
	Version  int    `json:"version"`
	Sequence uint64 `json:"sequence"`
}

func (f Folder) markPath() string { return filepath.Join(string(f), "berth.json") }

func (f Folder) readMark() (m mark, err error) {
	err = disk.Read(f.markPath(), &m)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return m, err
}

// KeepMark notes the log's sequence now and then, and a last time when stop is called.
func (f Folder) KeepMark(sequence func() uint64) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		var noted uint64
		for ticks, last := time.Tick(markEvery), false; !last; {
			select {
			case <-ticks:
			case <-stopping:
				last = true
			}
			// If this fails, as on a full disk, the older mark is still true.
			if now := sequence(); now > noted && disk.Write(f.markPath(), mark{disk.Version, now}) == nil {
				noted = now
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
