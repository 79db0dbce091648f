package supervisor

import (
	"context"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// playProgram is a program with a helper, as a trainer has its data loaders. It prints each USR1,
// and at USR2 ends the helper and says what that has died of.
func playProgram() {
	received := make(chan os.Signal, 10)
	signal.Notify(received, unix.SIGUSR1, unix.SIGUSR2)
	helper := exec.Command("sleep", "600")
	if helper.Start() != nil {
		syscall.Exit(1)
	}
	say := func(text string) { _, _ = os.Stdout.WriteString(text + "\n") }
	say("ready")
	for <-received == unix.SIGUSR1 {
		say("program")
	}
	_ = helper.Process.Kill()
	say(helper.Wait().Error())
	syscall.Exit(0)
}

func withProgram(t *testing.T) func(*Launch) {
	program, err := os.Executable()
	must(t, err)
	return func(l *Launch) { l.Env = append(l.Env, "P="+program) }
}

func withWarning(limit, before time.Duration) func(*Launch) {
	return func(l *Launch) {
		l.TimeLimit, l.Warning = limit, &Warning{Signal: "USR1", Before: before, BeforeStop: before}
	}
}

func (f *fixture) signal(all ...string) {
	f.t.Helper()
	must(f.t, f.Signal(f.t.Context(), all, nil))
}

func TestASignalReachesTheProgramAndSparesWhatIsAroundIt(t *testing.T) {
	const alone, followed = "ready program signal: killed", "ready program signal: killed done"
	for script, want := range map[string]string{
		`$P program`:                                                        alone,
		`cd . && $P program; echo done`:                                     followed,
		`$P program | cat; echo done`:                                       followed,
		`$P program & wait; echo done`:                                      followed,
		`sh -c '$P program; true'; echo done`:                               followed,
		`timeout 600 $P program; echo done`:                                 followed,
		`trap 'echo done' EXIT; $P program; true`:                           followed,
		`trap 'echo trap' USR1; $P program; echo done`:                      alone + " trap done",
		`trap 'kill -USR1 $!' USR1; $P program & until wait $!; do :; done`: alone,
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			f := runScript(t, script, withProgram(t))
			f.awaitOutput("ready")
			f.signal("USR1")
			f.awaitOutput("program")
			f.signal("USR1", "USR2")
			f.expectEnd("0")
			if got := strings.Join(strings.Fields(f.output(Stdout)), " "); got != want {
				t.Errorf("it printed %q, want %q", got, want)
			}
		})
	}
}

func TestASignalThatNoProgramHandles(t *testing.T) {
	const sleeper = `sh -c 'echo $$ >pid; exec sleep 600'`
	for _, c := range []struct{ script, signal, want string }{
		{sleeper + "; true", "USR1", "138"},
		{sleeper + "; true", "INT", "130"},
		{sleeper + "; true", "KILL", "137"},
		{"trap 'exit 3' USR1; " + sleeper + " & wait", "USR1", "3"},
		{"trap 'exit 3' USR1; trap true EXIT; " + sleeper + " & wait", "USR1", "3"},
	} {
		f := runScript(t, c.script)
		pid := f.processIn("pid").pid
		f.eventually("sleep to run", func() bool {
			name, _ := os.ReadFile(procPath(pid, "comm"))
			return string(name) == "sleep\n" && f.Status().Phase == Running
		})
		f.signal(c.signal)
		f.expectEnd(c.want)
	}
}

func TestALaterAgentDeliversOnlyNewSignals(t *testing.T) {
	f := runScript(t, "$P program", withProgram(t))
	f.awaitOutput("ready")
	f.signal("USR1")
	f.awaitOutput("program")
	f.adopt()
	f.signal("USR1")
	f.signal("USR1", "USR2")
	f.expectEnd("0")
	f.expectOutput(Stdout, "ready\nprogram\nsignal: killed\n")
}

func TestKillNeedsNothingOfTheTaskOrItsSupervisor(t *testing.T) {
	f := runScript(t, "trap '' TERM; setsid sh -c 'echo $$ >away; exec sleep 600' & "+idle)
	away := f.processIn("away")
	f.Stop()
	f.awaitStatus("the stop", func(s Status) bool { return s.Stopped })
	f.signal("STOP")
	f.supervisor().signal(unix.SIGSTOP)

	ctx, cancel := context.WithCancel(t.Context())
	var killing sync.WaitGroup
	defer killing.Wait()
	defer cancel()
	killing.Go(func() { f.Kill(ctx) })
	f.expectEnd("137 stopped")
	f.expectDead(away)
}

func TestTheWarningFollowsTheTimeLimit(t *testing.T) {
	f := runScript(t, "$P program", withProgram(t), withWarning(2*forever, forever))
	f.awaitOutput("ready")
	f.SetTimeLimit(forever + time.Millisecond)
	f.awaitOutput("program")
	// Neither a new agent's word on the same limit nor a stop brings it again.
	f.SetTimeLimit(forever + time.Millisecond)
	again := time.Since(f.Status().StartedAt) + time.Second
	f.SetTimeLimit(forever + again)
	f.awaitOutput("program\nprogram")
	if early := again - time.Since(f.Status().StartedAt); early > 0 {
		t.Errorf("the second limit's warning came %s early", early)
	}
	f.WarnAndStop()
	f.awaitStatus("the stop", func(s Status) bool { return s.Stopped })
	f.signal("USR2")
	if !f.expectEnd("0 stopped").Warned {
		t.Error("the status has no word of the warning")
	}
	f.expectOutput(Stdout, "ready\nprogram\nprogram\nsignal: killed\n")
}

func TestALimitShorterThanTheWarningIsWarnedOfHalfway(t *testing.T) {
	const limit = 4 * time.Second
	status := runScript(t, "trap 'exit 3' USR1; "+idle, withWarning(limit, forever)).expectEnd("3")
	if ran := status.EndedAt.Sub(status.StartedAt); !status.Warned || ran < limit/2 {
		t.Errorf("it ran for %s: %+v", ran, status)
	}
}

func TestATaskWithoutAHandlerGetsNoWarning(t *testing.T) {
	status := runScript(t, "sleep 600", withWarning(time.Second, 900*time.Millisecond)).expectEnd("143 timed-out")
	if status.Warned {
		t.Error("it counts as warned")
	}
	// Nor does SIGTERM wait for it.
	f := runScript(t, "sleep 600", withWarning(0, forever))
	f.WarnAndStop()
	f.expectEnd("143 stopped")
}
