package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"testing"
)

func TestExitCodes(t *testing.T) {
	for script, want := range map[string]string{"true": "0", "exit 42": "42", "kill -USR1 $$": "138", "kill -KILL 0": "137"} {
		t.Run(script, func(t *testing.T) {
			status := runScript(t, script).expectEnd(want)
			if status.StartedAt.IsZero() || status.EndedAt.Before(status.StartedAt) {
				t.Errorf("ran from %v to %v", status.StartedAt, status.EndedAt)
			}
		})
	}
}

func TestCommandLookup(t *testing.T) {
	for _, test := range []struct{ name, command, path, end, says string }{
		{"relative PATH entry", "tool", "missing:bin", "0", "bin/tool"},
		{"empty PATH entry", "here", "/missing:", "0", "./here"},
		{"relative path", "bin/tool", "", "0", "bin/tool"},
		{"past a file that is not executable", "tool", "data:bin", "0", "bin/tool"},
		{"only on the agent's PATH", "true", "bin", "127 error", "true: command not found"},
		{"missing path", "./gone", "bin", "127 error", "./gone: command not found"},
		{"empty name", "", "bin", "127 error", "command not found"},
		{"long name", strings.Repeat("\x01", 5000), "bin", "127 error", "command not found"},
		{"missing interpreter", "orphan", "bin", "127 error", "interpreter was not found"},
		{"not executable", "tool", "data", "126 error", "data/tool: permission denied"},
		{"in the working folder", "here", "bin", "127 error", "the working folder is not on PATH, so write ./here"},
		{"script by its name", "train.py", "bin", "127 error", "or name what runs it, as in python train.py"},
		{"script by its path", "./train.py", "bin", "126 error", "or name what runs it, as in python ./train.py"},
		{"folder", "./bin", "", "126 error", "is a directory"},
		{"not a program", "garbage", "bin", "126 error", "exec format error"},
		{"NUL in the environment", "bin/tool", "\x00", "126 error", "NUL byte"},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t)
			const tool = "#!/bin/sh\nprintf %s \"$0\""
			f.write("bin/tool", tool, 0o700)
			f.write("here", tool, 0o700)
			f.write("data/tool", tool, 0o600)
			f.write("train.py", "print(1)", 0o600)
			f.write("bin/orphan", "#!/missing/python\n", 0o700)
			f.write("bin/garbage", "garbage", 0o700)
			status := f.start(Launch{Argv: []string{test.command}, Env: []string{"PATH=" + test.path}, Dir: f.work}).expectEnd(test.end)
			if test.end == "0" {
				f.expectOutput(Stdout, test.says)
				return
			}
			f.expectOutput(Stderr, "berth: "+status.Error+"\n")
			if !strings.Contains(status.Error, test.says) || !status.StartedAt.IsZero() {
				t.Errorf("got %+v, want no start and the error %q", status, test.says)
			}
		})
	}
}

func TestShellIsFoundOffThePath(t *testing.T) {
	f := runScript(t, `printf %s "$0"`, func(l *Launch) { l.Env = []string{"PATH=/missing"} })
	f.expectEnd("0")
	f.expectOutput(Stdout, "bash")
}

func TestUnusableWorkingDirectory(t *testing.T) {
	for dir, want := range map[string]string{"/missing/folder": "no such file", os.DevNull: "not a directory"} {
		status := runScript(t, "true", func(l *Launch) { l.Dir = dir }).expectEnd("none error")
		if !strings.Contains(status.Error, dir+": "+want) {
			t.Errorf("error %q, want %q", status.Error, want)
		}
	}
}

func TestEnvironmentIsExact(t *testing.T) {
	// Together these are more than a pipe holds.
	env := []string{"RAW=\xff\xfe\n=x", "EMPTY=", "A=" + strings.Repeat("a", 100_000), "B=" + strings.Repeat("b", 100_000), "TWICE=last"}
	f := newFixture(t)
	f.start(Launch{Argv: []string{"env", "-0"}, Env: append([]string{"TWICE=first", markVariable + "=outer"}, env...)})
	f.expectEnd("0")
	f.expectOutput(Stdout, strings.Join(env, "\x00")+"\x00"+markVariable+"="+f.stored().Mark+"\x00")
}

func TestSupervisorHoldsNoSecretAndNoFolder(t *testing.T) {
	const secret = "s3cr3t-value"
	f := runScript(t, "echo ${#TOKEN}; "+until("go"), func(l *Launch) { l.Env = append(l.Env, "TOKEN="+secret) })
	f.awaitOutput("12\n")
	pid := f.supervisor().pid
	for name, want := range map[string]string{"environ": "GOMAXPROCS=1\x00", "cmdline": "berth\x00supervise\x00" + f.dir + "\x00"} {
		if got, err := os.ReadFile(procPath(pid, name)); string(got) != want {
			t.Errorf("%s is %q (%v), want %q", name, got, err, want)
		}
	}
	if cwd, err := os.Readlink(procPath(pid, "cwd")); cwd != "/" {
		t.Errorf("the supervisor is in %q (%v)", cwd, err)
	}
	f.touch("go")
	f.expectEnd("0")
	entries, err := os.ReadDir(f.dir)
	must(t, err)
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			if content, err := os.ReadFile(filepath.Join(f.dir, entry.Name())); err != nil || bytes.Contains(content, []byte(secret)) {
				t.Errorf("%s holds the secret or cannot be read: %v", entry.Name(), err)
			}
		}
	}
}

func TestStartRefuses(t *testing.T) {
	used := runScript(t, "exit 3")
	used.expectEnd("3")
	good := Launch{Argv: []string{"true"}}
	for _, test := range []struct {
		executable, dir string
		launch          Launch
		want            string
	}{
		{self, t.TempDir(), Launch{}, "no command"},
		{self, t.TempDir(), Launch{Argv: []string{"a", "b"}, Shell: true}, "one script"},
		{self, t.TempDir(), Launch{Argv: good.Argv, Grace: -1}, "negative"},
		{"/missing/berth", t.TempDir(), good, "run /missing/berth"},
		{self, "/missing/folder", good, "no such file"},
		{self, used.dir, good, "file exists"},
	} {
		if _, err := startAlone(test.executable, test.dir, test.launch); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
	used.adopt()
	used.expectEnd("3")
}

func TestExecutableThatIsNotBerth(t *testing.T) {
	f := newFixture(t)
	task, err := startAlone("/bin/false", f.dir, shell(f.work, strings.Repeat(" ", 1<<20)))
	must(t, err)
	f.Task = task
	if status := f.expectEnd("none lost error"); !strings.Contains(status.Error, "exit code 1") {
		t.Errorf("error %q", status.Error)
	}
}

func TestSupervisorRunByHand(t *testing.T) {
	output, err := exec.Command(self, Command, t.TempDir()).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 2 || !bytes.Contains(output, []byte("own use")) {
		t.Errorf("got %v: %s", err, output)
	}
}

func TestLaunchCutShortIsRefused(t *testing.T) {
	message, err := encodeLaunch(Launch{Argv: []string{"rm", "-r", "data/old"}, Env: []string{"A=1"}, Dir: "/"})
	must(t, err)
	for length := range len(message) {
		if launch, err := decodeLaunch(bytes.NewReader(message[:length])); err == nil {
			t.Errorf("%d of %d bytes gave %+v", length, len(message), launch)
		}
	}
}

func TestTasksHoldNoThreadsAndLeaveNothing(t *testing.T) {
	const count = 60
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(entries)
	}
	threads := pprof.Lookup("threadcreate").Count
	threadsBefore, descriptorsBefore := threads(), descriptors()
	var all []*fixture
	for i := range count {
		f := runScript(t, fmt.Sprintf("echo %d; exec sleep 600", i))
		f.awaitOutput(fmt.Sprintln(i))
		if i%2 == 0 {
			f.adopt() // The closed Task must still reap its supervisor.
		}
		all = append(all, f)
	}
	if added := threads() - threadsBefore; added >= count/2 {
		t.Errorf("%d tasks took %d threads", count, added)
	}
	for _, f := range all {
		f.Stop()
		f.expectEnd("143 stopped")
		supervisor := f.supervisor()
		f.eventually("the supervisor to be reaped", func() bool { return !supervisor.signal() })
	}
	all[0].eventually("descriptors to close", func() bool { return descriptors() <= descriptorsBefore })
}

func runTrue(pool *Pool) error {
	s, err := pool.Take()
	if err != nil {
		return err
	}
	task, err := s.Start(Launch{Argv: []string{"true"}, Dir: "/"})
	if err != nil {
		return err
	}
	defer task.Close()
	for task.Status().Phase != Ended {
		<-task.Changed()
	}
	if status := task.Status(); status.ExitCode == nil || *status.ExitCode != 0 {
		return fmt.Errorf("ended as %+v", status)
	}
	return pool.Return(s)
}

// BenchmarkStartToEnded runs `true`, syncs included, one at a time and many at once.
func BenchmarkStartToEnded(b *testing.B) {
	b.Run("serial", func(b *testing.B) {
		pool := newPool(b)
		for b.Loop() {
			must(b, runTrue(pool))
		}
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tasks/s")
	})
	b.Run("parallel", func(b *testing.B) {
		pool := newPool(b)
		b.SetParallelism(8)
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				if err := runTrue(pool); err != nil {
					b.Error(err)
				}
			}
		})
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tasks/s")
	})
}

// Plain files stand in for the kernel's here.
func TestAKillForMemoryIsKnownAfterTheCgroupIsGone(t *testing.T) {
	group := t.TempDir()
	must(t, os.WriteFile(filepath.Join(group, "tasks"), nil, 0o600))
	f := runScript(t, "echo oom_kill 1 >"+group+"/memory.oom_control; kill -KILL $$",
		func(l *Launch) { l.Cgroup.Legacy = []string{group} })
	f.expectEnd("137")
	must(t, os.RemoveAll(group))
	if !f.stored().OutOfMemory {
		t.Error("the record does not say that it ran out of memory")
	}
}
