package test

import (
	"math"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestPastCostsStayWhenTheRatesChange(t *testing.T) {
	home := newHome(t, 1)
	home.Settings("gpu_rates: {H100: 1000}")
	up := home.Up("--fleet", "fleet.yaml")
	home.OK("run", "--gpu", "8", "--", "sleep", "0.2")
	before := berthtest.JSON[events.Usage](home, "usage")
	up.Kill(syscall.SIGTERM)
	home.Settings("gpu_rates: {H100: 5000}")
	home.Up("--fleet", "fleet.yaml")
	equal(t, "the cost", berthtest.JSON[events.Usage](home, "usage").Cost, before.Cost)

	home.OK("run", "--gpu", "8", "--", "sleep", "0.2")
	after := berthtest.JSON[events.Usage](home, "usage")
	if want := 1000*before.GPUHours + 5000*(after.GPUHours-before.GPUHours); math.Abs(after.Cost-want) > 1e-3 {
		t.Errorf("the cost is %v, not %v", after.Cost, want)
	}
}

func TestPeriodsThatAdjoinAddUp(t *testing.T) {
	home := newStack(t, 1)
	start := string(events.At(time.Now().Truncate(time.Hour).Add(-time.Second)))
	home.OK("run", "--gpu", "8", "--", "sleep", "0.2")
	hours := func(args ...string) float64 {
		return berthtest.JSON[events.Usage](home, append([]string{"usage"}, args...)...).GPUHours
	}
	whole := hours("--since", start, "--until", "now")
	for _, at := range []time.Time{time.Now(), time.Now().Add(time.Minute)} {
		border := string(events.At(at))
		first, second := hours("--since", start, "--until", border), hours("--since", border, "--until", "+2h")
		if whole == 0 || math.Abs(first+second-whole) > 1e-8 {
			t.Errorf("%v and %v from %s on do not add up to %v", first, second, border, whole)
		}
	}
}
