package backup

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/support/disk"
)

// copyWith is a home's copy of a directory whose agents are due to go into pages.
func copyWith(t *testing.T, agents int) auth.Copy {
	written := auth.Directory{Version: 1, Changes: agents}
	for i := range agents {
		agent := auth.Agent{Name: fmt.Sprint("gpu-", i), ID: fmt.Sprint(i), PasswordHash: "h"}
		written.Recent = append(written.Recent, &agent)
	}
	home := t.TempDir()
	natstest.Must(t, disk.Write(filepath.Join(home, "directory.json"), written))
	copied, err := auth.ReadCopy(home)
	natstest.Must(t, err)
	return copied
}

func TestTheAgentsInPagesAreRestored(t *testing.T) {
	conn := natstest.Start(t).Connect()
	log := natstest.Open(t, conn)
	users, err := auth.Open(t.Context(), conn)
	natstest.Must(t, err)
	_, err = users.Change(t.Context(), "", func(d *auth.Directory) error {
		*d = *copyWith(t, 2500).Directory
		return nil
	})
	natstest.Must(t, err)
	_, err = users.Change(t.Context(), "", func(*auth.Directory) error { return nil })
	if err != nil || len(users.Current().Pages) == 0 {
		t.Fatalf("there is no page (%v)", err)
	}
	path := filepath.Join(t.TempDir(), "backup")
	_, err = Request{path: path}.Take(t.Context(), conn, log)
	natstest.Must(t, err)

	later := copyWith(t, 2400) // a hundred have gone since
	later.At = time.Now()
	for want, copied := range map[*auth.Directory]auth.Copy{users.Current(): {}, later.Directory: later} {
		restored, err := Restore(t.Context(), natstest.Start(t).Connect(), path, copied)
		natstest.Must(t, err)
		if !slices.Equal(restored.Accounts, want.Accounts()) {
			t.Errorf("there are %d accounts, want %d", len(restored.Accounts), len(want.Accounts()))
		}
	}
}
