package attempts_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/pkg/events"
)

const withReducer = "nodes: 2\nreducers: {count: 1, command: ./reduce}\n"

func TestNothingStartsUntilEveryTaskIsReady(t *testing.T) {
	g := placed(t, "nodes: 3")
	g.expect("prepare prepare prepare", "")
	g.see(ready, 0, 2)
	g.expect("prepare prepare prepare", "")
	g.see(ready, 1)
	g.expect("start start start", "")
	g.see(runs, 0, 1)
	g.expect("watch watch start", "")
	g.see(runs, 2)
	if wake := g.expect("watch watch watch", "job.started").Wake; !wake.IsZero() {
		t.Errorf("a running gang has a deadline at %s", wake)
	}
}

func TestReducersStartFirstAndStopLast(t *testing.T) {
	g := placed(t, withReducer)
	g.see(ready, 0, 1, 2)
	g.expect("prepare prepare start", "")
	g.see(runs, 2)
	g.expect("start start watch", "")
	g.see(runs, 0, 1)
	g.expect("watch watch watch", "job.started")

	g.Cancel(g.job)
	g.expect("stop stop watch", "attempt.stopping")
	g.see(stopped, 0)
	g.expect("stop stop watch", "task.ended")
	g.see(stopped, 1)
	g.expect("stop stop stop", "task.ended")
	g.see(stopped, 2)
	g.expect("", finishes)
}

func TestGangThatCannotBePreparedIsRolledBackAtOnce(t *testing.T) {
	g := placed(t, "nodes: 3\nresources: {gpu: 2}")
	g.step()
	g.see(ready, 0)
	g.see(attempts.Observation{Phase: attempts.Gone, Failure: events.CodeLaunchFailed, Detail: "the GPU is missing"}, 1)
	g.expect("", requeues)
	g.expectOutcome("failed - launch_failed: rank 1 on node-2 could not start: the GPU is missing")
	if use := g.State.Node("node-3").Use; use.Tasks != 0 {
		t.Errorf("node-3 still has %+v booked", use)
	}
}

func TestHalfStartedGangIsStoppedBeforeItsDevicesAreFreed(t *testing.T) {
	g := placed(t, "nodes: 2")
	g.see(ready, 0, 1)
	g.step()
	g.see(runs, 0)
	g.see(attempts.Observation{Phase: attempts.Gone, Failure: events.CodeStartFailed, ExitCode: new(127), Detail: "no such command"}, 1)
	g.expect("stop stop", "attempt.stopping task.ended")
	g.see(stopped, 0)
	g.expect("", finishes)
	g.expectOutcome("failed 127 start_failed: rank 1 on node-2 could not start: no such command")
}

func TestStartDeadlineBlamesTheTaskThatLags(t *testing.T) {
	g := placed(t, "nodes: 2")
	deadline := g.Now.Add(2 * time.Minute)
	g.see(ready, 0)
	g.Now = deadline.Add(-time.Nanosecond)
	if wake := g.expect("prepare prepare", "").Wake; !wake.Equal(deadline) {
		t.Errorf("it wakes at %s, want %s", wake, deadline)
	}
	g.Now = deadline
	g.expect("", requeues)
	g.expectOutcome("failed - start_timeout: rank 1 on node-2 did not start within 2m")
}

func TestTaskThatWasToldToStartIsNotGivenUpWithoutAWord(t *testing.T) {
	g := placed(t, "")
	g.see(ready, 0)
	g.step()
	g.SetHealth("node-1", events.Unreachable)
	g.expect("start", "")
	g.Advance(time.Hour)
	g.expect("stop", "attempt.stopping")
	g.expect("stop", "")
	g.SetHealth("node-1", events.Lost)
	g.expect("", requeues)
}

func TestGangDoesNotWaitForAnUnreachableNodeToPrepare(t *testing.T) {
	g := placed(t, "nodes: 2")
	g.see(ready, 0)
	g.SetHealth("node-2", events.Unreachable)
	g.expect("", requeues)
	g.expectOutcome("failed - start_timeout: rank 1 on node-2 could not start: its node is unreachable")
}

func TestMissingSecretFailsTheJobBeforeAnyTaskStarts(t *testing.T) {
	g := placed(t, "nodes: 2")
	g.progress.Unlaunchable = "the secret is gone"
	g.expect("prepare prepare", "")
	g.see(ready, 0, 1)
	g.expect("", finishes)
	g.expectOutcome("failed - start_failed: the secret is gone")
}

func TestCancelBeforeTheStartNeedsNoWordFromTheNodes(t *testing.T) {
	g := placed(t, "nodes: 2")
	g.step()
	g.Cancel(g.job)
	g.expect("", finishes)
	g.expectOutcome("cancelled - cancelled: cancelled by user-a")
}

func TestInheritedRunningAttemptIsOnlyWatched(t *testing.T) {
	g := running(t, "nodes: 2")
	g.see(g.exit(0), 0)
	g.expect("watch watch", "task.ended")
	g.takeOver()
	g.Advance(time.Hour)
	g.expect("watch watch", "")
	g.see(g.exit(0), 1)
	g.expect("", finishes)
	g.expectOutcome("succeeded 0 completed: every worker exited with code 0")
}

func TestInheritedAttemptMayBeRunningThoughTheLogDoesNotSaySo(t *testing.T) {
	g := placed(t, "nodes: 2")
	g.takeOver()
	g.Cancel(g.job)
	g.expect("stop stop", "attempt.stopping")
	g.see(stopped, 0)
	g.see(lost, 1)
	g.expect("", finishes)
}

func TestInheritedAttemptGetsAFreshDeadlineAndStartsTheRest(t *testing.T) {
	g := placed(t, "nodes: 2")
	g.Advance(time.Hour)
	g.takeOver()
	g.expect("prepare prepare", "")
	g.see(runs, 0)
	g.see(ready, 1)
	g.expect("watch start", "")
}

func TestInheritedOutcomeStands(t *testing.T) {
	g := running(t, "nodes: 2")
	g.see(g.exit(3), 1)
	g.step()
	g.takeOver()
	g.expect("stop stop", "")
	g.see(g.exit(0), 0)
	g.expect("", finishes)
	g.expectOutcome("failed 3 task_failed: rank 1 on node-2 exited with code 3")
}

func TestJobIsFinishedIfTheLastLauncherOnlyEndedItsAttempt(t *testing.T) {
	g := running(t, "")
	g.see(g.exit(5), 0)
	g.Apply("launcher", attempts.Step(g.State, g.job, g.progress, g.Now).Facts[0])
	g.takeOver()
	g.expect("", "job.finished")
	if code := g.job.Outcome.ExitCode; g.job.State != events.Failed || code == nil || *code != 5 {
		t.Errorf("the job ended as %+v, want failed with 5", g.job.Outcome)
	}
}
