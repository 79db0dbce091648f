// Package disk keeps small, versioned JSON files that survive a crash, and locks folders.
package disk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/support/json"

	"golang.org/x/sys/unix"
)

// Version is the format of every file that this package writes. Each has it in a field "version".
const Version = 1

// Write replaces a file with a value's JSON, readable by its owner alone. When it returns,
// the file is on disk, and no crash leaves half of it.
func Write(path string, value any) error {
	data, err := json.MarshalIndent(value)
	if err != nil {
		return err
	}
	return WriteBytes(path, append(data, '\n'))
}

// WriteBytes is Write for a file in another program's format.
func WriteBytes(path string, data []byte) error {
	return WriteFrom(path, func(file io.Writer) error {
		_, err := file.Write(data)
		return err
	})
}

// WriteFrom is WriteBytes for a content that is too large to hold.
func WriteFrom(path string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", filepath.Dir(path),
			errors.Unwrap(err)) // without the temporary file's name
	}
	err = errors.Join(write(file), file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return SyncFolder(filepath.Dir(path))
}

// SyncFolder puts the names in a folder on disk.
func SyncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Read refuses a file that is damaged or that a newer berth wrote.
func Read(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var header struct{ Version int }
	err = json.Unmarshal(data, &header)
	if err == nil && header.Version < 1 {
		err = errors.New("it has no version")
	} else if err == nil && header.Version != Version {
		return fmt.Errorf("%s has version %d, and this berth reads version %d; upgrade berth", path, header.Version,
			Version)
	}
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// ErrLocked says that another process holds a lock.
var ErrLocked = errors.New("another process holds the lock")

// Lock takes a lock that ends with the process, or when unlock is called. Unless wait is
// set, it fails with ErrLocked rather than wait.
func Lock(path string, wait bool) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	how := unix.LOCK_EX
	if !wait {
		how |= unix.LOCK_NB
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), how)
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLocked
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return func() { _ = file.Close() }, nil
}
