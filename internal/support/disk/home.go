package disk

import (
	"os"
	"path/filepath"
)

// LockHome waits for the lock that keeps processes which start together from each writing a home's files.
func LockHome(home string) (unlock func(), err error) {
	return Lock(filepath.Join(home, "files.lock"), true)
}

// EnsureText is WriteBytes, but makes the file's folder, and leaves alone a file that has this text already.
func EnsureText(path, text string) error {
	written, err := os.ReadFile(path)
	if err == nil && string(written) == text {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return WriteBytes(path, []byte(text))
}
