package cli

import (
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/pkg/events"
)

func TestAJobIsCancelledOnlyAfterThoseThatItsEndWouldAffect(t *testing.T) {
	job := func(id string, state events.State, after ...string) events.Job {
		return events.Job{ID: id, State: state, Spec: events.JobSpec{After: after}}
	}
	got := cancelWaves([]events.Job{
		job("done", events.Succeeded), job("a", events.Running), job("c", events.Queued),
		job("b", events.Running), job("d", events.Queued), job("e", events.Queued, "c"), job("e", events.Queued, "c"),
	})
	if diff := cmp.Diff([][]string{{"e", "d"}, {"c"}, {"b", "a"}}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	var many []events.Job
	for i := range waveSize + 1 {
		many = append(many, job(strconv.Itoa(i), events.Queued))
	}
	if waves := cancelWaves(many); len(waves) != 2 || waves[1][0] != "0" {
		t.Errorf("got %v", waves)
	}
}
