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

const gridID, rerunID = "k3j2h4g5f6d7s8", "r1e2r3v4n5a6b7"

type counts = map[events.State]int

// acceptGrid accepts members of the array grid: its first under gridID, and a rerun under another.
func acceptGrid(w *statetest.World, id string, first, last int) {
	job := w.Spec("{name: grid, tags: [study], resources: {gpu: 1}}")
	job.Sweep = events.Sweep{{Name: "LR", Values: make([]string, 2)}, {Name: "SEED", Values: make([]string, 7)}}
	accepted := events.JobAccepted{ID: id, Array: gridID, Name: job.Name, User: w.User, Spec: *job}
	data := &events.ArrayAccepted{JobAccepted: accepted, Indices: events.IndicesFrom(first, last), Tag: "array-tag"}
	w.Apply("intake", events.Event{Team: w.Team, Subject: gridID, Data: data})
}

func changeGrid(w *statetest.World, id string, first, last int, data any) {
	changed := events.NewArrayChanged(id, events.IndicesFrom(first, last), data)
	w.Apply("intake", events.Event{Team: w.Team, Subject: gridID, Data: changed})
}

func cancelGrid(w *statetest.World, id string, first, last int) {
	changeGrid(w, id, first, last, &events.JobCancelling{By: w.User})
	changeGrid(w, id, first, last, &events.JobFinished{Outcome: events.Outcome{State: events.Cancelled}})
}

func cancelJob(w *statetest.World, job *state.Job) {
	w.Cancel(job)
	w.Apply("intake", job.Fact(&events.JobFinished{Outcome: job.CancelledOutcome()}))
}

// withArrays has a million members, of which 2-7 were cancelled, 4 has been rerun and 10-19 are paused.
// Then come a plain job, and an array of three separate jobs of which the first was cancelled.
func withArrays(t *testing.T) *statetest.World {
	w := statetest.New(t, "")
	acceptGrid(w, gridID, 0, 999_999)
	cancelGrid(w, gridID, 2, 7)
	changeGrid(w, gridID, 10, 19, &events.JobPaused{By: w.User})
	w.Submit("name: plain")
	cancelJob(w, w.Submit("{name: fold-a, array: {name: folds, index: 0}}"))
	w.Submit("{name: fold-b, array: {name: folds, index: 1}}")
	w.Submit("{name: fold-c, array: {name: folds, index: 1}}")
	acceptGrid(w, rerunID, 4, 4)
	return w
}

func arrayRowsOf(list view.JobList) (rows []string) {
	for _, row := range list.Rows {
		switch {
		case row.Index != nil:
			rows = append(rows, fmt.Sprintf("%s[%d] %s", row.Name, *row.Index, row.State))
		case row.Counts != nil:
			rows = append(rows, fmt.Sprint(row.Name, " ", row.State, " ", row.Counts))
		default:
			rows = append(rows, row.Name)
		}
	}
	return rows
}

const (
	gridRow  = "grid queued map[cancelled:5 paused:10 queued:999985]"
	foldsRow = "folds queued map[cancelled:1 queued:2]"
)

func TestAnArrayIsOneRowAndEachMemberCounts(t *testing.T) {
	w := withArrays(t)
	all, ofGrid := counts{events.Queued: 999_998, events.Cancelled: 6}, counts{events.Queued: 999_995, events.Cancelled: 5}
	for _, c := range []struct {
		filter view.JobFilter
		counts counts
		rows   []string
	}{
		{view.JobFilter{}, all, []string{foldsRow, "plain", gridRow}},
		{view.JobFilter{State: events.Cancelled}, all, []string{foldsRow, gridRow}},
		{view.JobFilter{State: events.Failed}, all, nil},
		{view.JobFilter{Search: "study"}, ofGrid, []string{gridRow}},
		{view.JobFilter{Search: gridID[:5]}, ofGrid, []string{gridRow}},
		{view.JobFilter{Search: "Grid[4]"}, counts{events.Queued: 1}, []string{"grid[4] queued"}},
		{view.JobFilter{Search: "grid[10-12]"}, counts{events.Queued: 3}, []string{"grid paused map[paused:3]"}},
		{view.JobFilter{Search: gridID + "-4"}, counts{events.Cancelled: 1}, []string{"grid[4] cancelled"}},
		{view.JobFilter{Search: gridID[:8] + "-17"}, counts{events.Queued: 1}, []string{"grid[17] paused"}},
		{view.JobFilter{Search: "folds[0]"}, counts{events.Cancelled: 1}, []string{"fold-a[0] cancelled"}},
		{view.JobFilter{Search: "job-0004"}, counts{events.Queued: 1}, []string{"fold-c[1] queued"}},
		{view.JobFilter{Search: "grid[1000000]"}, counts{}, nil},
		{view.JobFilter{Search: "grid[x"}, counts{}, nil},
		{view.JobFilter{Team: "team-b"}, counts{}, nil},
	} {
		list := view.ListJobs(readerOf(w), admin, c.filter)
		if diff := cmp.Diff([]any{c.rows, len(c.rows), c.counts}, []any{arrayRowsOf(list), list.Total, list.Counts}); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", c.filter, diff)
		}
	}
}

func TestAnArrayIsOneRowOfTheQueue(t *testing.T) {
	w := withArrays(t)
	for search, want := range map[string][]any{
		"":             {[]string{gridRow, "plain", foldsRow}, view.PulseOf(w.State, admin, w.Now).Queued},
		"grid[900000]": {[]string{"grid[900000] queued"}, 1},
		"grid[2]":      {[]string(nil), 0},
	} {
		list := view.ListQueue(readerOf(w), admin, view.JobFilter{Search: search}, w.Now)
		if diff := cmp.Diff(want, []any{arrayRowsOf(list), list.Counts[events.Queued]}); diff != "" {
			t.Errorf("%q (-want +got):\n%s", search, diff)
		}
	}
}

func detailOf(t *testing.T, w *statetest.World, reference string, filter view.JobFilter) view.JobDetail {
	t.Helper()
	detail, err := view.DetailOfJob(readerOf(w), state.Caller{Team: w.Team, User: w.User}, reference, filter)
	if err != nil {
		t.Fatal(err)
	}
	return detail
}

func TestTheGridIsPagedByRanges(t *testing.T) {
	w := withArrays(t)
	for _, c := range []struct {
		array  string
		filter view.JobFilter
		total  int
		want   []string
	}{
		{"grid", view.JobFilter{}, 1_000_000, []string{
			"k3j 0-1 queued", "k3j 2-3 cancelled", "r1e 4-4 queued", "k3j 5-7 cancelled", "k3j 8-9 queued", "k3j 10-19 paused",
			"k3j 20-237 queued", // which ends a row of seven
		}},
		{"grid[5-9]", view.JobFilter{Offset: 999_990}, 1_000_000, []string{"k3j 999990-999999 queued"}},
		{"grid", view.JobFilter{State: events.Cancelled, Offset: 1}, 5, []string{"k3j 3-3 cancelled", "k3j 5-7 cancelled"}},
		{"grid", view.JobFilter{Offset: 1_000_000}, 1_000_000, nil},
		{w.State.Entry("job-0002").InArray().ID, view.JobFilter{}, 3, []string{"job 0-0 cancelled", "job 1-1 queued", "job 1-1 queued"}},
	} {
		grid := detailOf(t, w, c.array, c.filter).Grid
		var got []string
		for _, r := range grid.Ranges {
			got = append(got, fmt.Sprintf("%.3s %d-%d %s", r.ID, r.First, r.Last, r.State))
		}
		if diff := cmp.Diff([]any{c.want, c.total}, []any{got, grid.Total}); diff != "" {
			t.Errorf("%s with %+v (-want +got):\n%s", c.array, c.filter, diff)
		}
	}
	if _, err := view.DetailOfJob(readerOf(w), state.Caller{Team: "team-b"}, gridID, view.JobFilter{}); err == nil {
		t.Error("another team sees the array")
	}
}

func TestNoAnswerWorksForEachMember(t *testing.T) {
	w := withArrays(t)
	allocations := testing.AllocsPerRun(1, func() {
		view.ListJobs(readerOf(w), admin, view.JobFilter{Search: "grid"})
		view.ListQueue(readerOf(w), admin, view.JobFilter{Search: "grid"}, w.Now)
		detailOf(t, w, "grid", view.JobFilter{Offset: 900_000})
	})
	if allocations > 5000 {
		t.Errorf("three answers about a million members take %.0f allocations", allocations)
	}
}

func TestAMemberKnowsItsReruns(t *testing.T) {
	w := withArrays(t)
	cancelGrid(w, rerunID, 4, 4)
	acceptGrid(w, "third", 4, 5)
	for id, want := range map[string][2]string{
		gridID + "-3":  {"", ""},
		gridID + "-4":  {"", rerunID + "-4"},
		rerunID + "-4": {gridID + "-4", "third-4"},
		"grid[4]":      {rerunID + "-4", ""},
		"grid[5]":      {gridID + "-5", ""},
	} {
		detail := detailOf(t, w, id, view.JobFilter{})
		if got := [2]string{detail.Job.Replaces, detail.Job.ReplacedBy}; got != want || detail.ArrayName != "grid" {
			t.Errorf("%s of %q replaces and is replaced by %q, want %q", id, detail.ArrayName, got, want)
		}
	}
}

func TestOfSummariesOnlyAnArraysIsListed(t *testing.T) {
	w := statetest.New(t, "")
	acceptGrid(w, gridID, 0, 1)
	w.Apply("matcher", w.State.Job(gridID+"-0").Fact(&events.JobHeld{})) // which gives it a job of its own
	cancelGrid(w, gridID, 0, 1)
	keyed := &events.JobAccepted{ID: "keyed", User: w.User, Spec: *w.Spec("name: keyed")}
	w.Apply("intake", events.Event{Team: w.Team, Subject: keyed.ID, Data: keyed})
	cancelJob(w, w.State.Job(keyed.ID))
	cancelJob(w, w.Submit("{name: fold, array: {name: folds, index: 0}}"))
	expired := &events.HistoryExpired{Teams: map[string]events.TeamExpiry{w.Team: {Details: w.State.Sequence}}}
	w.Apply("intake", events.Event{Team: events.FleetTeam, Data: expired})

	want := []string{"fold cancelled map[cancelled:1]", "grid cancelled map[cancelled:2]"}
	if diff := cmp.Diff(want, arrayRowsOf(view.ListJobs(readerOf(w), admin, view.JobFilter{}))); diff != "" {
		t.Errorf("the rows (-want +got):\n%s", diff)
	}
	for _, reference := range []string{"keyed", "grid[0]", "fold", "fold[0]"} {
		if !detailOf(t, w, reference, view.JobFilter{}).Job.Expired {
			t.Errorf("the page of %s does not say that it has expired", reference)
		}
	}
}
