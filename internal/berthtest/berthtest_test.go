package berthtest_test

import (
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

func TestMain(m *testing.M) { berthtest.Main(m) }

func TestNoProcessOutlivesATest(t *testing.T) {
	var started []int
	t.Run("a test that leaves a task running", func(t *testing.T) {
		home := berthtest.New(t)
		up := home.Up("--fleet", berthtest.Example("fleet.yaml"))
		home.Submit("--", "bash", "-c", "setsid sleep 600 & touch forked; wait")
		home.AwaitFile("forked")
		up.Kill(syscall.SIGKILL)
		started = home.Leftovers()
		if len(started) < 3 {
			t.Errorf("want a supervisor, a shell and its child, got the processes %v", started)
		}
		started = append(started, home.Up("--fleet", berthtest.Example("fleet.yaml")).PID())
	})
	for _, pid := range started {
		if berthtest.Alive(pid) {
			t.Errorf("process %d is still alive", pid)
		}
	}
}
