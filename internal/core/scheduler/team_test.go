package scheduler_test

import (
	"cmp"
	"fmt"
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

func TestJobOfAHeavyTeamGoesFirstOncePatienceHasRunOut(t *testing.T) {
	w := newWorld(t, node("n", cards(2, h100)))
	w.run(gpus("1"), "n:0")
	running, patient := w.run(gpus("1"), "n:1"), w.Submit(gpus("1"))
	for range 3 {
		w.wantAt(patient, "")
		w.Advance(4 * time.Hour)
		light := w.as("team-b", "user-b").Submit(gpus("1"))
		w.finish(running)
		running = light
	}
	w.wantAt(patient, "n:1")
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
		t.Errorf("the single job is at %d in the line", plan.Position)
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

func TestRequeuedJobIsToldWhyItWaitsWhereverItIsInItsRun(t *testing.T) {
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

func TestIdleQuotaIsLentToPreemptibleWorkAndTakenBack(t *testing.T) {
	w := newWorld(t, node("n", cards(8, h100)))
	w.setTeam(events.Team{Name: "team-a", Quota: ofH100(4)})
	w.as("team-b", "user-b").run(gpus("4"), "n:0,1,2,3")
	w.waits(gpus("1"), events.CodeQuota)
	borrower := w.run(gpus("4")+preemptible+urgent, "n:4,5,6,7")
	owner := w.as("team-a", "user-a").waits(gpus("4")+preemptible+"\npriority: 0", events.CodePreempting)
	w.leave(borrower)
	w.wantAt(owner, "n:4,5,6,7")
	w.wantEvicted(borrower) // and not the owner in turn, for all its low priority
}

func TestJobThatOnlyWaitsDoesNotUseUpItsTeamsQuota(t *testing.T) {
	w := newWorld(t, node("n", cards(4, h100), roomy, "count: 2"))
	w.setTeam(events.Team{Name: "team-a", Quota: ofH100(4)})
	w.as("team-b", "user-b").run(gpus("4")+limit("2h"), "n-1:0,1,2,3")
	w.as("team-a", "user-a").waits(gang(2, "gpu: 4"), events.CodeHeld)
	w.as("team-b", "user-b").waits(gpus("4")+limit("1h"), events.CodeQuota)
}

func TestFirmWorkOnADrainedNodeTakesNothingFromTheRest(t *testing.T) {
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

func TestCeilingBoundsAllOfATeamsWorkAndKeepsItsOrder(t *testing.T) {
	w := newWorld(t, node("h", cards(8, h100)), node("t", cards(1, t4)))
	w.setTeam(events.Team{Name: "team-a", Ceiling: ofH100(4)})
	w.wantRefused(gpus("H100:5"), events.Never, events.CodeCeiling, "team team-a's ceiling of 4 H100")
	first := w.run(gpus("H100:2"), "h:0,1")
	large := w.waits(gpus("H100:4")+preemptible, events.CodeCeiling)
	w.waits(gpus("H100"), events.CodeCeiling)
	w.run(gpus("1"), "t:0")
	w.as("team-b", "user-b").run(gpus("H100:2"), "h:2,3")
	w.finish(first)
	w.wantAt(large, "h:0,1,4,5")
}

func TestArrayRunsInOrderUpToItsLimit(t *testing.T) {
	w := newWorld(t, node("n", cards(8, h100)))
	var jobs []*state.Job
	for index := range 4 {
		jobs = append(jobs, w.Submit(gpus("1")+fmt.Sprintf("\narray: {name: sweep, index: %d, limit: 2}", index)))
	}
	w.settle()
	w.wantWaiting(jobs[2], events.CodeArrayLimit)
	w.finish(jobs[1])
	w.wantAt(jobs[2], "n:1")
	w.wantWaiting(jobs[3], events.CodeArrayLimit)
}

func TestJobWaitsForThoseInAfterAndHoldsNothingMeanwhile(t *testing.T) {
	w := newWorld(t, node("n", cards(2, h100)))
	first := w.run(gpus("1"), "n:0")
	next := w.waits(gpus("2")+"\nafter: ["+first.ID+"]", events.CodeDependency)
	w.finish(w.run(gpus("1"), "n:1"), first)
	w.wantAt(next, "n:0,1")
}
