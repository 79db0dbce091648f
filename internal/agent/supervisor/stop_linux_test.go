package supervisor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const short = 50 * time.Millisecond

func TestStopRightAfterStart(t *testing.T) {
	f := newFixture(t)
	f.start(Launch{Argv: []string{"sleep", "600"}, Grace: forever})
	f.Stop()
	f.adopt() // Letting go must not take the request back.
	f.expectEnd("143 stopped")
}

func TestStopAfterTheEndChangesNothing(t *testing.T) {
	f := runScript(t, "true")
	f.expectEnd("0")
	f.Stop()
	f.adopt()
	f.Stop()
	f.Close()
	f.Close()
	f.expectEnd("0")
}

func TestStopKillsAfterOneGracePeriod(t *testing.T) {
	f := runScript(t, `trap 'echo term' TERM; setsid sh -c 'trap "" TERM; echo $$ > daemon; exec sleep 600' & echo ready; `+idle,
		withGrace(300*time.Millisecond))
	f.awaitOutput("ready")
	daemon := f.processIn("daemon")
	f.Stop()
	f.awaitOutput("term")
	// If a repeat restarted the grace period, this would never end.
	f.eventually("the end", func() bool {
		f.adopt()
		f.Stop()
		return f.Status().Phase == Ended
	})
	f.expectEnd("137 stopped")
	f.expectOutput(Stdout, "ready\nterm\n")
	f.expectDead(daemon)
}

func TestStopWakesAStoppedTask(t *testing.T) {
	f := runScript(t, `trap 'exit 7' TERM; echo $$ > main; kill -STOP $$; `+idle)
	main := f.processIn("main")
	f.eventually("the task to stop itself", func() bool {
		stat, _ := os.ReadFile(procPath(main.pid, "stat"))
		return strings.Contains(string(stat), ") T ")
	})
	f.Stop()
	f.expectEnd("7 stopped")
}

func TestStopLeavesAChildTheWholeGracePeriod(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	checkpoint := (leftoverGrace + 200*time.Millisecond).String()
	f.write("train", `trap 'echo saving; sleep `+checkpoint+`; echo saved; exit' TERM; echo ready; while :; do sleep 0.01; done`, 0o600)
	f.start(shell(f.work, "bash train; echo unreachable"))
	f.awaitOutput("ready")
	f.Stop()
	status := f.expectEnd("143 stopped")
	f.expectOutput(Stdout, "ready\nsaving\nsaved\n")
	if time.Since(status.EndedAt) < leftoverGrace/2 {
		t.Errorf("EndedAt %v is not the main process's exit", status.EndedAt)
	}
}

func TestOtherSessionsGetSIGTERMOnceTheMainProcessIsGone(t *testing.T) {
	f := newFixture(t)
	f.write("worker", `trap 'echo worker; exit' TERM; trap 'echo untouched' USR1; echo $$ > pid; `+idle, 0o600)
	f.start(shell(f.work, `trap 'echo launcher; `+until("go")+`; exit 5' TERM; setsid bash worker & `+idle))
	worker := f.processIn("pid")
	f.Stop()
	f.awaitOutput("launcher")
	worker.signal(unix.SIGUSR1)
	f.awaitOutput("untouched")
	f.touch("go")
	f.expectEnd("5 stopped")
	f.expectOutput(Stdout, "launcher\nuntouched\nworker\n")
	f.expectDead(worker)
}

func TestTimeLimitHoldsWithoutAnAgent(t *testing.T) {
	f := runScript(t, "exec sleep 600", func(l *Launch) { l.TimeLimit = short })
	f.Close()
	supervisor := f.supervisor()
	f.eventually("the supervisor to exit", func() bool { return !isAlive(supervisor) })
	f.adopt()
	f.expectEnd("143 timed-out")
}

func TestLeftoversGetSIGTERMAndDelayTheEnd(t *testing.T) {
	f := newFixture(t)
	f.write("leftover", `trap 'echo $1; `+until("finish")+`; exit' TERM; echo $$ > $1; `+idle, 0o600)
	f.start(shell(f.work, "bash leftover grouped & (setsid bash leftover daemon &); "+until("go")+"; exit 3"))
	leftovers := []process{f.processIn("grouped"), f.processIn("daemon")}
	f.touch("go")
	f.awaitOutput("grouped")
	f.awaitOutput("daemon")
	if status := f.awaitStatus("the exit code", func(s Status) bool { return s.ExitCode != nil }); status.Phase != Running {
		t.Errorf("the phase is %s although processes are left", status.Phase)
	}
	f.Stop() // It comes too late to count.
	f.touch("finish")
	f.expectEnd("3")
	f.expectDead(leftovers...)
	if got := strings.Fields(f.output(Stdout)); len(got) != 2 {
		t.Errorf("SIGTERM went to %q, want each leftover once", got)
	}
}

func TestLeftoversGetOnlyAShortGracePeriod(t *testing.T) {
	t.Parallel()
	f := runScript(t, `trap '' TERM; (setsid env -i sleep 600 & echo $! > daemon); `+until("go"), withGrace(forever))
	daemon := f.processIn("daemon")
	f.touch("go")
	f.expectEnd("0")
	f.expectDead(daemon)
}

func TestForksCannotOutrunTheKill(t *testing.T) {
	f := newFixture(t)
	// Every process inherits descriptor 9, so the FIFO has a writer while any lives.
	path := filepath.Join(f.work, "alive")
	must(t, unix.Mkfifo(path, 0o600))
	alive, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	must(t, err)
	defer release(alive)
	f.write("hop", `[ -e hop ] && { setsid sh hop & }`, 0o600)
	launch := shell(f.work, `exec 9> alive; trap '' TERM; setsid sh hop &
		setsid sh -c 'for i in $(seq 300); do setsid sleep 600 & done' & `+"echo ready; "+until("go"))
	launch.Grace = short
	f.start(launch).awaitOutput("ready")
	if !hasWriter(alive) {
		t.Fatal("the task does not hold the FIFO")
	}
	f.touch("go")
	f.expectEnd("0")
	if hasWriter(alive) {
		t.Error("a process outlived the task")
	}
}

func TestSIGTERMToTheSupervisor(t *testing.T) {
	const script = `trap 'echo term; until [ -e go ]; do sleep 0.005; done; exit 0' TERM; echo ready; ` + idle
	t.Run("loses the task", func(t *testing.T) {
		f := runScript(t, script)
		f.awaitOutput("ready")
		f.supervisor().signal(unix.SIGTERM)
		f.awaitOutput("term")
		f.touch("go")
		if status := f.expectEnd("none lost error"); !strings.Contains(status.Error, "SIGTERM") {
			t.Errorf("error %q", status.Error)
		}
	})
	t.Run("is nothing new after a stop", func(t *testing.T) {
		f := runScript(t, script)
		f.awaitOutput("ready")
		f.Stop()
		f.awaitOutput("term")
		f.supervisor().signal(unix.SIGTERM, unix.SIGHUP)
		f.touch("go")
		f.expectEnd("0 stopped")
		f.expectOutput(Stdout, "ready\nterm\n")
	})
}
