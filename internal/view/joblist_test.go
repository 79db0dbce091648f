package view_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

func readerOf(w *statetest.World) view.Reader {
	return func(read func(*state.State)) { read(w.State) }
}

func rowsOf(list view.JobList) (rows []string) {
	for _, row := range list.Rows {
		rows = append(rows, fmt.Sprintf("%s+%d", row.Name, row.Alike))
	}
	return rows
}

func TestTheQueueIsInTheOrderOfTurnsAndFoldsASweep(t *testing.T) {
	w, admin := statetest.New(t, ""), state.Caller{Admin: true}
	for i := range 10 {
		w.Submit(fmt.Sprintf("{name: sweep-%d, resources: {gpu: 1}}", i))
	}
	w.Team = "team-b"
	w.Submit("{name: late, resources: {gpu: 1}}")
	w.Submit("{name: low, priority: 10, resources: {gpu: 1}}")
	for _, c := range []struct {
		filter view.JobFilter
		jobs   int
		want   []string
	}{
		{view.JobFilter{}, 12, []string{"sweep-0+0", "late+0", "sweep-1+0", "sweep-2+7", "low+0"}},
		{view.JobFilter{Team: "team-b", Offset: 1}, 2, []string{"low+0"}},
		{view.JobFilter{Search: "EEP-9 team-a"}, 1, []string{"sweep-9+0"}},
	} {
		list := view.ListQueue(readerOf(w), admin, c.filter, w.Now)
		if diff := cmp.Diff(c.want, rowsOf(list)); diff != "" || list.Counts[events.Queued] != c.jobs {
			t.Errorf("%+v counts %d jobs, want %d (-want +got):\n%s", c.filter, list.Counts[events.Queued], c.jobs, diff)
		}
	}
}

func TestJobsArePagedNewestFirstAlsoFromArchives(t *testing.T) {
	w, member := statetest.New(t, ""), state.Caller{Team: "team-a"}
	for i := range 70 {
		if job := w.Submit(fmt.Sprintf("{name: n%d, nodes: 2, resources: {gpu: 4}}", i)); i >= 3 {
			w.Cancel(job)
			w.Apply("intake", job.Fact(&events.JobFinished{Outcome: job.CancelledOutcome()}))
		}
	}
	if err := w.State.Archive(0); err != nil {
		t.Fatal(err)
	}
	if oldest := w.State.Entries()[3]; w.State.Open(oldest) == w.State.Open(oldest) { //nolint:staticcheck // an archive gives a new copy each time
		t.Fatal("no job is in an archive")
	}
	if list := view.ListJobs(readerOf(w), member, view.JobFilter{}); len(list.Rows) != list.PerPage || list.Rows[0].Name != "n69" || list.Rows[0].Needs != "2 × 4 GPUs" {
		t.Errorf("the first page has %d rows, from %+v", len(list.Rows), list.Rows[0])
	}
	list := view.ListJobs(readerOf(w), member, view.JobFilter{State: events.Cancelled, Offset: 65})
	want := []any{[]string{"n4+0", "n3+0"}, 67, map[events.State]int{events.Queued: 3, events.Cancelled: 67}}
	if diff := cmp.Diff(want, []any{rowsOf(list), list.Total, list.Counts}); diff != "" {
		t.Errorf("the last page (-want +got):\n%s", diff)
	}
}

func TestALongListLetsTheStateMoveOn(t *testing.T) {
	for name, list := range map[string]func(*statetest.World, view.Reader, view.JobFilter) view.JobList{
		"jobs": func(_ *statetest.World, read view.Reader, f view.JobFilter) view.JobList {
			return view.ListJobs(read, admin, f)
		},
		"queue": func(w *statetest.World, read view.Reader, f view.JobFilter) view.JobList {
			return view.ListQueue(read, admin, f, w.Now)
		},
	} {
		w, turns := statetest.New(t, ""), 0
		var jobs []*state.Job
		for range 1001 {
			jobs = append(jobs, w.Submit("name: sweep"))
		}
		// After the first thousand, the jobs end and are forgotten.
		got := list(w, func(read func(*state.State)) {
			turns++
			if turns == 4 {
				for _, job := range jobs {
					w.Cancel(job)
					w.Apply("intake", job.Fact(&events.JobFinished{Outcome: job.CancelledOutcome()}))
				}
				w.Apply("intake", events.Event{Team: events.FleetTeam, Data: &events.HistoryExpired{Through: w.State.Sequence}})
			}
			read(w.State)
		}, view.JobFilter{Search: "sweep", Offset: 990})
		if got.Counts[events.Queued] != 1000 || len(got.Rows) < 10 {
			t.Errorf("%s has %d rows and the counts %v, after %d turns", name, len(got.Rows), got.Counts, turns)
		}
	}
}
