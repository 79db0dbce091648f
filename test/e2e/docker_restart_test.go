//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/agent/docker/dockertest"
	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func (h dockerHost) awaitLogs(id, text string) {
	h.t.Helper()
	berthtest.Await(h.t, fmt.Sprintf("the job to print %q", text), func() bool {
		result := h.Run("logs", id)
		return strings.Contains(result.Stdout+result.Stderr, text)
	})
}

func (h dockerHost) expectOneAttempt(id string, code int, printed string) {
	h.t.Helper()
	h.Exits(code, "wait", id)
	if got := h.OK("logs", id); got != printed || len(h.Job(id).Attempts) != 1 {
		h.t.Errorf("want one attempt that printed %q, got %q from:\n%s", printed, got, h.OK("status", id))
	}
}

func TestContainersOutliveTheirAgent(t *testing.T) {
	t.Parallel()
	h := newDockerHost(t, dockertest.Start(t))
	up := h.up()
	ends := h.Submit(h.job("echo before; " + untilReleased + "; echo after; exit 3")...)
	h.AwaitFile("waiting")
	runsOn := h.Submit(h.job("echo before; until [ -e done ]; do sleep 0.05; done; echo after", "--time", "10s")...)
	h.AwaitState(runsOn, events.Running)
	h.OK("update", runsOn, "--time", "1h")
	overruns := h.Submit(h.job(`trap 'echo yes >warned' TERM; while :; do sleep 0.05; done`, "--time", "10s", "--grace", "1s")...)
	h.AwaitState(overruns, events.Running)
	up.Kill(syscall.SIGKILL)

	h.Write("release", "")
	berthtest.Await(t, "all but one container to exit", func() bool { return len(strings.Fields(h.daemon.Docker("ps", "--quiet"))) == 1 })
	id := strings.TrimSpace(h.daemon.Docker("inspect", "--format", `{{index .Config.Labels "berth.agent"}}`, h.daemon.Containers()[0]))
	h.daemon.Docker("create", "--name", "stray", "--label", "berth.agent="+id, dockertest.Image, "true")
	h.daemon.Docker("create", "--name", "of-another", "--label", "berth.agent=another", dockertest.Image, "true")
	h.up()

	h.expectOneAttempt(ends, 3, "before\nafter\n")
	h.expectEnd(overruns, events.CodeTimeLimit)
	if !h.Exists("warned") {
		t.Error("the task that overran got no SIGTERM")
	}
	h.Write("done", "")
	h.expectOneAttempt(runsOn, 0, "before\nafter\n")
	berthtest.Await(t, "only another agent's container to be left", func() bool { return slices.Equal(h.daemon.Containers(), []string{"of-another"}) })
}

func TestContainerDiesWithWhatKeepsIt(t *testing.T) {
	t.Parallel()
	h := newDockerHost(t, dockertest.Start(t))
	h.up()
	// The supervisor comes first among the processes, and the keeper second.
	for victim := range 2 {
		id := h.Submit(h.job("echo running; sleep 600", "--requeue=false")...)
		h.awaitLogs(id, "running")
		if err := syscall.Kill(h.Leftovers()[victim], syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		h.expectEnd(id, events.CodeTaskLost)
		if len(h.daemon.Containers()) > 0 {
			t.Fatal("the job has ended, and its container is still there")
		}
	}
}

func TestJobsOutlastDockersRestart(t *testing.T) {
	t.Parallel()
	h := newDockerHost(t, dockertest.New(t))
	h.up()
	waiting := "cannot reach Docker at " + h.daemon.Address
	runsImages := func() bool { return h.Run("plan", "--image", dockertest.Image).Code == 0 }

	h.step("a host without Docker is ruled out until it has it", func(t *testing.T, h dockerHost) {
		refused := h.Exits(3, "submit", "--image", dockertest.Image)
		expectOutput(t, refused.Stderr, "cannot run images", waiting)
		h.run(0, "--", "true")
		h.daemon.Start()
		h.daemon.BuildImage()
		berthtest.Await(t, "the nodes to take images", runsImages)
	})

	h.step("a container that Docker stops is run again", func(t *testing.T, h dockerHost) {
		id := h.Submit(h.job(`echo "$BERTH_ATTEMPT" >>attempts; trap 'exit 0' TERM; while [ "$BERTH_ATTEMPT" = 1 ]; do echo yes >first; sleep 0.05; done`)...)
		h.AwaitFile("first")
		h.daemon.Stop(syscall.SIGTERM)
		h.AwaitJob(id, "lose its attempt", func(job events.Job) bool { return job.Attempts[0].State.Final() })
		berthtest.Await(t, "the nodes to refuse images", func() bool { return !runsImages() })
		h.daemon.Settings["live-restore"] = true
		h.daemon.Start()
		h.OK("wait", id)
		if got := h.Read("attempts"); got != "1\n2\n" {
			t.Errorf("these attempts ran: %q\n%s", got, h.OK("status", id))
		}
	})

	h.step("with live-restore a container runs on", func(t *testing.T, h dockerHost) {
		berthtest.Await(t, "the nodes to take images", runsImages)
		id := h.Submit(h.job("seq 3; " + untilReleased + "; seq 4 6; echo yes >printed; until [ -e done ]; do sleep 0.05; done; seq 7 9; exit 3")...)
		h.awaitLogs(id, "3\n")
		h.daemon.Stop(syscall.SIGTERM)
		h.awaitLogs(id, waiting)
		h.Write("release", "")
		h.AwaitFile("printed")
		h.daemon.Start()
		h.awaitLogs(id, "6\n")
		h.Write("done", "")
		h.expectOneAttempt(id, 3, "1\n2\n3\n4\n5\n6\n7\n8\n9\n")
	})

	h.step("an exit and a stop while Docker is away are not lost", func(t *testing.T, h dockerHost) {
		berthtest.Await(t, "the nodes to take images", runsImages)
		ends := h.Submit(h.job("echo before; " + untilReleased + "; echo yes >ended; exit 4")...)
		h.awaitLogs(ends, "before")
		stopped := h.Submit(h.job("trap 'echo saved; exit' TERM; echo before; while :; do sleep 0.05; done")...)
		h.awaitLogs(stopped, "before")
		h.daemon.Stop(syscall.SIGKILL)
		h.Write("release", "")
		h.AwaitFile("ended")
		h.OK("cancel", stopped)
		h.AwaitState(stopped, events.Stopping)
		h.daemon.Start()
		h.expectOneAttempt(ends, 4, "before\n")
		h.expectEnd(stopped, events.CodeCancelled)
		expectOutput(t, h.OK("logs", stopped), "saved")
	})

	h.expectNothingLeft()
	if report := audit.Check(h.Facts("--all")); len(report.Faults) > 0 {
		t.Errorf("the audit gave %+v", report)
	}
}
