//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/internal/agent/docker/dockertest"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestSignalsInContainers(t *testing.T) {
	t.Parallel()
	h := newDockerHost(t, dockertest.Start(t))
	h.up()
	awaitOutput := func(h dockerHost, id, text string) {
		h.t.Helper()
		berthtest.Await(h.t, text+" in the output", func() bool { return strings.Contains(h.OK("logs", id), text) })
	}

	h.step("an image without a shell gets a signal through its init", func(t *testing.T, h dockerHost) {
		h.daemon.Build("bare:1", "FROM "+dockertest.Image+"\nRUN rm /bin/sh", nil)
		id := h.Submit("--image", "bare:1", "--", "ash", "-c", "trap 'exit 3' USR1; echo ready; sleep 600 & wait")
		awaitOutput(h, id, "ready")
		h.AwaitState(id, events.Running)
		h.OK("signal", id, "USR1")
		h.expectEnd(id, events.CodeTaskFailed, "code 3")
	})

	h.step("force ends a container that has had SIGSTOP", func(t *testing.T, h dockerHost) {
		id := h.Submit(h.job(`trap '' TERM; echo $$ >pid; echo ready; exec sleep 600`, "--grace", "15m")...)
		awaitOutput(h, id, "ready")
		h.AwaitState(id, events.Running)
		h.OK("signal", id, "STOP")
		status := fmt.Sprintf("/proc/%s/status", strings.TrimSpace(h.Read("pid")))
		container := strings.TrimSpace(h.daemon.Docker("ps", "--quiet", "--filter", "label=berth.job="+id))
		berthtest.Await(t, "the task to be stopped", func() bool {
			return strings.Contains(h.daemon.Docker("exec", container, "cat", status), "stopped")
		})
		h.OK("cancel", "--force", id)
		h.expectEnd(id, events.CodeCancelled)
		h.expectNothingLeft()
	})
}
