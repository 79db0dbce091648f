package state_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

func TestArchivingChangesNoAnswer(t *testing.T) {
	w := statetest.New(t, "nodes: [{name: a, cpu: 8, memory: 8GB}]")
	var ended []*state.Job
	for i := range 150 {
		job := w.Submit(fmt.Sprintf("{name: job-%d, array: {name: sweep, index: %d}}", i%100, i))
		if i%7 == 0 {
			continue // it stays in the queue
		}
		w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Tasks: []events.Task{{Pool: "worker", Node: "a"}}}))
		w.Start(job)
		w.Succeed(job)
		w.Advance(time.Second)
		ended = append(ended, job)
	}
	w.Apply("intake", events.Event{Team: events.FleetTeam, Subject: "jobs", Data: &events.HistoryExpired{Through: ended[20].LastSequence}})
	w.Submit("after: [" + ended[30].ID + "]")
	w.Apply("intake", ended[31].Accepted, ended[31].Fact(&events.JobCancelling{By: "late"}))

	for _, leaveOpen := range []int{0, 3, 70} {
		archiving := state.New()
		for _, fact := range w.Log {
			if err := archiving.Apply(fact); err != nil {
				t.Fatal(err)
			} else if err := archiving.Archive(leaveOpen); err != nil {
				t.Fatal(err)
			}
		}
		if old := archiving.Job(ended[30].ID); (old == archiving.Job(old.ID)) != (leaveOpen == 70) {
			t.Errorf("with %d left open, an old job is in an archive when it should not be, or the reverse", leaveOpen)
		}
		loaded, err := statetest.Reload(archiving)
		if err != nil {
			t.Fatal(err)
		} else if difference := statetest.Difference(archiving, loaded); difference != "" {
			t.Errorf("with %d left open, a snapshot gives another state; %s", leaveOpen, difference)
		}
		for _, st := range []*state.State{archiving, loaded} {
			if got, want := answersOf(t, st), answersOf(t, w.State); got != want {
				t.Errorf("with %d left open, got\n%.2000s\nwant\n%.2000s", leaveOpen, got, want)
			}
		}
	}
}

func answersOf(t *testing.T, st *state.State) string {
	answers := []any{st.Expired(), st.HistoryWeight(), st.Queued(), st.Entries()[0].InArray().Size}
	for _, entry := range st.Entries() {
		named, _ := st.FindJob(state.Caller{Team: entry.Team, User: entry.User}, entry.Name)
		answers = append(answers, view.Job(st, st.Job(entry.ID)), st.Open(st.EntryByKey(entry.ID)).Accepted, named != nil && named.ID == entry.ID)
	}
	text, err := json.Marshal(answers)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestArchivedJobsOfOneShapeAreOpenedOnce(t *testing.T) {
	w := statetest.New(t, "")
	for _, cpu := range []int{1, 2, 1} {
		job := w.Submit(fmt.Sprintf("resources: {cpu: %d}", cpu))
		w.Apply("intake", job.Fact(&events.JobFinished{Outcome: events.Outcome{State: events.Cancelled}}))
	}
	if err := w.State.Archive(0); err != nil {
		t.Fatal(err)
	}
	var jobs []*state.Job
	for _, entry := range w.State.Entries() {
		jobs = append(jobs, w.State.OpenAlike(entry))
	}
	if jobs[0] != jobs[2] || jobs[1].ID != w.State.Entries()[1].ID {
		t.Errorf("the jobs are %s, %s and %s", jobs[0].ID, jobs[1].ID, jobs[2].ID)
	}
}

func TestAnArchivedJobLeavesTheSameSummaryAsAnOpenOne(t *testing.T) {
	w := statetest.New(t, "")
	accepted := &events.JobAccepted{ID: "keyed", SpecDigest: "digest", Spec: *w.Spec("")}
	submittedAt := w.Apply("intake", events.Event{Team: w.Team, Subject: accepted.ID, Data: accepted})[0].Time
	w.Advance(time.Minute)
	outcome := events.Outcome{State: events.Failed, ExitCode: new(3), Reason: events.Reason{Code: events.CodeTaskFailed}}
	w.Apply("intake", w.State.Job(accepted.ID).Fact(&events.JobFinished{Outcome: outcome}))
	if err := w.State.Archive(0); err != nil {
		t.Fatal(err)
	}
	expired := &events.HistoryExpired{Teams: map[string]events.TeamExpiry{w.Team: {Details: w.State.Sequence}}}
	w.Apply("intake", events.Event{Team: events.FleetTeam, Subject: "jobs", Data: expired})
	loaded, err := statetest.Reload(w.State)
	if err != nil {
		t.Fatal(err)
	}
	job := loaded.Job(accepted.ID)
	want := []any{true, "digest", submittedAt, outcome}
	if difference := cmp.Diff(want, []any{job.Expired, job.SpecDigest, job.Accepted.Time, job.Outcome}); difference != "" {
		t.Error(difference)
	}
}

// summarised has 200 failed jobs of two teams, which end in another order than they were accepted in.
func summarised(t *testing.T) (*statetest.World, []*state.Job) {
	w := statetest.New(t, "")
	var jobs []*state.Job
	for i := range 200 {
		w.Team = []string{"vision", "speech"}[i%2]
		jobs = append(jobs, w.Submit(fmt.Sprintf("{name: job-%d, tags: [tag-%d]}", i, i/70)))
	}
	for i := range jobs {
		w.Advance(time.Second)
		at := i * 7 % len(jobs)
		w.Apply("intake", jobs[at].Fact(&events.JobFinished{Outcome: events.Outcome{State: events.Failed, ExitCode: &at}}))
	}
	all := events.TeamExpiry{Details: w.State.Sequence}
	expired := &events.HistoryExpired{Teams: map[string]events.TeamExpiry{"vision": all, "speech": all}}
	w.Apply("intake", events.Event{Team: events.FleetTeam, Subject: "jobs", Data: expired})
	return w, jobs
}

func TestEachSummaryIsItsOwnJobs(t *testing.T) {
	w, jobs := summarised(t)
	loaded, err := statetest.Reload(w.State)
	if err != nil {
		t.Fatal(err)
	} else if difference := statetest.Difference(w.State, loaded); difference != "" {
		t.Errorf("a snapshot gives another state; %s", difference)
	}
	for i, job := range jobs {
		got, refusal := loaded.FindJob(state.Caller{Team: job.Team, User: job.User}, job.Name)
		if refusal != nil {
			t.Fatal(refusal)
		}
		want := []any{true, job.ID, job.Spec.Tags, job.FinishedAt, i}
		if difference := cmp.Diff(want, []any{got.Expired, got.ID, got.Spec.Tags, got.FinishedAt, *got.Outcome.ExitCode}); difference != "" {
			t.Fatal(difference)
		}
	}
}

func TestASnapshotWithADamagedTableIsRefused(t *testing.T) {
	w, _ := summarised(t)
	var stored bytes.Buffer
	if err := w.State.Snapshot().Write(&stored); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ pattern, into, want string }{
		{`"name":\["job-\d+",`, `"name":[`, "a table of 64 jobs has 63 of Name"},
		{`"sequence":\[\d+,\d+,`, `"sequence":[9,9,`, "has no sequence of its own"},
	} {
		_, err := state.Load(bytes.NewReader(regexp.MustCompile(c.pattern).ReplaceAll(stored.Bytes(), []byte(c.into))))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
