package attempts_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/pkg/events"
)

var timedOut = attempts.Observation{Phase: attempts.Gone, Started: true, ExitCode: new(0), Failure: events.CodeTimeLimit}

func (g *gang) requeue() {
	g.Apply("intake", g.job.Fact(&events.JobRequeueing{Attempt: len(g.job.Attempts), By: "user-a"}))
}

func (g *gang) warnedExit(code int) attempts.Observation {
	seen := g.exit(code)
	seen.Warned = true
	return seen
}

func (g *gang) expectStopMode(want attempts.StopMode) {
	g.t.Helper()
	if got := g.step().StopMode; got != want {
		g.t.Errorf("the stop's mode is %q, want %q", got, want)
	}
}

// expectOneRetryLeft fails the job twice.
func (g *gang) expectOneRetryLeft() {
	g.t.Helper()
	for _, want := range []string{requeues, finishes} {
		g.place()
		g.startAll()
		g.see(g.exit(1), 0)
		g.expect("", want)
	}
}

func TestARequeuedJobIsAlwaysQueuedAgainAtNoCost(t *testing.T) {
	g := running(t, "{requeue: false, retries: 1}")
	g.requeue()
	g.expect("stop", "attempt.stopping")
	g.see(stopped, 0)
	g.expect("", requeues)
	g.expectOutcome("failed - requeued: requeued by user-a")
	g.expectOneRetryLeft()
}

func TestOnlyAPlannedStopIsWarnedOf(t *testing.T) {
	const spec = "{nodes: 2, preemptible: true, warn: USR1@90s}"
	for want, causes := range map[attempts.StopMode][]func(*gang){
		attempts.WarnFirst: {(*gang).evict, (*gang).requeue},
		attempts.Terminate: {func(g *gang) { g.Cancel(g.job) }, func(g *gang) { g.see(g.exit(1), 0) }},
	} {
		for _, cause := range causes {
			g := running(t, spec)
			cause(g)
			g.expectStopMode(want)
		}
	}
}

func TestForceSparesNoTaskOfAJobThatIsStoppingAlready(t *testing.T) {
	g := running(t, "{command: work, reducers: {count: 1, command: reduce}}")
	g.Cancel(g.job)
	g.expect("stop watch", "attempt.stopping")
	g.Apply("intake", g.job.Fact(&events.JobCancelling{By: "user-a", Force: true}))
	g.expect("stop stop", "")
	g.expectStopMode(attempts.Kill)
}

func TestTimeLimitsCostNoRetriesUpToABound(t *testing.T) {
	const spec = "{time: 1h, on_time_limit: requeue, retries: 1}"
	g := running(t, spec)
	g.see(timedOut, 0)
	g.expect("", requeues)
	g.expectOneRetryLeft()

	g = running(t, spec)
	for range 100 {
		g.see(timedOut, 0)
		g.expect("", requeues)
		g.place()
		g.startAll()
	}
	g.see(timedOut, 0)
	g.expect("", finishes)
	g.expectOutcome("failed - time_limit: the time limit of 1h was reached; on_time_limit queues a job again at most 100 times")
}

func TestAnExitAfterTheWarning(t *testing.T) {
	for _, c := range []struct {
		onLimit        string
		code           int
		facts, outcome string
	}{
		{"requeue", 0, finishes, "succeeded 0 completed: exited with code 0"},
		{"requeue", 3, requeues, "failed - time_limit: the time limit of 1h was reached; it exited with code 3 after its warning"},
		{"fail", 3, finishes, "failed 3 task_failed: rank 0 on node-1 exited with code 3"},
	} {
		g := running(t, "{time: 1h, warn: USR1@90s, on_time_limit: "+c.onLimit+"}")
		g.see(g.warnedExit(c.code), 0)
		g.expect("", c.facts)
		g.expectOutcome(c.outcome)
	}
}

func TestAGangKeepsTheTimeOfItsWarningWhenOneTaskHasExited(t *testing.T) {
	g := running(t, "{nodes: 2, time: 1h, warn: USR1@90s, on_time_limit: requeue}")
	first := g.warnedExit(3)
	g.see(first, 1)
	if wake := g.expect("watch watch", "").Wake; !wake.Equal(g.Now.Add(90 * time.Second)) {
		t.Errorf("the next look is at %s, and it is %s", wake, g.Now)
	}
	g.takeOver()
	g.see(first, 1)
	g.Advance(90 * time.Second)
	g.expect("stop stop", "attempt.stopping task.ended")
	g.see(stopped, 0)
	g.expect("", requeues)
}
