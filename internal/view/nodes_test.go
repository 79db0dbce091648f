package view_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/internal/view"
)

func TestAGPUNamesTheJobsThatHoldItAndThatTheCallerMaySee(t *testing.T) {
	w := statetest.New(t, fleet)
	w.Succeed(hold(w, 0, 1000, 0))
	own := hold(w, 1, 500, 0)
	w.Team = "team-b"
	other := hold(w, 1, 500, 0)
	for caller, want := range map[state.Caller][]string{admin: {own.ID, other.ID}, {Team: "team-a"}: {own.ID}, {Team: "team-c"}: {}} {
		gpus := view.Nodes(w.State, caller, "", noLoads, w.Now).Nodes[0].GPUs
		if diff := cmp.Diff([][]string{{}, want}, [][]string{gpus[0].Jobs, gpus[1].Jobs}); diff != "" {
			t.Errorf("the jobs for %+v (-want +got):\n%s", caller, diff)
		}
	}
}
