//go:build e2e

package chaos

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

var outage = flag.Duration("outage", 0, "how long berth is stopped, if longer than timeouts.lost")

// writingScript notes its attempt in the task log for as long as it runs, and once more on SIGTERM.
const writingScript = `note() { echo $BERTH_ATTEMPT >>tasklog; }
trap 'note; exit' TERM
until [ -e release ]; do note; sleep 0.05; done`

// writers is one job at a time on a testbed whose nodes can be lost.
type writers struct {
	*testbed
	job string
}

// startOn has the job begin on a fleet's nodes, and leaves the other's for its next attempt.
func (w *writers) startOn(other string) {
	w.home.OK("node", "drain", other+"-1")
	w.home.OK("node", "drain", other+"-2")
	w.job = w.home.Submit("--gpu", "1", "--command", writingScript)
	w.home.AwaitState(w.job, events.Running)
	w.home.OK("node", "resume", other+"-1")
	w.home.OK("node", "resume", other+"-2")
}

// rejoin returns once an agent has been restarted and a probe has answered it.
func (w *writers) rejoin(agent *daemon) {
	agent.kill()
	w.home.Write(agent.log, "")
	agent.start()
	agent.awaitReady()
}

func (w *writers) awaitWriting(attempt string) {
	w.t.Helper()
	before := len(w.home.Read("tasklog"))
	berthtest.Await(w.t, "attempt "+attempt+" to write", func() bool { return strings.Count(w.home.Read("tasklog")[before:], attempt) >= 10 })
}

// finish checks that the task log never goes back to an earlier attempt.
func (w *writers) finish(attempts int) {
	w.t.Helper()
	w.home.Write("release", "")
	job := w.home.AwaitState(w.job, events.Succeeded)
	berthtest.Await(w.t, "every attempt to end", func() bool { return len(w.home.TaskProcesses()) == 0 })
	if !slices.IsSorted(strings.Fields(w.home.Read("tasklog"))) {
		w.t.Errorf("attempts have overlapped: %v", slices.Compact(strings.Fields(w.home.Read("tasklog"))))
	}
	if len(job.Attempts) != attempts {
		w.t.Errorf("want %d attempts, got %+v", attempts, job.Attempts)
	}
}

func TestAttemptsNeverOverlapAndAnOutageStopsNone(t *testing.T) {
	layouts := []struct {
		name, spare string
		layOut      func(*testbed)
		lost        time.Duration
	}{{"R1", "near", (*testbed).single, 8 * time.Second}, {"R3", "m2", (*testbed).cluster, 30 * time.Second}}
	for _, layout := range layouts {
		run := func(name string, test func(*writers, *daemon)) {
			t.Run(layout.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				w := &writers{testbed: newTestbed(t)}
				w.settings = fmt.Sprintf("timeouts: {unreachable: 5s, lost: %s}\n", layout.lost)
				layout.layOut(w.testbed)
				w.startOn(layout.spare)
				agent := w.withRole("agent")[0]
				w.rejoin(agent) // it may have joined before the settings were in the log, and have the default's lease
				test(w, agent)
			})
		}
		run("a paused agent", func(w *writers, agent *daemon) {
			paused := pause(agent)
			w.awaitWriting("2")
			paused.heal()
			w.awaitWriting("2")
			w.finish(2)
		})
		run("a machine that is cut off", func(w *writers, agent *daemon) {
			// In a cluster, the active probe is then the one beside the agent.
			if probes := w.withRole("probe"); len(probes) > 0 {
				killed := kill(probes[1])
				w.rejoin(agent)
				killed.heal()
			}
			cut := w.partition(agent.machine)
			w.awaitWriting("2")
			cut.heal()
			w.awaitWriting("2")
			w.finish(2)
		})
		run("berth is stopped", func(w *writers, agent *daemon) {
			var stopped []fault
			for _, d := range w.daemons {
				if d != agent {
					stopped = append(stopped, kill(d))
					w.home.Write(d.log, "")
				}
			}
			// Nothing could thaw a task that froze meanwhile.
			for began := time.Now(); time.Since(began) < max(*outage, layout.lost+time.Second); {
				w.awaitWriting("1")
			}
			for _, f := range stopped {
				f.heal()
			}
			w.awaitReady()
			w.finish(1)
		})
	}
}
