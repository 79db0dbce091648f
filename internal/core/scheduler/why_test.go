package scheduler_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func (w world) wantWhy(job *state.Job, position int, wait time.Duration, want string) {
	w.t.Helper()
	plan := w.why(job)
	if diff := cmp.Diff(want, "\n"+words(plan)); diff != "" {
		w.t.Errorf("(-want +got):\n%s", diff)
	}
	if plan.Position != position || plan.Start == nil || plan.Start.Sub(w.Now) != wait {
		w.t.Errorf("%s is at %d in the queue and starts at %v, want %d and %s", job.ID, plan.Position, plan.Start, position, w.Now.Add(wait))
	}
}

func TestPlanSaysWhatWouldBeEvictedAndWhySaysWhatHasBeen(t *testing.T) {
	w := newWorld(t, node("n", cards(2, h100)))
	w.as("team-b", "user-b").run(gpus("1")+preemptible, "n:0")
	w.as("team-c", "user-c").run(gpus("1")+preemptible, "n:1")
	w.as("team-a", "user-a").wantWords(gpus("2"), events.Later, `
needs 1 node with 2 GPUs; it would evict 2 preemptible jobs and then start
1 node: GPUs busy; needs 2, and the nearest, n, has 0 free; this job would wait for jobs there to be stopped (teams team-b and team-c)`)
	w.wantWhy(w.waits(gpus("2"), events.CodePreempting), 1, 30*time.Second, `
needs 1 node with 2 GPUs; it starts once the jobs evicted for it have stopped
1 node: GPUs busy; needs 2, and the nearest, n, has 0 free; this job waits for jobs there to be stopped (teams team-b and team-c)`)
}

func TestWhyNamesTheQuotaOrTheCeiling(t *testing.T) {
	w := newWorld(t, node("n", cards(8, h100)))
	w.setTeam(events.Team{Name: "team-b", Quota: ofH100(4), Ceiling: ofH100(4)})
	w.run(gpus("2"), "n:0,1")
	w.wantWords(gpus("3"), events.Later, `
needs 1 node with 3 GPUs, but that would take H100 GPUs that are guaranteed to other teams, which only preemptible jobs may borrow
1 node: suitable, but that would take H100 GPUs that are guaranteed to other teams, which only preemptible jobs may borrow
it would start now with --preemptible`)
	w.wantWords(gpus("5"), events.Never, `
needs 1 node with 5 GPUs, which the teams' ceilings and quotas do not allow
1 node: suitable, but that would take H100 GPUs that are guaranteed to other teams, which only preemptible jobs may borrow
it would start now with --preemptible`)
	w.as("team-b", "user-b").run(gpus("3"), "n:2,3,4")
	w.wantWords(gpus("2"), events.Later, `
needs 1 node with 2 GPUs, but that would pass team team-b's ceiling of 4 H100
1 node: suitable, but that would pass team team-b's ceiling of 4 H100`)
}

func TestWhyLooksPastTheFactsThatOneRoundWrites(t *testing.T) {
	w := newWorld(t, node("n", noGPUs, "cpu: 600, memory: 64GB"))
	w.submitMany(600, "")
	if plan := w.why(w.Submit("")); plan.Verdict != events.Later || plan.Position != 1 {
		t.Errorf("a job for which no core is left gets %s, at %d in the queue", plan.Verdict, plan.Position)
	}
}

func TestEachRemedyStartsTheJob(t *testing.T) {
	asked := map[string]string{"--nodes": "3", "--gpu": "H100:4", "--time": "9h", "--preemptible": "false", "--same": "rack"}
	specWith := func(remedy string) string {
		flags := strings.Fields(strings.TrimPrefix(remedy, "it would start now with ") + " true")
		value := func(flag string) string {
			for i, word := range flags {
				if word == flag {
					return flags[i+1]
				}
			}
			return asked[flag]
		}
		return "nodes: " + value("--nodes") + "\n" + gpus(value("--gpu")) + limit(value("--time")) +
			"\npreemptible: " + value("--preemptible") + "\nsame: " + value("--same")
	}
	build := func() world {
		rack := func(name string) string { return "labels: {rack: " + name + "}" }
		w := newWorld(t, node("a", cards(4, h100), roomy, "count: 4", rack("r1")), node("b", cards(4, h100), roomy, "count: 2", rack("r2")),
			node("c", cards(4, h100), roomy, rack("r3")), node("t", cards(4, t4), roomy, "count: 3", rack("r4")), node("x", cards(2, a10)))
		w.run(gpus("H100:4")+limit("2h"), "a-1:0,1,2,3")
		w.waits(gang(4, "gpu: H100:4")+"\nsame: rack", events.CodeHeld)
		w.run(gpus("A10")+limit("10m"), "x:0")
		w.waits(gpus("A10:2"), events.CodeHeld)
		return w
	}
	remedies := build().plan(specWith("")).Remedies
	if got := strings.ReplaceAll(strings.Join(remedies, ", "), "it would start now with ", ""); got != "--gpu T4:4, --nodes 2, --time 1h59m, --preemptible, --same ''" {
		t.Errorf("the remedies are %s", got)
	}
	for _, remedy := range remedies {
		w := build()
		job := w.Submit(specWith(remedy))
		w.round()
		if job.State == events.Queued {
			t.Errorf("%s, but it waits: %s", remedy, job.Waiting.Message)
		}
	}
}
