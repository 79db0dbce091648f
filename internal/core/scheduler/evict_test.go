package scheduler_test

import (
	"testing"
	"time"

	"github.com/berth/berth/pkg/events"
)

func TestWhoMayEvictWhom(t *testing.T) {
	for _, test := range []struct {
		name, running, arriving string
		evicts                  bool
	}{
		{"higher priority", preemptible, preemptible + urgent, true},
		{"not preemptible at equal priority", preemptible, "", true},
		{"preemptible at equal priority", preemptible, preemptible, false},
		{"lower priority", preemptible + urgent, "", false},
		{"a job that is not preemptible", "\npriority: 0", urgent, false},
		{"a job that ends within its grace period", preemptible + limit("30s"), urgent, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld(t, node("n", cards(1, h100)))
			running := w.run(gpus("1")+test.running, "n:0")
			w.Submit(gpus("1") + test.arriving)
			w.settle()
			if test.evicts != (running.State == events.Stopping) {
				t.Errorf("the running job is %s", running.State)
			}
		})
	}
}

func TestNobodyIsEvictedForAJobThatAQuotaWillThenStop(t *testing.T) {
	w := newWorld(t, node("n", cards(4, h100)))
	w.setTeam(events.Team{Name: "team-b", Quota: ofH100(2)})
	w.as("team-b", "user-b").run(gpus("2")+limit("10s"), "n:0,1")
	w.as("team-a", "user-a").run(gpus("2")+preemptible, "n:2,3")
	w.Submit(gpus("4") + urgent)
	w.settle()
	w.wantEvicted()
}

func TestOneGangIsEvictedRatherThanTwoJobs(t *testing.T) {
	w := newWorld(t, node("n", cards(1, h100), roomy, "count: 4"))
	w.run(gpus("1")+preemptible, "n-1:0")
	w.run(gpus("1")+preemptible, "n-2:0")
	victim := w.run(gang(2, "gpu: 1")+preemptible, "n-3:0 n-4:0")
	job := w.waits(gang(2, "gpu: 1")+urgent, events.CodePreempting)
	w.leave(victim)
	w.wantAt(job, "n-3:0 n-4:0")
	w.wantEvicted(victim)
}

func TestUrgentJobsEvictInParallelAndEachGetsWhatItFreed(t *testing.T) {
	w := newWorld(t, node("a", cards(4, h100)), node("b", cards(2, h100)))
	onA, onB := w.run(gpus("4")+preemptible, "a:0,1,2,3"), w.run(gpus("2")+preemptible, "b:0,1")
	small, large := w.Submit(gpus("2")+urgent), w.Submit(gpus("4")+"\npriority: 70")
	w.round()
	w.wantEvicted(onA, onB)
	w.leave(onA)
	w.wantAt(large, "a:0,1,2,3")
	w.leave(onB)
	w.wantAt(small, "b:0,1")
	w.wantEvicted(onA, onB)
}

func TestCheaperVictimIsPassedOverIfItsGraceWouldBreakTheLoggedStart(t *testing.T) {
	w := newWorld(t, node("n", cards(4, h100)))
	w.run(gpus("2")+limit("1h"), "n:0,1")
	quick := w.run(gpus("1")+preemptible, "n:2")
	w.waits(gpus("3")+urgent, events.CodeHeld)
	w.Advance(50 * time.Minute)
	w.run(gpus("1")+preemptible+"\npriority: 0\ngrace: 9m", "n:3")
	w.Advance(9*time.Minute + 30*time.Second)
	w.settle()
	w.wantEvicted(quick)
}
