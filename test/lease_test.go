package test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

const (
	shortLease    = 4 * time.Second
	shortTimeouts = "timeouts: {unreachable: 2s, lost: 4s}"
)

// ledgerWriter appends its attempt to a ledger until it is released, also on SIGTERM and from a session of its own.
var ledgerWriter = saveNumber("$$", "pid-$BERTH_ATTEMPT") + `; trap 'echo $BERTH_ATTEMPT >>ledger; exit' TERM
setsid bash -c 'until [ -e release ]; do echo $BERTH_ATTEMPT >>ledger; sleep 0.05; done' & wait $!`

// startWriter returns once the writer runs on an agent of its own.
func startWriter(t *testing.T, timeouts string, args ...string) (home *berthtest.Home, up, agent *berthtest.Process, job string) {
	t.Helper()
	home = newHome(t, 1)
	home.Settings(timeouts)
	up, agent = home.Up("--without", "agent"), startAgent(home, "first")
	job = home.Submit(append(args, "--command", ledgerWriter)...)
	home.AwaitState(job, events.Running)
	home.AwaitFile("ledger")
	return home, up, agent, job
}

func awaitWriting(t *testing.T, home *berthtest.Home, attempt string) {
	t.Helper()
	before := len(home.Read("ledger"))
	berthtest.Await(t, "attempt "+attempt+" to write", func() bool { return strings.Count(home.Read("ledger")[before:], attempt) >= 10 })
}

// writesFor fails if the first attempt is ever frozen meanwhile, since nothing could thaw it.
func writesFor(t *testing.T, home *berthtest.Home, length time.Duration) {
	t.Helper()
	for began := time.Now(); time.Since(began) < length; {
		awaitWriting(t, home, "1")
	}
}

func awaitFrozen(t *testing.T, home *berthtest.Home) {
	t.Helper()
	status := "/proc/" + strings.TrimSpace(home.Read("pid-1")) + "/status"
	berthtest.Await(t, "the task to be frozen", func() bool { return strings.Contains(home.Read(status), "T (stopped)") })
}

func TestTwoAttemptsNeverWriteAtOnce(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"a paused agent": syscall.SIGSTOP, "a dead agent": syscall.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			home, _, agent, job := startWriter(t, shortTimeouts)
			agent.Signal(signal)
			startAgent(home, "spare")
			awaitWriting(t, home, "2")
			if signal == syscall.SIGSTOP {
				agent.Signal(syscall.SIGCONT)
			} else {
				startAgent(home, "first")
			}
			awaitDeath(t, awaitNumber(t, home, "pid-1"))
			home.Write("release", "")
			home.OK("wait", job)
			_, later, _ := strings.Cut(home.Read("ledger"), "2")
			equal(t, "the first attempt's lines after the second's first", strings.Count(later, "1"), 0)
		})
	}
}

func TestAFrozenTaskThawsIfItsAttemptStillStands(t *testing.T) {
	home, up, agent, job := startWriter(t, shortTimeouts)
	up.Signal(syscall.SIGSTOP)
	awaitFrozen(t, home)
	agent.Kill(syscall.SIGKILL)
	up.Kill(syscall.SIGKILL)
	home.Settings("timeouts: {unreachable: 2s, lost: 10m}")
	home.Up("--without", "agent")
	startAgent(home, "first")
	awaitWriting(t, home, "1")
	home.Write("release", "")
	home.OK("wait", job)
	endedAs(t, home.Job(job), events.Succeeded, events.CodeCompleted, 1)
}

func TestTheTimeLimitKillsAFrozenTask(t *testing.T) {
	home, up, _, _ := startWriter(t, shortTimeouts, "--time", "10s", "--grace", "10m")
	up.Signal(syscall.SIGSTOP)
	awaitFrozen(t, home)
	awaitDeath(t, awaitNumber(t, home, "pid-1"))
}

func TestStoppingBerthFreezesNoTask(t *testing.T) {
	home, up, agent, job := startWriter(t, shortTimeouts)
	up.Kill(syscall.SIGTERM)
	writesFor(t, home, 2*shortLease)

	up = home.Up("--without", "agent,probe")
	writesFor(t, home, 2*shortLease)

	up.Kill(syscall.SIGTERM)
	agent.Kill(syscall.SIGTERM)
	writesFor(t, home, 2*shortLease)

	home.Settings("timeouts: {unreachable: 2s, lost: 10m}")
	home.Up("--without", "agent")
	startAgent(home, "first")
	home.Write("release", "")
	home.OK("wait", job)
	endedAs(t, home.Job(job), events.Succeeded, events.CodeCompleted, 1)
}

func TestAJobThatCannotMoveIsNotFrozen(t *testing.T) {
	home, _, agent, job := startWriter(t, shortTimeouts, "--requeue=false")
	agent.Signal(syscall.SIGSTOP)
	home.OK("requeue", job)
	endedAs(t, home.AwaitState(job, events.Failed), events.Failed, events.CodeNodeLost, 1)
	awaitWriting(t, home, "1")
}

func TestAShorterTimeoutWaitsForTheLeaseUnderTheLonger(t *testing.T) {
	home, up, agent, _ := startWriter(t, "timeouts: {unreachable: 2s, lost: 12s}")
	agent.Signal(syscall.SIGSTOP)
	up.Kill(syscall.SIGTERM)
	home.Settings("timeouts: {unreachable: 2s, lost: 2s}")
	home.Up("--without", "agent")
	startAgent(home, "spare")
	awaitWriting(t, home, "2")
	_, later, _ := strings.Cut(home.Read("ledger"), "2")
	equal(t, "the first attempt's lines after the second's first", strings.Count(later, "1"), 0)
}

func TestATaskThatStopsItsSupervisorStillEnds(t *testing.T) {
	home := newStack(t, 1)
	const script = "trap '' TERM; while :; do kill -STOP $PPID; touch $BERTH_JOB_ID; sleep 0.01; done"
	limited := home.Submit("--time", "2s", "--grace", "1s", "--command", script)
	cancelled := home.Submit("--grace", "1s", "--command", script)
	evicted := home.Submit("--gpu", "8", "--preemptible", "--priority", "10", "--grace", "1s", "--command", "[ $BERTH_ATTEMPT = 2 ] && exit; "+script)
	home.AwaitFile(cancelled)
	home.AwaitFile(evicted)
	home.OK("cancel", cancelled)
	home.OK("run", "--gpu", "8", "--", "true")
	home.AwaitState(cancelled, events.Cancelled)
	endedAs(t, home.AwaitState(limited, events.Failed), events.Failed, events.CodeTimeLimit, 1)
}
