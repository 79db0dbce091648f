package backup

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/berth/berth/internal/support/disk"
)

const markEvery = 5 * time.Second

// mark is what berth notes in the embedded server's folder for the next Verify.
type mark struct {
	Version int `json:"version"`
	// Sequence is how far the log has been known to go. Without it, a log that has lost its end looks whole.
	Sequence uint64 `json:"sequence"`
	// Server is the version of the NATS server that has last run there. The first release does not note it.
	Server string `json:"server,omitempty"`
}

func markPath(folder string) string { return filepath.Join(folder, "berth.json") }

func readMark(folder string) (m mark, err error) {
	err = disk.Read(markPath(folder), &m)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return m, err
}

// KeepMark notes the log's last message in the embedded server's folder: at once, then every few seconds, and a last
// time when stop is called.
func KeepMark(folder string, sequence func() uint64) (stop func()) {
	var noted mark
	note := func() {
		now := mark{Version: disk.Version, Sequence: sequence(), Server: server.VERSION}
		// If this fails, as on a full disk, the older mark's sequence is still true.
		if now != noted && disk.Write(markPath(folder), now) == nil {
			noted = now
		}
	}
	stopping := make(chan struct{})
	var noting sync.WaitGroup
	noting.Go(func() {
		defer note()
		ticks := time.Tick(markEvery)
		for {
			note()
			select {
			case <-ticks:
			case <-stopping:
				return
			}
		}
	})
	return func() {
		close(stopping)
		noting.Wait()
	}
}
