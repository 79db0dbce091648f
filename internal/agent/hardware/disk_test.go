package hardware

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

const fileBytes = 4 << 20

// writeData writes a file that a file system cannot compress.
func writeData(t *testing.T, path string) {
	t.Helper()
	data := make([]byte, fileBytes)
	_, err := rand.Read(data)
	must(t, err)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, data, 0o644))
}

func expectOneFileUsed(t *testing.T, dir string) {
	t.Helper()
	if got := UsedDisk(dir); got < fileBytes || got >= 2*fileBytes {
		t.Errorf("%d bytes are used, want about %d", got, fileBytes)
	}
}

func TestUsedDiskCountsLinksOnce(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	writeData(t, filepath.Join(dir, "nested/data"))
	writeData(t, filepath.Join(outside, "data"))
	must(t, os.Link(filepath.Join(dir, "nested/data"), filepath.Join(dir, "hard")))
	must(t, os.Symlink(outside, filepath.Join(dir, "soft")))
	expectOneFileUsed(t, dir)
	expectOneFileUsed(t, filepath.Join(dir, "soft"))
}

func TestUsedDiskToleratesVanishingFiles(t *testing.T) {
	dir := t.TempDir()
	writeData(t, filepath.Join(dir, "stays"))
	for i := range 200 {
		must(t, os.MkdirAll(filepath.Join(dir, "goes", fmt.Sprint(i)), 0o755))
	}
	removed := make(chan error, 1)
	go func() { removed <- os.RemoveAll(filepath.Join(dir, "goes")) }()
	for len(removed) == 0 {
		expectOneFileUsed(t, dir)
	}
	must(t, <-removed)
	if got := UsedDisk(filepath.Join(dir, "goes")); got != 0 {
		t.Errorf("a folder that is gone uses %d bytes", got)
	}
}

func TestFreeDisk(t *testing.T) {
	dir := t.TempDir()
	if got, err := FreeDisk(dir); got <= 0 || err != nil {
		t.Errorf("got %d, %v for a folder that can be written to", got, err)
	}
	if _, err := FreeDisk(filepath.Join(dir, "absent")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v for a folder that does not exist", err)
	}
}
