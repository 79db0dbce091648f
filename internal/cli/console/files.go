package console

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/pkg/events"
)

// maxFileBytes is far above any fleet or settings, and keeps a slip like -f /dev/zero harmless.
const maxFileBytes = 64 << 20

// MaxSpecFileBytes is above what a request can carry, and little enough to parse at once.
const MaxSpecFileBytes = 4 << 20

// maxPipedBytes bounds what has no size to go by.
const maxPipedBytes = 1 << 30

// readFile reads a file, or standard input for -, and returns the name to show for it.
func (a *App) readFile(path string) (name string, data []byte, err error) {
	return a.ReadUpTo(path, maxFileBytes)
}

func (a *App) ReadUpTo(path string, most int64) (name string, data []byte, err error) {
	name, from := "<stdin>", a.In
	if path != "-" {
		file, err := os.Open(path)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			return "", nil, Usagef("cannot read %q: %v", path, pathErr.Err)
		}
		defer func() { _ = file.Close() }()
		name, from = path, file
	}
	size, isFile := sizeOf(from)
	if !isFile && most > MaxSpecFileBytes {
		// On disk, a stream without an end is found out before it has taken the memory.
		spool, err := os.CreateTemp("", "berth-")
		if err != nil {
			return "", nil, fmt.Errorf("cannot read %s: %w", name, err)
		}
		defer func() { _ = spool.Close() }()
		_ = os.Remove(spool.Name()) // it is read through its handle
		most = min(most, maxPipedBytes)
		size, err = io.Copy(spool, io.LimitReader(from, most+1))
		if err != nil {
			return "", nil, Usagef("cannot read %s: %v", name, err)
		}
		from = io.NewSectionReader(spool, 0, size)
	}
	if size <= most {
		whole := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		size, err = whole.ReadFrom(io.LimitReader(from, most+1))
		if err != nil {
			return "", nil, Usagef("cannot read %s: %v", name, err)
		}
		data = whole.Bytes()
	}
	if size > most {
		return "", nil, Usagef("%s is larger than %s, so it is hardly the file that you meant", name, events.Size(most))
	}
	return name, data, nil
}

func sizeOf(from io.Reader) (size int64, isFile bool) {
	if file, ok := from.(*os.File); ok {
		info, err := file.Stat()
		if err == nil && info.Mode().IsRegular() {
			return info.Size(), true
		}
	}
	return 0, false
}

func (a *App) ReadFleet(path string) ([]events.Node, error) { return ReadWith(a, path, sim.ReadFleet) }

// ReadWith reads a file, if one is named, with a reader of its format.
func ReadWith[T any](a *App, path string, read func(name string, data []byte) (T, error)) (none T, _ error) {
	if path == "" {
		return none, nil
	}
	name, data, err := a.readFile(path)
	if err != nil {
		return none, err
	}
	return read(name, data)
}
