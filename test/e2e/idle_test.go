//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestUsageListsTheGPUsThatAJobLeavesIdle(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t).WithCards(96, 2)
	home.Up()
	job := home.Submit("--name", "=1+1", "--gpu", "2", "--cpu", "0", "--", "sleep", "600")
	var usage events.Usage
	berthtest.Await(t, "an idle GPU", func() bool {
		usage = berthtest.JSON[events.Usage](home, "usage", "--idle-for", "0")
		return len(usage.Idle) > 0
	})
	if idle := usage.Idle[0]; len(usage.Idle) != 1 || idle.GPU != "GPU-1" || idle.Job != job || idle.MemoryUsedMiB != 500 || usage.Unread != 0 {
		t.Errorf("usage is %+v", usage)
	}
	if soon := berthtest.JSON[events.Usage](home, "usage").Idle; len(soon) > 0 {
		t.Errorf("these have not been idle for ten minutes: %+v", soon)
	}
	if text := home.OK("usage", "--idle", "--idle-for", "0", "--csv"); !strings.Contains(text, ","+job+",'=1+1,") {
		t.Errorf("the CSV is:\n%s", text)
	}
	if text := home.OK("gpus"); !strings.Contains(text, "96%") {
		t.Errorf("the GPUs are:\n%s", text)
	}

	home.Write("driver/percent-1", "80")
	berthtest.Await(t, "the GPU to be busy", func() bool {
		return slices.ContainsFunc(berthtest.JSON[[]events.GPUStatus](home, "gpus"), func(gpu events.GPUStatus) bool {
			return gpu.Load != nil && gpu.Load.Percent == 80 && gpu.Load.IdleSince == nil
		})
	})
	if idle := berthtest.JSON[events.Usage](home, "usage", "--idle-for", "0").Idle; len(idle) > 0 {
		t.Errorf("these are still idle: %+v", idle)
	}
}
