package agent

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/berth/berth/internal/eventlog/natstest"
)

func TestOnlyAnUntouchedFolderIsUsedAgainAndOnlyByItsUser(t *testing.T) {
	var s spares
	parent := t.TempDir()
	at := func(name string) string { return filepath.Join(parent, name) }
	for _, name := range []string{"empty", "filled", "opened"} {
		natstest.Must(t, s.make(at(name), "user-a"))
	}
	natstest.Must(t, errors.Join(os.WriteFile(at("filled/result"), nil, 0o600), os.Chmod(at("opened"), 0o777), os.Symlink("empty", at("link"))))
	first, err := os.Stat(at("empty"))
	natstest.Must(t, err)
	s.takenAt = time.Now().Add(time.Hour) // however slow this machine is
	for _, name := range []string{"link", "filled", "opened", "empty"} {
		if kept := s.keep(at(name), "user-a"); kept != (name == "empty") {
			t.Errorf("%s is kept: %t", name, kept)
		}
	}
	for _, user := range []string{"user-b", "user-a"} {
		natstest.Must(t, s.make(at(user), user))
		if made, err := os.Stat(at(user)); err != nil || os.SameFile(first, made) != (user == "user-a") {
			t.Errorf("%s has the wrong folder (%v)", user, err)
		}
	}
	s.takenAt = time.Now().Add(time.Hour)
	s.keep(at("user-b"), "user-b")
	s.dropAfter(-2 * time.Hour)
	if _, err := os.Stat(at("user-b")); err == nil {
		t.Error("a spare is left")
	}
}
