//go:build e2e

package e2e

import (
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

// train runs the example as its comment says, and relies on the caller's PATH reaching the tasks.
func train(t *testing.T, home *berthtest.Home, flags ...string) {
	t.Helper()
	need(t, "torchrun")
	for _, name := range []string{"train.py", "train.yaml"} {
		home.Write(name, home.Read(berthtest.Example("torch/"+name)))
	}
	output := home.OK(append([]string{"run", "-f", "train.yaml"}, flags...)...)
	expectOutput(t, output, "rank 0 of 2: weights agree", "rank 1 of 2: weights agree")
}

func TestTorchTrainsAcrossHosts(t *testing.T) {
	c := newCluster(t)
	train(t, c.hub.Home)
	c.expectCleanAudit(1, 1)
}

// Torch listens on every interface, so this too has a namespace.
func TestTorchTrainsOnTheExampleFleet(t *testing.T) {
	train(t, newHost(t, "127.0.0.1").Home, "--local", "--fleet", berthtest.Example("fleet.yaml"))
}
