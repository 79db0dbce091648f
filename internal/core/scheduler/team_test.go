package scheduler_test

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func ofH100(count int) map[string]int { return map[string]int{"H100": count} }

func TestTeamsShareByWeightAndTheirUsersEqually(t *testing.T) {
	w := newWorld(t, node("n", cards(8, h100)))
	w.setTeam(events.Team{Name: "team-a", Weight: 3})
	light := w.as("team-b", "user-c").submitMany(100, gpus("1"))
	first, second := w.as("team-a", "user-a").submitMany(100, gpus("1")), w.as("team-a", "user-b").submitMany(100, gpus("1"))
	w.settle()
	for range 152 {
		w.Advance(5 * time.Minute)
		w.finish(slices.MinFunc(w.State.Placed(), func(a, b *state.Job) int { return cmp.Compare(a.Last().Sequence, b.Last().Sequence) }))
	}
	near := func(jobs []*state.Job, want int) bool { return placedOf(jobs) >= want-4 && placedOf(jobs) <= want+4 }
	if !near(light, 40) || !near(first, 60) || !near(second, 60) {
		t.Errorf("of 160 starts, the light team has %d and the heavy team's users %d and %d", placedOf(light), placedOf(first), placedOf(second))
	}
}

func TestOldUseCountsLessThanRecentUse(t *testing.T) {
	w := newWorld(t, node("n", cards(1, h100)))
	use := func(team string, duration time.Duration) {
		job := w.as(team, "user-a").run(gpus("1"), "n:0")
		w.Advance(duration)
		w.finish(job)
	}
	next := func(want string) {
		t.Helper()
		jobs := map[string]*state.Job{}
		for _, team := range []string{"team-b", "team-a"} {
			jobs[team] = w.as(team, "user-a").Submit(gpus("1"))
		}
		w.settle()
		w.wantAt(jobs[want], "n:0")
		w.finish(w.State.Placed()...)
		w.finish(w.State.Placed()...)
	}
	use("team-a", 24*time.Hour)
	use("team-b", time.Hour)
	next("team-b")
	w.Advance(7 * 24 * time.Hour)
	use("team-b", time.Hour)
	next("team-a")
}

func TestSweepNeitherBuriesATeammatesJobNorFloodsTheLog(t *testing.T) {
	const size = 10_000
	w := newWorld(t, node("n", cards(4, h100)))
	w.submitMany(size, gpus("1"))
	if facts := w.settle(); len(facts) != size {
		t.Fatalf("%d jobs got %d facts", size, len(facts))
	}
	w.Advance(24 * time.Hour)
	w.finish(w.State.Placed()[0])
	single := w.as("team-a", "user-b").Submit(gpus("1"))
	if plan := w.why(single); plan.Position != 1 {
		t.Errorf("the single job is at %d in the queue", plan.Position)
	}
	before := len(w.Log)
	w.finish(w.State.Placed()[0])
	w.wantAt(single, "n:1")
	for range 19 {
		w.finish(w.State.Placed()[0])
	}
	if written := len(w.Log) - before; written > 20*5 {
		t.Errorf("20 ends led to %d facts", written)
	}
}

func TestRequeuedJobIsToldWhyItWaitsWhereverItIsInItsClass(t *testing.T) {
	w := newWorld(t, node("n", cards(2, h100)))
	jobs := w.submitMany(4, gpus("1")+preemptible)
	w.settle()
	w.waits(gpus("2")+urgent, events.CodePreempting)
	w.leave(jobs[0], jobs[1])
	w.wantWaiting(jobs[0], events.CodeBusy)
	for _, job := range jobs[1:] {
		w.wantWaiting(job, events.CodeInLine)
	}
}

func TestJobThatOnlyWaitsDoesNotUseUpItsTeamsQuota(t *testing.T) {
	w := newWorld(t, node("n", cards(4, h100), roomy, "count: 2"))
	w.setTeam(events.Team{Name: "team-a", Quota: ofH100(4)})
	w.as("team-b", "user-b").run(gpus("4")+limit("2h"), "n-1:0,1,2,3")
	w.as("team-a", "user-a").waits(gang(2, "gpu: 4"), events.CodeHeld)
	w.as("team-b", "user-b").waits(gpus("4")+limit("1h"), events.CodeQuota)
}

func TestNonPreemptibleWorkOnADrainedNodeTakesNothingFromTheRest(t *testing.T) {
	w := newWorld(t, node("n", cards(4, h100), roomy, "count: 2"))
	w.setTeam(events.Team{Name: "team-b", Quota: ofH100(2)})
	w.run(gpus("4"), "n-1:0,1,2,3")
	w.administer(&events.NodeDrained{Name: "n-1"})
	w.run(gpus("2"), "n-2:0,1")
	w.waits(gpus("1"), events.CodeQuota)
}

func TestWorkWithinAQuotaGoesBeforeHigherPriority(t *testing.T) {
	w := newWorld(t, node("n", cards(1, h100)))
	w.setTeam(events.Team{Name: "team-a", Quota: map[string]int{events.AnyModel: 1}})
	w.as("team-b", "user-b").Submit(gpus("1") + urgent + preemptible)
	w.as("team-a", "user-a").run(gpus("1"), "n:0")
}

func TestSmallJobsDoNotKeepTheQuotaFromTheirTeamsLargeOne(t *testing.T) {
	w := newWorld(t, node("n", cards(2, h100)))
	w.setTeam(events.Team{Name: "team-a", Quota: ofH100(2)})
	small := w.run(gpus("1"), "n:0")
	large := w.waits(gpus("2"), events.CodeHeld)
	w.waits(gpus("1"), events.CodeBusy)
	w.finish(small)
	w.wantAt(large, "n:0,1")
}
