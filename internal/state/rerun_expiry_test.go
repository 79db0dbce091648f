package state_test

import (
	"testing"

	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func TestARerunIsKeptAsLongAsTheSummaryOfTheJobThatItReplaces(t *testing.T) {
	w := statetest.New(t, "")
	for _, accepted := range []*events.JobAccepted{{ID: "first"}, {ID: "again", Replaces: "first", Unkeyed: true}} {
		accepted.Spec = *w.Spec("")
		finished := &events.JobFinished{Outcome: events.Outcome{State: events.Cancelled}}
		w.Apply("intake",
			events.Event{Team: w.Team, Subject: accepted.ID, Data: accepted},
			events.Event{Team: w.Team, Subject: accepted.ID, Data: finished})
	}
	expired := &events.HistoryExpired{Teams: map[string]events.TeamExpiry{w.Team: {Details: w.State.Sequence}}}
	w.Apply("intake", events.Event{Team: events.FleetTeam, Data: expired})
	w.CheckSnapshot()
	if rerun := w.State.Entry("first").ReplacedBy(); w.State.Entry(rerun) == nil {
		t.Errorf("the job is replaced by %q, of which nothing is kept", rerun)
	}
}

func TestAnExpiryBetweenTheJobsOfAnArrayLeavesTheirNamesAsALoadDoes(t *testing.T) {
	w := statetest.New(t, "")
	for i, job := range []struct{ id, name string }{{"a0", "x"}, {"between", "x"}, {"a2", "x"}, {"a3", "y"}} {
		accepted := &events.JobAccepted{ID: job.id, Name: job.name, Unkeyed: true, Spec: *w.Spec("")}
		if job.id != "between" {
			accepted.Spec.Array = &events.ArrayMember{Name: "sweep", Index: i}
		}
		w.Apply("intake", events.Event{Team: w.Team, Subject: job.id, Data: accepted})
	}
	finished := &events.JobFinished{Outcome: events.Outcome{State: events.Cancelled}}
	w.Apply("intake", events.Event{Team: w.Team, Subject: "between", Data: finished})
	expired := &events.HistoryExpired{Teams: map[string]events.TeamExpiry{w.Team: {Summaries: w.State.Sequence}}}
	w.Apply("intake", events.Event{Team: events.FleetTeam, Data: expired})
	w.CheckSnapshot()
}
