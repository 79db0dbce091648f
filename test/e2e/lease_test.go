//go:build e2e

package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/agent/docker/dockertest"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

const (
	shortTimeouts = "timeouts: {unreachable: 2s, lost: 5s}\n"
	// noting writes its attempt to a ledger until it is released, and once more on SIGTERM.
	noting = `note() { echo $BERTH_ATTEMPT >>ledger; }; trap 'note; exit' TERM; until [ -e release ]; do note; sleep 0.05; done`
)

func awaitNotes(t *testing.T, home *berthtest.Home, attempt string) {
	t.Helper()
	before := len(home.Read("ledger"))
	berthtest.Await(t, "attempt "+attempt+" to write", func() bool { return strings.Count(home.Read("ledger")[before:], attempt) >= 10 })
}

func agentArgs(home *berthtest.Home, name string) []string {
	return []string{"--name", name, "--fleet", home.Write(name+".yaml", "nodes: [{name: "+name+", cpu: 8, memory: 8GB}]")}
}

func TestAContainerIsPausedWhileItsLeaseIsLapsed(t *testing.T) {
	t.Parallel()
	h := newDockerHost(t, dockertest.Start(t))
	h.Settings(shortTimeouts + "host_mounts: [{path: " + h.Work + "}]")
	up, agent := h.Up("--without", "agent"), h.Agent(agentArgs(h.Home, "first")...)
	id := h.Submit(h.job(noting)...)
	awaitNotes(t, h.Home, "1")

	up.Signal(syscall.SIGSTOP)
	berthtest.Await(t, "the pause", func() bool { return h.daemon.Docker("ps", "--quiet", "--filter", "status=paused") != "" })
	up.Signal(syscall.SIGCONT)
	awaitNotes(t, h.Home, "1")

	agent.Signal(syscall.SIGSTOP)
	h.Agent(agentArgs(h.Home, "spare")...)
	awaitNotes(t, h.Home, "2")
	agent.Signal(syscall.SIGCONT)
	berthtest.Await(t, "the first container to be removed", func() bool { return len(h.daemon.Containers()) == 1 })
	h.Write("release", "")
	h.expectEnd(id, events.CodeCompleted)
	if _, later, _ := strings.Cut(h.Read("ledger"), "2"); strings.Contains(later, "1") {
		t.Error("the first attempt wrote after the second had begun")
	}
}

func TestTheReleaseOnEitherSideFreezesNoTask(t *testing.T) {
	t.Parallel()
	for _, oldPart := range []string{"agent", "probe", "supervisor"} {
		t.Run(oldPart, func(t *testing.T) {
			t.Parallel()
			home := berthtest.New(t)
			home.Settings(shortTimeouts)
			old, args := home.Using(need(t, "berth-release")), agentArgs(home, "first")
			var agent *berthtest.Process
			if oldPart == "probe" {
				old.Up("--without", "agent,launcher")
				home.Serve("launcher")
				agent = home.Agent(args...)
			} else {
				home.Up("--without", "agent")
				agent = old.Agent(args...)
			}
			id := old.Submit("--command", noting)
			awaitNotes(t, home, "1")
			if oldPart == "supervisor" {
				agent.Kill(syscall.SIGTERM)
				home.Agent(args...)
			}
			for began := time.Now(); time.Since(began) < 7*time.Second; {
				awaitNotes(t, home, "1")
			}
			home.Write("release", "")
			old.OK("wait", id)
		})
	}
}
