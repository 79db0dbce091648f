//go:build e2e

package e2e

import (
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

func TestTheReleasesOutputIsTrimmedFairlyAndItsSupervisorsAreRead(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	old, fleet := home.Using(need(t, "berth-release")), home.Write("fleet.yaml", smallFleet)
	up := old.Up("--fleet", fleet)
	short, shortBytes := berthtest.Flood(60_000)
	long, longBytes := berthtest.Flood(8 << 20)
	old.OK("run", "--name", "short", "--command", short)
	old.OK("run", "--name", "long", "--command", long)
	old.OK("submit", "--name", "running", "--command", "echo before; "+untilGo+"; echo after")
	berthtest.Await(t, "the first line", func() bool { return old.OK("logs", "running") == "before\n" })
	up.Kill(syscall.SIGTERM)

	// Less room takes the middle of the largest output, where the server would take the oldest.
	home.Settings("storage: {output: 2MB}")
	home.Up("--fleet", fleet)
	home.Write("go", "")
	home.OK("wait", "running")
	if printed := old.OK("logs", "running"); printed != "before\nafter\n" {
		t.Errorf("the task that ran through the upgrade printed %q", printed)
	}
	berthtest.Await(t, "the middle to go", func() bool { return len(home.OK("logs", "long")) < 1<<20 })
	home.Exits(0, "logs", "long").ExpectEnds(t, longBytes)
	if kept := len(home.OK("logs", "short")); kept != shortBytes {
		t.Errorf("%d of the %d bytes of the oldest output are kept", kept, shortBytes)
	}

	// The release's log has no sizes, so the stream keeps them.
	home.OK("submit", "--name", "many", "--array", "1-20", "--command", short)
	home.OK("wait", "many")
	berthtest.Await(t, "the oldest output to go, and its size to stay", func() bool {
		return home.Exits(0, "logs", "short").Missing() == shortBytes
	})
}
