package test

import (
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestSlurmsListsNarrowDownByNameAndNode(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	fleet := "nodes: [{name: n, count: 3, gpus: [{name: H100, count: 2}], cpu: 8, memory: 8GB}]"
	home.Up("--without", "launcher", "--fleet", home.Write("fleet.yaml", fleet))
	other := home.Submit("--name", "other", "--gpu", "1", "--node-names", "n-2", "--", "true")
	home.Submit("--name", "grid", "--array", "0-4", "--gpu", "1", "--node-names", "n-1", "--", "true")
	home.AwaitState(other, events.Starting)
	home.AwaitState("grid[1]", events.Starting)
	for want, args := range map[string][]string{
		"grid 2-4\ngrid 0\ngrid 1\n": {"squeue", "-n", "grid", "-o", "%j %K"},
		"grid 0\ngrid 1\n":           {"squeue", "-w", "n-1", "-o", "%j %K"},
		"other\n":                    {"squeue", "-w", "n-2", "-n", "other", "-o", "%j"},
		"":                           {"squeue", "-w", "unknown"},

		"n-1 mix gpu:h100:2\nn-2 mix gpu:h100:1\nn-3 idle gpu:h100:0\n": {"sinfo", "-O", "nodelist:4,statecompact:0 ,gresused:0"},
	} {
		if got := home.OK(append([]string{"slurm", args[0], "-h"}, args[1:]...)...); got != want {
			t.Errorf("%q prints %q, want %q", args, got, want)
		}
	}
	contains(t, "the summary", home.Exits(0, "gpus", "--free").Stderr, "3 of 6 GPUs are free")
}
