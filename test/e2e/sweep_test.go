//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

// Each point takes a few seconds of a core to import torch.
var sweepPoints = flag.Int("sweep-points", 12, "the size of the PyTorch sweep: an even `number` from 6 up")

// The learning rate diverges on the three shards with large inputs, unless the gradients are clipped.
const sweepTraining = `
import json, os, torch
shard, rate, index = int(os.environ["SHARD"]), float(os.environ["LR"]), os.environ["BERTH_ARRAY_INDEX"]
with open("starts", "a") as starts:
    print(os.environ["BERTH_JOB_ID"], file=starts)
torch.manual_seed(shard)
torch.set_num_threads(1)
inputs = torch.randn(256, 8) * (30 if shard < 3 else 1)
targets = inputs @ torch.ones(8, 1)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=rate)
losses = []
for _ in range(100):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    if "CLIP" in os.environ:
        torch.nn.utils.clip_grad_norm_(model.parameters(), float(os.environ["CLIP"]))
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < losses[0] / 10, f"the loss went from {losses[0]} to {losses[-1]}"
with open(f"results/{index}.json", "w") as result:
    json.dump(losses[-1], result)
`

func TestATorchSweepIsMendedThroughAKill(t *testing.T) {
	need(t, "torchrun")
	points := *sweepPoints
	home := newHost(t, "127.0.0.1").Home
	home.Write("train.py", sweepTraining)
	home.Write("fleet.yaml", "nodes: [{name: node, gpus: [{name: NVIDIA L4, count: 3}], cpu: 8, memory: 32GB}]\n")
	results := filepath.Join(home.Work, "results")
	natstest.Must(t, os.Mkdir(results, 0o755))
	up := home.Up("--fleet", "fleet.yaml")
	var shards []string
	for shard := range points / 2 {
		shards = append(shards, fmt.Sprint(points/2-1-shard))
	}
	home.OK("submit", "--name", "grid", "--gpu", "1", "--sweep", "SHARD="+strings.Join(shards, ","), "--sweep", "LR=5e-2,1e-1", "--", "python", "train.py")
	// One wait would outlast what a test allows a command.
	awaitUpTo := func(last int) {
		for index := range last + 1 {
			home.AwaitJob(fmt.Sprintf("grid[%d]", index), "end", func(job events.Job) bool { return job.State.Final() })
		}
	}

	awaitUpTo(points/2 - 1)
	up.Kill(syscall.SIGKILL)
	home.Up("--fleet", "fleet.yaml")
	awaitUpTo(points - 1)
	home.Exits(1, "wait", "grid")
	expectOutput(t, home.OK("status", "grid"), fmt.Sprintf("failed: %d succeeded, 6 failed (%d-%d)", points-6, points-6, points-1), "LR=1e-1 SHARD=0")
	expectOutput(t, home.Exits(0, "logs", fmt.Sprintf("grid[%d]", points-1)).Stderr, "AssertionError: the loss went from")

	home.OK("rerun", "grid", "--failed", "--env", "CLIP=1")
	report := home.Submit("--after", "grid", "--command", "ls results | wc -l")
	awaitUpTo(points - 1)
	home.OK("wait", "grid", report)
	if seen := strings.TrimSpace(home.OK("logs", report)); seen != fmt.Sprint(points) {
		t.Errorf("the follower has found %s results, want %d", seen, points)
	}
	if starts := strings.Fields(home.Read("starts")); len(starts) != points+6 {
		t.Errorf("%d trainings have started, want %d", len(starts), points+6)
	}
	if report := audit.Check(home.Facts("--all")); len(report.Faults) > 0 {
		t.Errorf("the audit finds %v", report.Faults)
	}
}
