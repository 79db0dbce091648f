package disk_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/support/disk"
)

type note struct {
	Version int    `json:"version"`
	Text    string `json:"text"`
}

func TestWriteReplacesAFileAndKeepsItPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "note.json")
	if err := os.WriteFile(path, []byte(strings.Repeat("older and longer", 20)), 0o644); err != nil {
		t.Fatal(err)
	}
	want := note{disk.Version, "newer"}
	if err := disk.Write(path, want); err != nil {
		t.Fatal(err)
	}
	if err := disk.Write(path, func() {}); err == nil {
		t.Error("a value without JSON was written")
	}
	var got note
	if err := disk.Read(path, &got); err != nil || got != want {
		t.Errorf("read %+v, %v", got, err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}

func TestAFailedWriteLeavesNoTemporaryFile(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "taken")
	if err := os.Mkdir(path, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := disk.Write(path, note{}); err == nil {
		t.Error("a folder was replaced")
	}
	if entries, err := os.ReadDir(folder); err != nil || len(entries) != 1 {
		t.Errorf("the folder holds %v, %v", entries, err)
	}
}

func TestReadRefusesWhatItCannotTrust(t *testing.T) {
	path := filepath.Join(t.TempDir(), "note.json")
	if err := disk.Read(path, &note{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	for content, want := range map[string]string{
		"": "is damaged", `{"version": 1, "te`: "is damaged", `{"version": 1, "text": 5}`: "is damaged", `{}`: "is damaged",
		`{"version": 2, "text": 5}`: "upgrade berth",
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := disk.Read(path, &note{}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

func TestALockHasOneHolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "lock")
	unlock, err := disk.Lock(path, false)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := disk.Lock(path, false); !errors.Is(err, disk.ErrLocked) {
		t.Errorf("a second try gave %v", err)
	}
	waited := make(chan error)
	go func() {
		unlock, err := disk.Lock(path, true)
		if err == nil {
			unlock()
		}
		waited <- err
	}()
	unlock()
	if err := <-waited; err != nil {
		t.Errorf("waiting gave %v", err)
	}
}
