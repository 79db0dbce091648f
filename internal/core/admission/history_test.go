package admission_test

import (
	"fmt"
	"testing"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// Allocations stand for the work, since each job that comes out of an archive takes many.
func TestAnAnswerCostsNoMoreAfterManyJobsHaveEnded(t *testing.T) {
	d := newDesk(t)
	request := admission.Read(userA, nil, []byte(submission("1", `{"command": "true", "resources": {"gpu": "T4"}, "wait_for_capacity": true}`)))
	costs := func() [2]float64 {
		return [2]float64{
			testing.AllocsPerRun(5, func() {
				if verdict := admission.Decide(d.State, request, d.Now); verdict.Fact.Refusal() != nil {
					t.Fatal(verdict.Fact.Refusal())
				}
			}),
			testing.AllocsPerRun(5, func() { _, _ = admission.Plan(d.State, userA, *request.Data.(*events.JobSpec), d.Now) }),
		}
	}
	fresh := costs()
	for range 2500 {
		d.Cancel(d.Submit("{resources: {gpu: 1}}"))
	}
	d.Apply("intake", admission.FinishAbandoned(d.State)...)
	if err := d.State.Archive(0); err != nil {
		t.Fatal(err)
	}
	if later := costs(); later[0] > 1.2*fresh[0] || later[1] > 4*fresh[1] {
		t.Errorf("a submit and a plan allocate %v times, and on a fresh stack %v", later, fresh)
	}
}

func TestTheTeamThatKeepsMostLosesHistoryFirst(t *testing.T) {
	w := statetest.New(t, "")
	w.Apply("intake", admission.ChangeSettings(w.State, events.Policy{Retention: events.Retention{Jobs: 20}})...)
	end := func(team string, jobs int) (ids []string) {
		for w.Team = team; len(ids) < jobs; {
			job := w.Submit(fmt.Sprintf("name: job-%d", len(ids)))
			w.Cancel(job)
			w.Apply("intake", admission.FinishAbandoned(w.State)...)
			facts, _ := admission.Expire(w.State, w.Now)
			w.Apply("intake", facts...)
			ids = append(ids, job.ID)
		}
		return ids
	}
	quiet, busy := end("quiet", 8), end("busy", 100)
	if w.State.Job(quiet[0]) == nil || w.State.Job(busy[80]) != nil || w.State.Job(busy[90]) == nil {
		t.Errorf("the quiet team has lost its oldest job, or the busy one has not kept just its newest; %+v is kept", w.State.HistoryWeight())
	}
}
