package agent

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/berth/berth/internal/output"
)

// Programs put sockets under BERTH_SCRATCH, and a socket's path has at most 107 bytes. Ray adds 68.
const (
	maxScratchBytes     = 39
	maxScratchNameBytes = 15
)

// scratchName is the name of a task's folder in the agent's scratch folder.
func scratchName(id output.TaskID) string {
	name := id.String()
	if len(name) <= maxScratchNameBytes {
		return name
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(name)))[:maxScratchNameBytes]
}

// openScratchPath returns a new path in a folder to which anyone may write, so nobody must be able to guess it.
func openScratchPath() string {
	return (openScratch + "/berth-" + strings.ToLower(rand.Text()))[:maxScratchBytes]
}

// scratchLink is a short name for the agent's scratch folder, whose data stays on its own disk.
func (a *agent) scratchLink() string {
	return fmt.Sprintf("%s/berth-%.4x", openScratch, sha256.Sum256([]byte(a.id+a.Scratch)))
}

// shortScratch returns a plain process's BERTH_SCRATCH. That goes through the link if it would be too long,
// unless the link cannot be made, or someone else has taken its name.
func (a *agent) shortScratch(t *task) string {
	if len(t.Scratch) <= maxScratchBytes {
		return t.Scratch
	}
	link := a.scratchLink()
	info, err := os.Lstat(link)
	if err != nil {
		_ = os.Symlink(a.Scratch, link) // another task may have been first
		info, err = os.Lstat(link)
	}
	if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return t.Scratch
	}
	if target, _ := os.Readlink(link); target != filepath.Dir(t.Scratch) {
		return t.Scratch
	}
	return filepath.Join(link, filepath.Base(t.Scratch))
}

// dropScratchLink removes the link as the agent exits, unless a task runs on.
func (a *agent) dropScratchLink() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, n := range a.nodes {
		for _, t := range n.tasks {
			select {
			case <-t.gone:
			default:
				return
			}
		}
	}
	_ = os.Remove(a.scratchLink()) // there may be none
}
