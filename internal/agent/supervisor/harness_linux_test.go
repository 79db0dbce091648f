package supervisor

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	self = "/proc/self/exe"
	// patience bounds a wait that only a broken build would see the end of.
	patience = 30 * time.Second
	forever  = time.Hour
	// idle keeps a script alive and lets its traps run at once.
	idle = "sleep 600 & while :; do wait; sleep 0.01; done"
)

// TestMain lets the test binary play a supervisor, an agent and a user's program too.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 1 && os.Args[1] == Command:
		syscall.Exit(Main()) // os.Exit lingers for a second under the race detector.
	case len(os.Args) == 2 && os.Args[1] == "program":
		playProgram()
	case len(os.Args) == 5 && os.Args[1] == "agent":
		playAgent(os.Args[2], os.Args[3], os.Args[4])
	}
	os.Exit(m.Run())
}

// playAgent starts a script from surroundings as bad as nohup's, and waits to be killed.
func playAgent(dir, work, script string) {
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGPIPE, unix.SIGTSTP, unix.SIGTTOU)
	runtime.LockOSThread()
	var blocked unix.Sigset_t
	blocked.Val[0] = 1<<(unix.SIGUSR1-1) | 1<<(unix.SIGTERM-1)
	err := unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, nil)
	if err == nil {
		err = unix.Dup3(unix.Stdout, 77, 0)
	}
	if err == nil {
		_, err = startAlone(self, dir, shell(work, script))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println("started")
	time.Sleep(patience)
	os.Exit(1)
}

// startAlone gives a task a supervisor that exits after it.
func startAlone(executable, dir string, launch Launch) (*Task, error) {
	s, err := Spawn(executable, dir)
	if err != nil {
		return nil, err
	}
	defer s.Retire()
	return s.Start(launch)
}

func shell(work, script string) Launch {
	return Launch{Argv: []string{script}, Shell: true, Env: []string{"PATH=/usr/bin:/bin"}, Dir: work, Grace: forever}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a task's folder, a working directory, and the Task that watches them.
type fixture struct {
	*Task
	t         *testing.T
	dir, work string
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, dir: t.TempDir(), work: t.TempDir()}
	t.Cleanup(func() {
		if f.Task != nil {
			f.Close()
		}
		// A test that fails must leave no process behind.
		if known, err := loadStatus(f.dir); err == nil && known.Mark != "" && !known.Final {
			identity{known.Session, known.SinceTicks}.signal(unix.SIGKILL)
			f.eventually("the clean-up", newSurvivors(known.record, false).kill)
		}
		// Data races in the supervisor show up here too.
		if log, _ := os.ReadFile(filepath.Join(f.dir, logName)); len(log) > 0 {
			t.Errorf("the supervisor logged:\n%s", log)
		}
	})
	return f
}

func runScript(t *testing.T, script string, changes ...func(*Launch)) *fixture {
	t.Helper()
	f := newFixture(t)
	launch := shell(f.work, script)
	for _, change := range changes {
		change(&launch)
	}
	return f.start(launch)
}

func withGrace(grace time.Duration) func(*Launch) { return func(l *Launch) { l.Grace = grace } }

func (f *fixture) start(launch Launch) *fixture {
	f.t.Helper()
	task, err := startAlone(self, f.dir, launch)
	must(f.t, err)
	f.Task = task
	return f
}

func (f *fixture) adopt() {
	f.t.Helper()
	if f.Task != nil {
		f.Close()
	}
	task, err := Adopt(f.dir)
	must(f.t, err)
	f.Task = task
}

// awaitChange relies on Changed alone, so a missed wake-up fails the test.
func awaitChange(t testing.TB, task *Task, what string, holds func() bool) {
	t.Helper()
	timeout := time.After(patience)
	for !holds() {
		select {
		case <-task.Changed():
		case <-timeout:
			t.Fatalf("gave up waiting for %s; the status is %+v", what, task.Status())
		}
	}
}

// eventually polls for what a Task does not announce.
func (f *fixture) eventually(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (f *fixture) awaitStatus(what string, holds func(Status) bool) Status {
	f.t.Helper()
	awaitChange(f.t, f.Task, what, func() bool { return holds(f.Status()) })
	return f.Status()
}

func (f *fixture) awaitOutput(text string) {
	f.t.Helper()
	awaitChange(f.t, f.Task, strconv.Quote(text), func() bool {
		return f.Status().Phase != Starting && strings.Contains(f.output(Stdout), text)
	})
}

// expectEnd compares the final status with a summary such as "143 stopped".
func (f *fixture) expectEnd(want string) Status {
	f.t.Helper()
	status := f.awaitStatus("the end", func(s Status) bool { return s.Phase == Ended })
	got := "none"
	if status.ExitCode != nil {
		got = strconv.Itoa(*status.ExitCode)
	}
	for _, flag := range []struct {
		set  bool
		name string
	}{{status.Stopped, "stopped"}, {status.TimedOut, "timed-out"}, {status.Lost, "lost"}, {status.Error != "", "error"}} {
		if flag.set {
			got += " " + flag.name
		}
	}
	if got != want || status.EndedAt.IsZero() {
		f.t.Fatalf("ended as %q, want %q: %+v\nstderr: %.2000s", got, want, status, f.output(Stderr))
	}
	return status
}

func (f *fixture) chunks() (all []Chunk) {
	f.t.Helper()
	for at := (Position{}); ; {
		batch, err := f.ReadOutput(at, 100_000)
		must(f.t, err)
		if batch.To == at {
			return all
		}
		all, at = append(all, batch.Chunks...), batch.To
	}
}

func (f *fixture) output(stream Stream) string {
	f.t.Helper()
	var text strings.Builder
	for _, chunk := range f.chunks() {
		if chunk.Stream == stream {
			text.Write(chunk.Data)
		}
	}
	return text.String()
}

func (f *fixture) expectOutput(stream Stream, want string) {
	f.t.Helper()
	if got := f.output(stream); got != want {
		f.t.Fatalf("stream %d has %d bytes %.300q, want %d bytes %.300q", stream, len(got), got, len(want), want)
	}
}

// until is a script fragment that waits for a file in the working directory.
func until(name string) string { return "until [ -e " + name + " ]; do sleep 0.005; done" }

func (f *fixture) write(name, content string, mode os.FileMode) {
	f.t.Helper()
	path := filepath.Join(f.work, name)
	must(f.t, os.MkdirAll(filepath.Dir(path), 0o700))
	// A concurrent fork would hold the file open, and so keep it from being executed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(f.t, os.WriteFile(path, []byte(content), mode))
}

func (f *fixture) touch(name string) { f.write(name, "", 0o600) }

// processIn returns the process whose pid a script writes to a file.
func (f *fixture) processIn(name string) process {
	f.t.Helper()
	var pid int
	f.eventually("a pid in "+name, func() bool {
		text, _ := os.ReadFile(filepath.Join(f.work, name))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid > 0
	})
	found, err := readProcess(pid)
	must(f.t, err)
	return found
}

// stored waits until the supervisor has recorded the start.
func (f *fixture) stored() (known record) {
	f.t.Helper()
	f.eventually("the start", func() bool {
		status, _ := loadStatus(f.dir)
		known = status.record
		return known.Group != 0
	})
	return known
}

func (f *fixture) supervisor() identity {
	known := f.stored()
	return identity{known.Session, known.SinceTicks}
}

func isAlive(id identity) bool {
	now, err := readProcess(id.pid)
	return err == nil && now.identity == id && !now.dead
}

func (f *fixture) expectDead(processes ...process) {
	f.t.Helper()
	for _, p := range processes {
		if isAlive(p.identity) {
			f.t.Errorf("process %+v outlived the task", p)
		}
	}
}
