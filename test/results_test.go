package test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestWhatAJobWritesToItsDefaultFolderIsKept(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	run := func(key, command string) events.Job {
		verdict := dial(t, home).request(nil, submitEvent(key, object{"command": command}))
		return berthtest.JSON[events.Job](home, "wait", verdict.Subject)
	}
	job := run("writes", `echo weights >model.pt; chmod 755 .; touch "$BERTH_SCRATCH/shard"`)
	kept := job.Attempts[0].Tasks[0].Kept
	equal(t, "the result", home.Read(filepath.Join(kept.Path, "model.pt")), "weights\n")
	equal(t, "how long it is kept", kept.Until.Sub(*job.FinishedAt).Round(time.Hour), 7*24*time.Hour)
	contains(t, "status", home.OK("status", job.ID), "kept until", "node-1:"+kept.Path)
	if info, err := os.Stat(kept.Path); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the folder is not private: %v, %v", info, err)
	}

	equal(t, "kept of nothing", run("idle", "true").Attempts[0].Tasks[0].Kept, events.Kept{})
	left, _ := filepath.Glob(filepath.Join(filepath.Dir(kept.Path), "*")) // the pattern is valid
	equal(t, "the folders left", left, []string{kept.Path})

	up.Kill(syscall.SIGKILL)
	home.Settings("hosts: {keep_results: 1s}")
	home.Up("--fleet", "fleet.yaml")
	berthtest.Await(t, "the result to expire", func() bool { return !home.Exists(kept.Path) })
}
