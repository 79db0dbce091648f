package admission_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func TestEndedJobsExpireByCountAndByAge(t *testing.T) {
	w := statetest.New(t, "nodes: [{name: n, cpu: 8, memory: 8GB}]")
	w.Apply("intake", admission.ChangeSettings(w.State, events.Policy{Retention: events.Retention{Jobs: 2, Age: events.Duration(20 * time.Hour)}})...)
	waiting := w.Submit("name: same")
	var ended []*state.Job
	for range 3 {
		ended = append(ended, w.Submit("name: same"))
		w.Cancel(ended[len(ended)-1])
		w.Apply("intake", admission.FinishAbandoned(w.State)...)
		w.Advance(5 * time.Hour)
	}
	expire := func(wantKept int) time.Time {
		t.Helper()
		facts, _ := admission.Expire(w.State, w.Now)
		w.Apply("intake", facts...)
		w.CheckSnapshot()
		again, wake := admission.Expire(w.State, w.Now)
		if kept := len(w.State.History()); kept != wantKept || len(again) > 0 || w.State.Job(waiting.ID) == nil {
			t.Fatalf("%d ended jobs are kept, want %d; a second expiry gives %v", kept, wantKept, again)
		}
		return wake
	}
	wake := expire(2)
	if w.State.Job(ended[0].ID) != nil || !wake.Equal(ended[1].FinishedAt.Add(21*time.Hour)) {
		t.Errorf("the oldest job is kept, or the next expiry at %v is not a twentieth after the age", wake)
	}
	w.Now = wake
	w.Now = expire(1)
	expire(0)
	if named, _ := w.State.FindJob(state.Caller{Team: w.Team, User: w.User}, "same"); named != waiting {
		t.Errorf("the name means %v, want the one job that is kept", named)
	}
}

func TestEndedJobsExpireByTheSizeOfTheirSpecs(t *testing.T) {
	w := statetest.New(t, "")
	for _, id := range []string{"a", "b", "c"} {
		w.Apply("intake", events.Event{Team: w.Team, Subject: id, Data: &events.JobAccepted{ID: id, User: w.User, Unkeyed: true, SpecBytes: int64(200 * events.MB)}})
		w.Cancel(w.State.Job(id))
		w.Apply("intake", admission.FinishAbandoned(w.State)...)
	}
	facts, _ := admission.Expire(w.State, w.Now)
	w.Apply("intake", facts...)
	if w.State.Job("a") != nil || w.State.HistoryWeight().SpecBytes != int64(400*events.MB) {
		t.Errorf("%d bytes are kept, want those of the two newest", w.State.HistoryWeight().SpecBytes)
	}
}
