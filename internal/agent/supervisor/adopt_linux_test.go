package supervisor

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"golang.org/x/sys/unix"
)

// orphan starts a script from another process, and kills that one's whole group.
func orphan(t *testing.T, script string) *fixture {
	t.Helper()
	f := newFixture(t)
	agent := exec.Command(self, "agent", f.dir, f.work, script)
	agent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	agent.Stderr = os.Stderr
	stdout, err := agent.StdoutPipe()
	must(t, err)
	must(t, agent.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must(t, errors.Join(err, unix.Kill(-agent.Process.Pid, unix.SIGKILL)))
	// This ends only if the supervisor lets go of the agent's descriptors.
	_, err = io.Copy(io.Discard, stdout)
	must(t, err)
	if err := agent.Wait(); err == nil {
		t.Fatal("the agent was not killed")
	}
	return f
}

func (f *fixture) killSupervisor() {
	f.t.Helper()
	supervisor := f.supervisor()
	supervisor.signal(unix.SIGKILL)
	f.eventually("the supervisor to die", func() bool { return !isAlive(supervisor) })
}

func TestAdoptRunningTask(t *testing.T) {
	f := orphan(t, "echo before; "+until("go")+"; echo after; exit 9")
	f.adopt()
	f.awaitOutput("before")
	if phase := f.Status().Phase; phase != Running {
		t.Fatalf("the phase is %s", phase)
	}
	f.touch("go")
	f.expectEnd("9")
	f.expectOutput(Stdout, "before\nafter\n")
}

func TestAdoptAndStop(t *testing.T) {
	f := orphan(t, "exec sleep 600")
	f.adopt()
	f.Stop()
	f.expectEnd("143 stopped")
}

func TestAdoptEndedTask(t *testing.T) {
	f := orphan(t, until("go")+"; echo done; exit 9")
	supervisor := f.supervisor()
	f.touch("go")
	f.eventually("the supervisor to exit", func() bool { return !isAlive(supervisor) })
	f.adopt()
	if phase := f.Status().Phase; phase != Ended {
		t.Errorf("Adopt returned the phase %s", phase)
	}
	f.expectEnd("9")
	f.expectOutput(Stdout, "done\n")
}

func TestTaskInheritsNothingFromTheAgent(t *testing.T) {
	f := orphan(t, "echo $$ > main; exec sleep 600")
	main := f.processIn("main")
	f.eventually("sleep to run, with three descriptors", func() bool {
		name, _ := os.ReadFile(procPath(main.pid, "comm"))
		descriptors, _ := os.ReadDir(procPath(main.pid, "fd"))
		return string(name) == "sleep\n" && len(descriptors) == 3
	})
	status, err := os.ReadFile(procPath(main.pid, "status"))
	must(t, err)
	for _, want := range []string{"SigBlk:\t0000000000000000\n", "SigIgn:\t0000000000000000\n"} {
		if !strings.Contains(string(status), want) {
			t.Errorf("no %q in\n%s", want, status)
		}
	}
	if stdin, err := os.Readlink(procPath(main.pid, "fd/0")); stdin != os.DevNull {
		t.Errorf("stdin is %q (%v)", stdin, err)
	}
	if main.group != main.pid || main.session != f.supervisor().pid {
		t.Errorf("%+v does not lead a group in its supervisor's session", main)
	}
}

// scattered leaves processes that can be found only by mark, by session and by descent.
const scattered = `echo $$ > main
	(setsid sh -c 'echo $$ > marked; exec sleep 600' &)
	(env -i sh -c 'echo $$ > insession; exec sleep 600' &)
	setsid env -i sh -c 'echo $$ > child; exec sleep 600' &
	echo ready; exec env -i sleep 600`

func (f *fixture) scattered() []process {
	return []process{f.processIn("main"), f.processIn("marked"), f.processIn("insession"), f.processIn("child")}
}

func TestSupervisorKilledWhileWatched(t *testing.T) {
	bystander := runScript(t, until("go"))
	f := runScript(t, scattered)
	processes := f.scattered()
	f.awaitOutput("ready")
	f.killSupervisor()
	first := f.expectEnd("none lost error")
	f.expectDead(processes...)
	f.expectOutput(Stdout, "ready\n")
	if !strings.Contains(first.Error, "SIGKILL") {
		t.Errorf("error %q", first.Error)
	}
	f.adopt()
	if again := f.expectEnd("none lost error"); !again.EndedAt.Equal(first.EndedAt) || again.Error != first.Error {
		t.Errorf("the verdict changed from %+v to %+v", first, again)
	}
	bystander.touch("go")
	bystander.expectEnd("0")
}

func TestSupervisorKilledWhileTheAgentIsAway(t *testing.T) {
	f := orphan(t, scattered)
	processes := f.scattered()
	f.killSupervisor()
	f.adopt()
	f.expectEnd("none lost error")
	f.expectDead(processes...)
}

func TestSupervisorKilledAfterTheExitCodeWasRecorded(t *testing.T) {
	f := runScript(t, `trap '' TERM; setsid sleep 600 & echo $! > daemon; `+until("go")+"; exit 4")
	daemon := f.processIn("daemon")
	f.touch("go")
	f.awaitStatus("the exit code", func(s Status) bool { return s.ExitCode != nil })
	f.killSupervisor()
	f.expectEnd("4")
	f.expectDead(daemon)
}

func TestAdoptSparesStrangersWithReusedPids(t *testing.T) {
	boot, err := bootID()
	must(t, err)
	// The daemon's session has lost its leader, as a dead supervisor's has.
	strangers := runScript(t, `echo $$ > main; setsid sh -c 'sleep 600 & echo $! > daemon' & `+idle)
	main, daemon := strangers.processIn("main"), strangers.processIn("daemon")
	for name, test := range map[string]struct {
		stored record
		says   string
	}{
		"after a reboot":        {record{BootID: "earlier", Session: main.session, SinceTicks: strangers.supervisor().startTicks, Group: main.group}, "restarted"},
		"with a new leader":     {record{BootID: boot, Session: main.session, SinceTicks: 1, Group: main.group}, "died"},
		"with no leader at all": {record{BootID: boot, Session: daemon.session, SinceTicks: 1, Group: daemon.pid}, "died"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			file, err := os.Create(filepath.Join(f.dir, statusName))
			must(t, err)
			test.stored.Mark = "other"
			must(t, errors.Join(writeLine(file, firstRecordAt, test.stored.Mark, test.stored), file.Close()))
			f.adopt()
			if status := f.expectEnd("none lost error"); !strings.Contains(status.Error, test.says) {
				t.Errorf("error %q, want %q", status.Error, test.says)
			}
			if !isAlive(main.identity) || !isAlive(daemon.identity) {
				t.Error("a stranger was killed")
			}
		})
	}
}

func TestOnlyThisBootCanShowThatATaskWasNeverLaunched(t *testing.T) {
	boot, err := bootID()
	must(t, err)
	for stored, want := range map[string]bool{boot: true, "earlier": false} {
		f := newFixture(t)
		file, err := os.Create(filepath.Join(f.dir, statusName))
		must(t, err)
		must(t, errors.Join(writeLine(file, firstRecordAt, "m", record{Mark: "m", BootID: stored, Unlaunched: true}), file.Close()))
		f.adopt()
		if f.NeverLaunched(t.Context()) != want {
			t.Errorf("a record of the boot %q did not give %v", stored, want)
		}
		f.expectEnd("none lost error")
	}
}

func TestAdoptEmptyFolder(t *testing.T) {
	f := newFixture(t)
	f.adopt()
	f.Stop()
	f.expectEnd("none lost error")
	f.expectOutput(Stdout, "")
}

func TestAdoptRefuses(t *testing.T) {
	dir := t.TempDir()
	if _, err := Adopt(filepath.Join(dir, "missing")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing folder gave %v", err)
	}
	must(t, os.WriteFile(filepath.Join(dir, statusName), append(make([]byte, firstRecordAt), "berth-status 2 whatever comes next\n"...), 0o600))
	if _, err := Adopt(dir); err == nil || !strings.Contains(err.Error(), "newer berth (format 2") {
		t.Errorf("a newer format gave %v", err)
	}
}

// parseStat reads a line as /proc/PID/stat.
func parseStat(t *testing.T, pid int, stat string) (process, error) {
	root := t.TempDir()
	folder := filepath.Join(root, strconv.Itoa(pid))
	err := errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(filepath.Join(folder, "stat"), []byte(stat), 0o600))
	fs, fsErr := procfs.NewFS(root)
	proc, procErr := fs.Proc(pid)
	if err := errors.Join(err, fsErr, procErr); err != nil {
		t.Fatal(err)
	}
	return describeProcess(proc)
}

// A task chooses its own name, and must not be able to hide behind it.
func TestAZombieWithThreadsIsAliveWhateverItsName(t *testing.T) {
	stat := func(threads string) string {
		return "7 (a) R (b) Z 1 2 3 0 -1 0 0 0 0 0 0 0 0 0 20 0 " + threads + " 0 99" + strings.Repeat(" 0", 30) + "\n"
	}
	want := process{identity: identity{pid: 7, startTicks: 99}, parent: 1, group: 2, session: 3}
	for threads, dead := range map[string]bool{"1": true, "4": false} {
		want.dead = dead
		if got, err := parseStat(t, 7, stat(threads)); err != nil || got != want {
			t.Errorf("a zombie with %s threads gave %+v, %v", threads, got, err)
		}
	}
	if got, err := parseStat(t, 7, "7 (a) R 1"); err == nil {
		t.Errorf("a short line gave %+v", got)
	}
}
