package agent_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/agent/supervisor"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

const countStart = "echo started >>starts; "

func (r *rig) expectStarts(want int) {
	r.t.Helper()
	if got := strings.Count(r.read("starts"), "\n"); got != want {
		r.t.Errorf("there were %d starts, want %d", got, want)
	}
}

// settle runs a further task beside these, so that earlier orders have had their effect.
func (r *rig) settle(tasks ...wire.TaskOrder) {
	r.t.Helper()
	job := fmt.Sprint("settle-", r.sequence)
	r.order(append(tasks, r.starting(job, "true"))...)
	r.expectExit(job, 0)
}

func TestRepeatedOrderNeverStartsATaskTwice(t *testing.T) {
	r := newRig(t)
	task := r.starting("job", countStart+"echo one; "+untilReleased+"; echo two; exit 3")
	r.send(r.order(task))
	r.await("job", attempts.Running)
	r.settle(task)

	r.restart()
	r.settle(task)
	r.release()
	r.expectExit("job", 3)
	r.settle(task)

	r.restart()
	late := r.order(task)
	r.expectExit("job", 3)

	r.order() // its end is in the log
	natstest.Eventually(t, "the task to be forgotten", func() bool { return r.taskFolder("job") == "" })
	r.settle()
	r.send(late)
	r.settle(goal("job", attempts.Watch))
	r.expectStarts(1)
	if got := r.printed("job"); got != "one\ntwo\n" {
		t.Errorf("the stream has %q", got)
	}
}

func TestResultAndOutputSurviveWhileNoAgentRuns(t *testing.T) {
	r := newRig(t)
	r.order(r.starting("job", "echo early; "+untilReleased+"; seq 100000; echo done >ending; exit 4"))
	natstest.Eventually(t, "the first line", func() bool { return r.printed("job") != "" })
	r.stop()
	r.release()
	r.awaitFile("ending")
	r.start()
	r.expectExit("job", 4)
	want := []byte("early\n")
	for i := range 100000 {
		want = fmt.Appendln(want, i+1)
	}
	if got := r.printed("job"); got != string(want) {
		t.Errorf("the stream has %d bytes that differ from the %d printed", len(got), len(want))
	}
}

func TestTaskIsGoneBeforeItsOutputIsStored(t *testing.T) {
	r := newRig(t)
	r.locked(func() { r.refusing = true })
	r.order(r.starting("job", "echo last words"))
	if seen := r.await("job", attempts.Gone); seen.Written != (events.Written{Bytes: 11, Unsent: true}) {
		t.Errorf("the task is reported as %+v", seen)
	}
	// The output outlasts both the task's end in the log and the agent.
	r.order()
	r.restart()
	r.order()
	r.locked(func() { r.refusing = false })
	natstest.Eventually(t, "the output", func() bool { return r.printed("job") == "last words\n" })
}

func TestStaleOrdersAreIgnored(t *testing.T) {
	r := newRig(t)
	task := r.starting("job", untilReleased)
	current := r.order(task)
	r.await("job", attempts.Running)

	// Either would stop the task and start another.
	older, deposed := current, current
	older.Tasks, older.Sequence = []wire.TaskOrder{r.starting("stale", countStart)}, current.Sequence-1
	deposed.Tasks, deposed.Sequence, deposed.Takeover = older.Tasks, 1000, current.Takeover-1
	r.send(older)
	r.send(deposed)
	natstest.Must(t, r.conn.Publish(wire.OrderSubject(r.id), []byte("not an order")))
	r.settle(task)
	r.restart()
	r.send(deposed)
	r.send(older)
	r.settle(task)

	r.release()
	r.expectExit("job", 0)
	r.expectStarts(0)
}

func TestAnAmendmentCountsOnlyAfterWhatItAmends(t *testing.T) {
	r := newRig(t, cards("GPU-a")...)
	whole := r.order(r.starting("kept", untilReleased), r.starting("old", `echo $$ >pid; `+untilReleased, "GPU-a"))
	r.awaitFile("pid")
	dropping, adding := whole, whole
	dropping.Sequence, dropping.Amends, dropping.Tasks, dropping.Dropped = whole.Sequence+1, whole.Sequence, nil, []output.TaskID{idOf("old")}
	adding.Sequence, adding.Amends, adding.Tasks = whole.Sequence+2, dropping.Sequence, []wire.TaskOrder{r.starting("new", `! kill -0 "$(cat pid)"`, "GPU-a")}

	reports := natstest.Subscribe(t, r.conn, wire.AgentSubject(r.id, wire.TopicTasks))
	r.send(adding)
	for report := (wire.Report{}); !report.Behind; {
		report = natstest.Next[wire.Report](t, reports)
	}
	r.send(dropping)
	r.send(adding)
	r.expectExit("new", 0)
	r.release()
	r.expectExit("kept", 0)
}

func TestLauncherOfAnotherLogIsObeyedFromItsStart(t *testing.T) {
	r := newRig(t)
	r.settle()
	r.send(wire.Order{Log: "new", Takeover: 1, Sequence: 2, Node: nodeName, Tasks: []wire.TaskOrder{r.starting("job", "exit 6")}})
	r.expectExit("job", 6)
}

func TestRecordWithoutAProcessIsALostTask(t *testing.T) {
	r := newRig(t)
	task := r.starting("job", countStart+"echo $PPID >supervisor; "+untilReleased)
	r.order(task)
	r.awaitFile("supervisor")
	r.stop()
	pid, err := strconv.Atoi(strings.TrimSpace(r.read("supervisor")))
	natstest.Must(t, err)
	natstest.Must(t, syscall.Kill(pid, syscall.SIGKILL))
	r.start()
	r.order(task)
	r.expectFailure("job", events.CodeTaskLost, "")
	r.settle(task)
	r.expectStarts(1)
}

func TestTaskWhoseAgentDiedBeforeTheSpawnStartsOnce(t *testing.T) {
	r := newRig(t)
	r.stop()
	pool := supervisor.NewPool("/proc/self/exe", filepath.Join(r.folder, "tasks"))
	s, err := pool.Take()
	natstest.Must(t, err)
	_, err = s.Start(supervisor.Launch{
		Argv: []string{"true"}, Label: map[string]any{"id": idOf("job"), "node": nodeName, "scratch": t.TempDir()},
		Labelled: func() error { return errors.New("the agent dies here") },
	})
	pool.Close()
	if err == nil || r.taskFolder("job") == "" {
		t.Fatalf("the crash has left no record (%v)", err)
	}
	r.start()
	r.order(r.starting("job", countStart+"exit 3"))
	r.expectExit("job", 3)
	r.expectStarts(1)
}

func TestTaskThatShouldBeRunningButHasNoRecordIsLost(t *testing.T) {
	r := newRig(t)
	r.order(goal("watched", attempts.Watch), goal("stopped", attempts.Stop))
	r.expectFailure("watched", events.CodeTaskLost, "no record")
	r.expectFailure("stopped", events.CodeTaskLost, "no record")
}

func TestLeftoverIsDeadBeforeANewTaskStarts(t *testing.T) {
	r := newRig(t, cards("GPU-a")...)
	r.order(r.starting("old", `trap 'echo yes >stopping' TERM; echo $$ >pid; `+untilReleased, "GPU-a"))
	r.awaitFile("pid")
	r.restart()
	task := r.starting("new", `! kill -0 "$(cat pid)"`, "GPU-a")
	r.order(task)
	r.awaitFile("stopping")
	r.order(task)
	if seen := r.await("new", attempts.Unheard); seen.Phase != attempts.Unheard {
		t.Errorf("the new task is %+v while the leftover lives", seen)
	}
	r.release()
	r.expectExit("new", 0)
}

func TestTaskThatIsPlacedAnewOnOtherGPUsMakesWay(t *testing.T) {
	r := newRig(t, cards("GPU-a", "GPU-b")...)
	r.order(r.starting("old", `echo $$ >pid; `+untilReleased, "GPU-a"))
	r.awaitFile("pid")
	r.order(r.starting("new", `! kill -0 "$(cat pid)"`, "GPU-a"), r.starting("old", countStart, "GPU-b"))
	r.expectExit("new", 0)
	r.expectFailure("old", events.CodeTaskLost, "restore")
	r.expectStarts(0)
}

func TestStopEndsATaskOrKeepsItFromStarting(t *testing.T) {
	r := newRig(t)
	waiting := r.starting("waiting", countStart)
	waiting.Goal = attempts.Prepare
	r.order(waiting, r.starting("running", "trap 'exit 0' TERM; echo yes >trapped; "+untilReleased))
	r.awaitFile("trapped")
	r.order(goal("waiting", attempts.Stop), goal("running", attempts.Stop))
	r.expectFailure("waiting", events.CodeCancelled, "before it started")
	r.expectFailure("running", events.CodeCancelled, "berth stopped it")
	r.settle(r.starting("waiting", countStart))
	r.expectStarts(0)
}

func TestMissingWorkdirFailsBeforeTheStart(t *testing.T) {
	r := newRig(t)
	task := r.starting("job", "true")
	task.Goal, task.Needs.Workdir = attempts.Prepare, filepath.Join(r.work, "missing")
	r.order(task)
	r.expectFailure("job", events.CodeStartFailed, task.Needs.Workdir)
}

func TestPortInUseIsPassedOver(t *testing.T) {
	r := newRig(t)
	task := goal("job", attempts.Prepare)
	r.order(task)
	first := r.await("job", attempts.Ready).Port
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", first))
	natstest.Must(t, err)
	defer func() { _ = listener.Close() }()

	r = newRig(t)
	r.order(task)
	if second := r.await("job", attempts.Ready).Port; second == first || second == 0 {
		t.Errorf("the task got port %d, and %d is in use", second, first)
	}
}

func TestARecordInAnotherFormStopsTheAgentAndIsKept(t *testing.T) {
	r := newRig(t)
	r.stop()
	task := filepath.Join(r.folder, "tasks", "job.1.0")
	natstest.Must(t, errors.Join(os.Mkdir(task, 0o700), os.WriteFile(task+".json", []byte("{}"), 0o600)))
	folder, err := agent.OpenFolder(r.folder)
	natstest.Must(t, err)
	defer folder.Close()
	err = agent.Run(t.Context(), agent.Config{Folder: folder, Logger: slog.New(slog.DiscardHandler)})
	if _, gone := os.Stat(task); gone != nil || err == nil || !strings.Contains(err.Error(), "does not read") {
		t.Errorf("the agent ended with %v, and the task's folder gives %v", err, gone)
	}
}

func TestFolderServesOneAgentAndKeepsItsID(t *testing.T) {
	r := newRig(t)
	if _, err := agent.OpenFolder(r.folder); err == nil || !strings.Contains(err.Error(), "another agent") {
		t.Errorf("a second agent in the folder got %v", err)
	}
	before := r.id
	r.restart()
	if r.id != before {
		t.Errorf("the agent was %s and is now %s", before, r.id)
	}
}
