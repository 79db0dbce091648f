//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

func TestAFullDiskRefusesNewWorkAndRecovers(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	home.Settings("storage: {reserve: 8MB}\n")
	data := filepath.Join(home.Path, "nats")
	up := home.Under(need(t, "unshare"), "--mount", "sh", "-c", `mkdir "$0" && mount -t tmpfs -o size=32m berth "$0" && exec "$@"`, data).
		Up("--fleet", home.Write("fleet.yaml", "nodes: [{name: node, cpu: 8, memory: 8GB}]"))
	filler := fmt.Sprintf("/proc/%d/root%s/filler", up.PID(), data)
	waitFor := func(name string) string { return "until [ -e " + name + " ]; do sleep 0.05; done" }
	refused := func() {
		t.Helper()
		if said := home.Exits(1, "submit", "--", "true").Stderr; !strings.Contains(said, "storage is full") || !strings.Contains(said, "storage.reserve") {
			t.Errorf("the refusal does not name the cause: %s", said)
		}
	}
	quiet, loud := home.Submit("--key", "quiet", "--command", waitFor("first")), home.Submit("--command", waitFor("second")+"; echo printed; exit 3")
	// Their ends need more than the page that the log's file may have left.
	home.OK("submit", "--array", "1-6", "--tag", "many", "--command", waitFor("second"))
	berthtest.Await(t, "the jobs to run", func() bool {
		return len(berthtest.JSON[[]events.Job](home, "jobs", "--state", "running")) == 8
	})

	// The reserve is for the work that has been accepted.
	natstest.Must(t, os.WriteFile(filler, make([]byte, 26<<20), 0o600))
	refused()
	if again := home.Submit("--key", "quiet", "--command", waitFor("first")); again != quiet {
		t.Errorf("a repeat gave %s, want %s", again, quiet)
	}
	home.Write("first", "")
	home.OK("wait", quiet)

	// Then something else takes the reserve too.
	if err := os.WriteFile(filler+"2", bytes.Repeat([]byte{1}, 32<<20), 0o600); err == nil {
		t.Fatal("the disk is not full")
	}
	home.Write("second", "")
	up.AwaitOutput("a write to the disk has failed")
	refused()
	natstest.Must(t, os.Remove(filler))
	natstest.Must(t, os.Remove(filler+"2"))

	berthtest.Await(t, "berth to start again", func() bool { return strings.Count(up.Stdout(), "ready") == 2 })
	home.Exits(3, "wait", loud)
	home.OK("wait", "--tag", "many")
	if printed, job := home.OK("logs", loud), home.Job(loud); printed != "printed\n" || len(job.Attempts) != 1 {
		t.Errorf("the job that ended meanwhile printed %q in %d attempts", printed, len(job.Attempts))
	}
	home.OK("run", "--", "true")
	if jobs := berthtest.JSON[[]events.Job](home, "jobs", "--all"); len(jobs) != 9 {
		t.Errorf("there are %d jobs, want the 9 that were accepted", len(jobs))
	}
}
