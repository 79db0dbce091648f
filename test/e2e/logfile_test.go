//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/agent/docker/dockertest"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

func TestTheLogFileIsWrittenWithTheTasksRights(t *testing.T) {
	t.Parallel()
	h := newDockerHost(t, dockertest.Start(t))
	h.Settings(unprivileged)
	h.up()
	natstest.Must(t, os.Chmod(h.Work, 0o777))
	roots := h.Write("roots", "untouched\n")
	natstest.Must(t, os.Chmod(roots, 0o664))
	for name, flag := range map[string]string{"plain": "--clean-env", "container": "--image=" + dockertest.Image} {
		path := filepath.Join(h.Work, name, "log")
		h.run(0, flag, "--log-file", path, "--", "id", "-u")
		info, err := os.Stat(path)
		natstest.Must(t, err)
		if owner := info.Sys().(*syscall.Stat_t); owner.Uid != 2001 || owner.Gid != 2001 || h.Read(path) != "2001\n" {
			t.Errorf("%s belongs to %d:%d, and has %q", path, owner.Uid, owner.Gid, h.Read(path))
		}
		h.expectEnd(h.Submit(flag, "--log-file", roots, "--", "id"), events.CodeStartFailed, "log_file", "permission denied")
	}
	if got := h.Read(roots); got != "untouched\n" {
		t.Errorf("root's file has %q", got)
	}
}

func TestATaskOutlastsAFullLogFile(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	natstest.Must(t, os.Mkdir(filepath.Join(home.Work, "small"), 0o755))
	home.Under("unshare", "--mount", "sh", "-c", `mount -t tmpfs -o size=64k tmpfs small && exec "$@"`, "sh").
		Up("--fleet", home.Write("fleet.yaml", smallFleet))
	result := home.Exits(0, "run", "--log-file", "small/log", "--", "seq", "100000")
	expectOutput(t, result.Stdout, "\n100000\n")
	expectOutput(t, result.Stderr, "log_file is written no further", "no space left")
}
