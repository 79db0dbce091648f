//go:build e2e

package e2e

import (
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

func TestAGangMeetsAcrossAgentsOfTwoReleases(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	home.Up("--fleet", home.Write("fleet.yaml", "nodes: [{name: new, cpu: 8, memory: 8GB}]"))
	old := berthtest.New(t).Using(need(t, "berth-release")).With(home.Credentials()...)
	old.Agent("--name", "old", "--fleet", old.Write("fleet.yaml", "nodes: [{name: old, cpu: 8, memory: 8GB}]"))

	home.OK("run", "--nodes", "2", "--processes", "2", "--command", `echo $MASTER_PORT $WORLD_SIZE >rank-$RANK`)
	expectOutput(t, home.Read("rank-0"), " 4\n")
	if first, last := home.Read("rank-0"), home.Read("rank-3"); first != last {
		t.Errorf("the first rank was told %q, and the last %q", first, last)
	}
	expectOutput(t, home.Exits(3, "submit", "--nodes", "2", "--log-file", "log", "--", "true").Stderr, "cannot write log_file")
}
