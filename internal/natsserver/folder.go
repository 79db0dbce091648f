package natsserver

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

// DefaultReserve is the free space below which new work is refused, unless the settings give another.
const DefaultReserve = 128 * events.MB

// Folder is the path of the embedded server's data.
type Folder string

// FolderOf returns the folder of a home.
func FolderOf(home string) Folder { return Folder(filepath.Join(home, "nats")) }

// Space returns what is free on the folder's disk, and that disk's size. Both are 0 if nothing is known.
func (f Folder) Space() (free, size events.Size) {
	var stat unix.Statfs_t
	if unix.Statfs(string(f), &stat) != nil {
		return 0, 0
	}
	block := events.Size(stat.Bsize)
	return events.Size(stat.Bavail) * block, events.Size(stat.Blocks) * block
}

// Room returns an error while less than the reserve is free. A folder that does not exist has room.
func (f Folder) Room(reserve events.Size) error {
	free, size := f.Space()
	if size == 0 || free >= reserve {
		return nil
	}
	return fmt.Errorf("%w: its disk has %s free, and new work needs %s (storage.reserve); what runs goes on, "+
		"and berth carries on by itself once there is room", streams.ErrFull, free/events.MB*events.MB, reserve)
}

// Disk describes the folder's disk to the output stream, and reports whether anything is known of it.
func (f Folder) Disk(reserve events.Size) (output.Disk, bool) {
	free, size := f.Space()
	return output.Disk{Size: int64(size), Free: int64(free), Reserve: int64(reserve), Taken: f.outputBytes}, size > 0
}

func (f Folder) outputBytes() (total int64) {
	pattern := path.Join("jetstream", "*", "streams", streams.Output, "msgs", "*")
	names, _ := fs.Glob(os.DirFS(string(f)), pattern) // the pattern is valid
	for _, name := range names {
		if info, err := os.Stat(filepath.Join(string(f), name)); err == nil {
			total += info.Size()
		}
	}
	return total
}
