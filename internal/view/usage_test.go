package view_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

const (
	day   = 24 * time.Hour
	fleet = "nodes: [{name: n, gpus: [{name: H100, count: 8}, {name: A100-SXM4-40GB MIG 1g.5gb}], cpu: 64, memory: 1TB}]"
)

var admin = state.Caller{Team: "team-a", Admin: true}

func noLoads(*state.Site) map[string]*events.GPULoad { return nil }

// hold places a job on so many thousandths of one device.
func hold(w *statetest.World, device, milli int, price events.Price) *state.Job {
	job, gpu := w.Submit(""), w.State.Node("n").GPUs[device]
	task := events.Task{Node: "n", Price: price, GPUs: []events.TaskGPU{{ID: gpu.ID, Model: gpu.Model, Milli: milli}}}
	w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Backend: events.HostsBackend, Tasks: []events.Task{task}}))
	return job
}

func wantRows(t *testing.T, w *statetest.World, caller state.Caller, q events.UsageQuery, want ...string) {
	t.Helper()
	usage, err := view.Usage(w.State, caller, q, noLoads, w.Now)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, row := range usage.Rows {
		start := ""
		if !row.Start.IsZero() {
			start = row.Start.Format("01-02T15")
		}
		got = append(got, strings.Join(strings.Fields(fmt.Sprintln(start, row.Team, row.User, row.Model, row.GPUHours, row.Cost)), " "))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the rows for %+v (-want +got):\n%s", q, diff)
	}
}

func TestUsageCountsSharesSlicesPricesAndRates(t *testing.T) {
	w := statetest.New(t, fleet)
	settings, err := config.ReadSettings("config.yaml", []byte("gpu_rates: {h100: 2, any: 0.25}"), nil)
	if err != nil {
		t.Fatal(err)
	}
	w.Apply("intake", events.Event{Team: events.FleetTeam, Data: &events.SettingsChanged{Policy: settings.Policy}})
	w.Advance(30 * time.Minute)
	share, slice := hold(w, 0, 500, 0), hold(w, 8, 1000, 0)
	w.Team, w.User = "team-b", "user-b"
	hold(w, 1, 1000, 7_000_000) // which runs on
	w.Advance(2 * time.Hour)
	w.Succeed(share)
	w.Succeed(slice)
	w.Advance(time.Hour)

	wantRows(t, w, admin, events.UsageQuery{}, "team-b user-b H100 3 21", "team-a user-a A100-1g.5gb 2 0.5", "team-a user-a H100 1 2")
	wantRows(t, w, state.Caller{Team: "team-b"}, events.UsageQuery{By: []string{"team"}}, "team-b 3 21")
	wantRows(t, w, admin, events.UsageQuery{By: []string{"model"}, Since: "2030-01-01T14:10Z", Until: "2030-01-01T14:40Z"},
		"H100 0.666666667 3.833333333", "A100-1g.5gb 0.333333333 0.083333333")
	wantRows(t, w, admin, events.UsageQuery{By: []string{"user"}, User: "user-b", Step: "hour"},
		"01-01T12 user-b 0.5 3.5", "01-01T13 user-b 1 7", "01-01T14 user-b 1 7", "01-01T15 user-b 0.5 3.5")
	wantRows(t, w, admin, events.UsageQuery{By: []string{"team"}, Team: "team-b", Step: "day", Since: "2029-12-31T00:00+10:00"}, "12-31T14 team-b 1.5 10.5", "01-01T14 team-b 1.5 10.5")
}

func TestAChangeOfRatesCountsFromItsMoment(t *testing.T) {
	w := statetest.New(t, fleet)
	setRate := func(rate events.Price) {
		w.Apply("intake", events.Event{Team: events.FleetTeam, Data: &events.SettingsChanged{Policy: events.Policy{GPURates: map[string]events.Price{"H100": rate}}}})
	}
	setRate(2_000_000)
	job := hold(w, 0, 1000, 0)
	w.Advance(90 * time.Minute)
	setRate(10_000_000)
	w.Advance(time.Hour)
	wantRows(t, w, admin, events.UsageQuery{By: []string{"model"}}, "H100 2.5 13")
	w.Succeed(job)
	setRate(1)
	wantRows(t, w, admin, events.UsageQuery{By: []string{"model"}}, "H100 2.5 13")
}

func TestPeriodsAddUpWhereverTheyAdjoin(t *testing.T) {
	w, random := statetest.New(t, fleet), rand.New(rand.NewPCG(3, 4))
	began := w.Now
	hold(w, 1, 1000, 0)
	for range 30 {
		job := hold(w, 0, 1000, 0)
		w.Advance(time.Duration(random.Int64N(int64(time.Hour))))
		w.Succeed(job)
	}
	hours := func(since time.Time, until events.When) float64 {
		usage, err := view.Usage(w.State, admin, events.UsageQuery{Since: events.At(since), Until: until}, noLoads, w.Now)
		if err != nil {
			t.Fatal(err)
		}
		return usage.GPUHours
	}
	for range 200 {
		first := began.Add(time.Duration(1 + random.Int64N(int64(w.Now.Sub(began)-time.Hour))))
		second := first.Add(time.Duration(1 + random.Int64N(int64(20*time.Minute))))
		sum := hours(began, events.At(first)) + hours(first, events.At(second)) + hours(second, "now")
		if want := 2 * w.Now.Sub(began).Hours(); math.Abs(sum-want) > 1e-6 {
			t.Fatalf("split at %s and %s, the periods have %v GPU-hours, want %v", first, second, sum, want)
		}
	}
}

func TestUsageOutlastsTheJobsAndAddsUpOverAnyPast(t *testing.T) {
	w, random := statetest.New(t, fleet), rand.New(rand.NewPCG(1, 2))
	began, running, want := w.Now, map[int]*state.Job{}, 0.0
	for range 400 {
		if device := random.IntN(8); running[device] == nil {
			running[device] = hold(w, device, 1000, 0)
		} else {
			w.Succeed(running[device])
			delete(running, device)
		}
		pause := time.Duration(random.Int64N(int64(day)))
		w.Advance(pause)
		want += pause.Hours() * float64(len(running))
	}
	w.Apply("intake", events.Event{Team: events.FleetTeam, Data: &events.HistoryExpired{Through: w.State.Sequence}})
	if kept := len(w.State.Entries()); kept != len(running) {
		t.Fatalf("%d jobs are kept, of which %d run", kept, len(running))
	}
	usage, err := view.Usage(w.State, admin, events.UsageQuery{Since: events.At(began.Truncate(day)), Step: "hour"}, noLoads, w.Now)
	if err != nil || math.Abs(usage.GPUHours-want) > 1e-5 {
		t.Errorf("usage has %v GPU-hours, want %v (%v)", usage.GPUHours, want, err)
	}
	if hours := int(w.Now.Sub(began).Hours()); len(usage.Rows) > hours/2 {
		t.Errorf("%d of %d hours are still told apart", len(usage.Rows), hours)
	}
}

func TestAGPUIsIdleForAJobOnlySinceItsPlacement(t *testing.T) {
	w := statetest.New(t, fleet)
	longAgo := w.Now.Add(-day)
	early := hold(w, 0, 1000, 0)
	hold(w, 1, 1000, 0)
	hold(w, 2, 1000, 0)
	w.Advance(time.Hour)
	hold(w, 3, 1000, 0)
	loads := func(*state.Site) map[string]*events.GPULoad {
		return map[string]*events.GPULoad{"n-gpu0": {IdleSince: &longAgo}, "n-gpu1": {Percent: 90}, "n-gpu3": {IdleSince: &longAgo}, "n-gpu4": {IdleSince: &longAgo}}
	}
	usage, err := view.Usage(w.State, admin, events.UsageQuery{}, loads, w.Now)
	if err != nil || len(usage.Idle) != 1 || usage.Idle[0].Job != early.ID || !usage.Idle[0].Since.Equal(early.Last().PlacedAt) || usage.Unread != 1 {
		t.Errorf("usage is %+v (%v)", usage, err)
	}
	if usage, _ := view.Usage(w.State, state.Caller{Team: "team-b"}, events.UsageQuery{}, loads, w.Now); len(usage.Idle)+usage.Unread > 0 {
		t.Errorf("another team sees %+v", usage)
	}
}

// BenchmarkUsage times the default report on a month in which 200 users have each held a GPU.
func BenchmarkUsage(b *testing.B) {
	w := statetest.New(b, "nodes: [{name: n, gpus: [{name: H100, count: 1}], cpu: 64, memory: 1TB}]")
	var jobs []*state.Job
	for i := range 200 {
		w.User = fmt.Sprint("user-", i)
		jobs = append(jobs, hold(w, 0, 5, 0))
	}
	w.Advance(30 * day)
	for _, job := range jobs {
		w.Succeed(job)
	}
	for b.Loop() {
		if usage, err := view.Usage(w.State, admin, events.UsageQuery{}, noLoads, w.Now); err != nil || len(usage.Rows) != len(jobs) {
			b.Fatalf("%d rows (%v)", len(usage.Rows), err)
		}
	}
}

func TestDaysFollowTheClocksOfAZone(t *testing.T) {
	for zone, lengths := range map[string][]float64{"": {24, 24, 1}, "Europe/Berlin": {25, 24}} {
		w := statetest.New(t, fleet)
		w.Now = time.Date(2027, 10, 30, 22, 0, 0, 0, time.UTC) // midnight in Berlin, before the clocks go back
		q := events.UsageQuery{Since: events.At(w.Now), Step: "day", Zone: zone}
		hold(w, 0, events.WholeGPU, 0)
		usage, err := view.Usage(w.State, admin, q, noLoads, w.Now.Add(49*time.Hour))
		var got []float64
		for _, row := range usage.Rows {
			got = append(got, math.Round(row.GPUHours))
		}
		if err != nil || !cmp.Equal(got, lengths) {
			t.Errorf("in the zone %q the days have %v hours, want %v (%v)", zone, got, lengths, err)
		}
	}
}

func TestATeamHasPaidForEachOfItsAccounts(t *testing.T) {
	w := statetest.New(t, fleet)
	for i, owner := range [][2]string{{"team-a", "ann"}, {"team-b", "bo"}, {"team-a", "cy"}} {
		w.Team, w.User = owner[0], owner[1]
		const price events.Price = 1_000_000
		job := hold(w, 0, 1000, price)
		w.Advance(time.Hour)
		w.Succeed(job)
		if paid, want := w.State.Paid("team-a", w.Now), float64(1+i/2)*price.Units(); math.Abs(paid-want) > 1e-6 {
			t.Errorf("after %s's job, team-a has paid %v, want %v", w.User, paid, want)
		}
	}
}
