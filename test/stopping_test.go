package test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// idle is bash that does nothing for long, but runs its traps at once.
const idle = "sleep 600 & wait"

func TestATaskStoppedAtItsTimeLimitIsNoSuccess(t *testing.T) {
	home := newStack(t, 1)
	result := home.Exits(125, "run", "--name", "slow", "--time", "2s", "--command", "trap 'echo saved; exit 0' TERM; "+idle)
	equal(t, "output", result.Stdout, "saved\n")
	contains(t, "the message", result.Stderr, "time limit")
	endedAs(t, home.Job("slow"), events.Failed, events.CodeTimeLimit, 1)
	home.Exits(125, "wait", "slow")
}

func TestATaskKeepsItsGPUsThroughTheGracePeriod(t *testing.T) {
	home := newStack(t, 1)
	id := home.Submit("--gpu", "8", "--grace", "10m", "--command", "trap 'touch warned; "+untilFile("saved")+"; exit 0' TERM; touch started; "+idle)
	home.AwaitFile("started")
	home.OK("cancel", id)
	home.AwaitFile("warned")
	equal(t, "the state", home.Job(id).State, events.Stopping)
	equal(t, "free GPUs", freeGPUs(home), 0)
	home.Write("saved", "")
	home.Exits(125, "wait", id)
	endedAs(t, home.Job(id), events.Cancelled, events.CodeCancelled, 1)
	equal(t, "free GPUs", freeGPUs(home), 8)
}

func TestATaskThatIgnoresTheSignalIsKilledAfterTheGracePeriod(t *testing.T) {
	home := newStack(t, 1)
	id := home.Submit("--grace", "300ms", "--retries", "3", "--command", "trap '' TERM; touch started; exec sleep 600")
	home.AwaitFile("started")
	home.OK("cancel", id)
	job := home.AwaitState(id, events.Cancelled)
	endedAs(t, job, events.Cancelled, events.CodeCancelled, 1)
	equal(t, "the task's code", job.Attempts[0].Tasks[0].ExitCode, new(128+int(syscall.SIGKILL)))
}

func TestRetriesAreBounded(t *testing.T) {
	home := newStack(t, 1)
	equal(t, "output", home.Exits(9, "run", "--name", "doomed", "--retries", "2", "--command", "echo try $BERTH_ATTEMPT; exit 9").Stdout, "try 1\ntry 2\ntry 3\n")
	endedAs(t, home.Job("doomed"), events.Failed, events.CodeTaskFailed, 3)
	home.OK("run", "--name", "lucky", "--retries", "5", "--command", "[ $BERTH_ATTEMPT = 2 ]")
	endedAs(t, home.Job("lucky"), events.Succeeded, events.CodeCompleted, 2)
}

func TestACancelledQueuedJobNeverRuns(t *testing.T) {
	home := newStack(t, 1)
	running := home.Submit("--gpu", "8", "--", "sleep", "600")
	home.AwaitState(running, events.Running)
	queued := home.Submit("--gpu", "8", "--", "touch", "ran")
	home.OK("cancel", queued)
	home.OK("cancel", running)
	home.OK("run", "--gpu", "8", "--", "true")
	endedAs(t, home.Job(queued), events.Cancelled, events.CodeCancelled, 0)
	endedAs(t, home.Job(running), events.Cancelled, events.CodeCancelled, 1)
	equal(t, "it ran", home.Exists("ran"), false)
	equal(t, "its output", home.OK("logs", "--follow", queued), "")
	equal(t, "last words", countOf(home.Facts("--job", queued), events.TypeJobFinished), 1)
}

func TestCtrlCCancelsTheJob(t *testing.T) {
	home := newStack(t, 1)
	running := home.Start("run", "--name", "running", "--gpu", "8", "--command", "trap 'echo saved; exit 0' TERM; echo started; "+idle)
	running.AwaitOutput("started")
	queued := home.Start("run", "--name", "queued", "--gpu", "8", "--", "true")
	queued.AwaitOutput("is queued")

	equal(t, "the exit code", queued.Kill(syscall.SIGINT).Code, 125)
	endedAs(t, home.Job("queued"), events.Cancelled, events.CodeCancelled, 0)
	result := running.Kill(syscall.SIGINT)
	equal(t, "the result", []any{result.Code, result.Stdout}, []any{125, "started\nsaved\n"})
	endedAs(t, home.Job("running"), events.Cancelled, events.CodeCancelled, 1)
}

func TestASecondCtrlCStopsWaiting(t *testing.T) {
	home := newStack(t, 1)
	run := home.Start("run", "--name", "deaf", "--grace", "10m", "--command", "trap 'echo warned' TERM; echo started; while :; do "+idle+"; done")
	run.AwaitOutput("started")
	run.Signal(syscall.SIGINT)
	run.AwaitOutput("warned")
	equal(t, "the exit code", run.Kill(syscall.SIGINT).Code, 125)
	equal(t, "the state", home.Job("deaf").State, events.Stopping)
}

func TestTwoSignalsAtOnceStillCancelTheJob(t *testing.T) {
	home := newStack(t, 1)
	running := home.Start("run", "--name", "twice", "--command", "echo started; "+idle)
	running.AwaitOutput("started")
	running.Signal(syscall.SIGINT)
	equal(t, "the exit code", running.Kill(syscall.SIGTERM).Code, 125)
	home.AwaitState("twice", events.Cancelled)
}

func TestAHangUpLeavesTheJobRunning(t *testing.T) {
	home := newStack(t, 1)
	run := home.Start("run", "--name", "long", "--command", "echo started; "+untilFile("release")+"; echo finished")
	run.AwaitOutput("started")
	contains(t, "the message", run.Kill(syscall.SIGHUP).Stderr, "runs on", "berth logs --follow")
	home.Write("release", "")
	home.OK("wait", "long")
	equal(t, "output", home.OK("logs", "long"), "started\nfinished\n")
}

func TestDetachedWorkersAreDeadBeforeTheirGPUsAreReused(t *testing.T) {
	home := newStack(t, 1)
	// One leaves the process group, one loses its parent as well, and both ignore SIGTERM.
	home.Write("worker.sh", "trap '' TERM; "+saveNumber("$$", "$1")+"; exec sleep 600")
	parent := home.Submit("--gpu", "8", "--grace", "500ms", "--command",
		"set -m; bash worker.sh child & (env -i bash worker.sh orphan >/dev/null 2>&1 &); "+untilFile("release")+"; kill -KILL $$")
	for _, name := range []string{"child", "orphan"} {
		equal(t, name+" lives", berthtest.Alive(awaitNumber(t, home, name)), true)
	}
	next := home.Submit("--gpu", "8", "--command", "for name in child orphan; do [ -e /proc/$(<$name) ] && echo $name lives || echo $name is gone; done")
	home.Write("release", "")
	equal(t, "what the next job found", strings.TrimSpace(home.OK("logs", "--follow", next)), "child is gone\norphan is gone")
	home.Exits(128+int(syscall.SIGKILL), "wait", parent)
}
