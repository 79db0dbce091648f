package view_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

func TestNoPageOfJobsPassesTheSmallestPayload(t *testing.T) {
	w := statetest.New(t, "nodes: [{name: n, cpu: 8, memory: 8GB}]")
	caller := state.Caller{Team: w.Team, User: w.User}
	submit := func(job events.JobSpec) string {
		job.Command.Script = "true"
		verdict := admission.Decide(w.State, admission.Submission(caller, "test", fmt.Sprint(w.State.Sequence), job), w.Now)
		if refusal := verdict.Fact.Refusal(); refusal != nil {
			t.Fatal(refusal)
		}
		return w.Apply("intake", verdict.Fact)[0].Subject
	}
	large := map[string]string{}
	for i := range 7 {
		large[fmt.Sprint("V", i)] = strings.Repeat("x", 100_000)
	}
	submit(events.JobSpec{Array: &events.ArrayMember{Range: "1-490"}})
	submit(events.JobSpec{Array: &events.ArrayMember{Range: "1-3"}, Env: large})
	// A quarter of a million scattered members, as failures may be.
	scattered := submit(events.JobSpec{Array: &events.ArrayMember{Range: "0-999999"}})
	var odd events.Indices
	random := rand.New(rand.NewPCG(1, 2))
	for index := 1; index < events.MaxArraySize; index += 2 + random.IntN(5) {
		odd = append(odd, events.IndicesFrom(index, index)...)
	}
	for _, chunk := range state.Chunks(odd) {
		w.Apply("intake", events.Event{Team: w.Team, Subject: scattered, Data: events.NewArrayChanged(scattered, chunk, &events.JobCancelling{By: w.User})})
	}
	w.Apply("intake", admission.FinishAbandoned(w.State)...)

	for _, c := range []struct {
		query events.JobsQuery
		want  int
	}{
		{events.JobsQuery{Jobs: []string{w.State.Entries()[0].ID, w.State.Entries()[1].ID}}, 493},
		{events.JobsQuery{Arrays: true}, 1_000_493},
		{events.JobsQuery{Arrays: true, States: []events.State{events.Cancelled}}, odd.Len()},
	} {
		jobs := 0
		for more := true; more; {
			page, err := view.Jobs(w.State, caller, c.query)
			encoded, _ := json.Marshal(page)
			if err != nil || len(encoded) > 1<<20 {
				t.Fatalf("a page of %+v has %d bytes (%v)", c.query, len(encoded), err)
			}
			for _, job := range page.Jobs {
				jobs += job.Size()
			}
			c.query.After, more = page.Next, page.Next != 0
		}
		if jobs != c.want {
			t.Errorf("%+v lists %d jobs, want %d", c.query, jobs, c.want)
		}
	}
}

func TestMembersThatWereRerunArePagedWhenAskedForByID(t *testing.T) {
	w := statetest.New(t, "nodes: [{name: n, cpu: 8, memory: 8GB}]")
	caller := state.Caller{Team: w.Team, User: w.User}
	job := events.JobSpec{Command: events.Command{Script: "true"}, Array: &events.ArrayMember{Range: "0-1199"}}
	array := w.Apply("intake", admission.Decide(w.State, admission.Submission(caller, "test", "1", job), w.Now).Fact)[0]
	rerun := *array.Data.(*events.ArrayAccepted)
	array.Data = events.NewArrayChanged(array.Subject, rerun.Indices, &events.JobFinished{Outcome: events.Outcome{State: events.Failed}})
	rerun.ID, rerun.Indices = "rerun", events.IndicesFrom(0, 999)
	w.Apply("intake", array, events.Event{Team: w.Team, Subject: array.Subject, Data: &rerun})

	query := events.JobsQuery{Arrays: true}
	for index := range 1200 {
		query.Jobs = append(query.Jobs, events.MemberID(array.Subject, index))
	}
	jobs := 0
	for more := true; more && jobs <= 1200; {
		page, err := view.Jobs(w.State, caller, query)
		if err != nil || len(page.Jobs) > 500 {
			t.Fatalf("a page has %d rows (%v)", len(page.Jobs), err)
		}
		for _, job := range page.Jobs {
			jobs += job.Size()
		}
		query.After, more = page.Next, page.Next != 0
	}
	if jobs != 1200 {
		t.Errorf("the pages have %d jobs, want each of 1200 once", jobs)
	}
}

func TestAStatusOmitsTheTasksThatDoNotFit(t *testing.T) {
	for from, want := range map[int]string{0: "[0 0 3 3]", 2: "[3 3 0 0]", 1: "[3 0 0 0]"} {
		var job events.Job
		for number := range 4 {
			job.Attempts = append(job.Attempts, events.Attempt{Number: number + 1, Tasks: make([]events.Task, 3)})
		}
		view.FitTasks(&job, from, 7)
		var got []int
		for _, attempt := range job.Attempts {
			got = append(got, len(attempt.Tasks))
			if attempt.TasksOmitted != (len(attempt.Tasks) == 0) {
				t.Errorf("attempt %d does not say whether it has its tasks", attempt.Number)
			}
		}
		if fmt.Sprint(got) != want {
			t.Errorf("from attempt %d, the attempts have %v tasks, want %s", from, got, want)
		}
	}
}
