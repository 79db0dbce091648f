package supervisor

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func newPool(t testing.TB) *Pool {
	pool := NewPool(self, t.TempDir())
	t.Cleanup(pool.Close)
	return pool
}

// runIn starts a script under a supervisor of the pool.
func runIn(t *testing.T, pool *Pool, script string, env ...string) (*fixture, *Supervisor) {
	t.Helper()
	s, err := pool.Take()
	must(t, err)
	f := newFixture(t)
	launch := shell(f.work, script)
	launch.Env, launch.Label = append(launch.Env, env...), script
	f.dir = s.Dir
	f.Task, err = s.Start(launch)
	must(t, err)
	return f, s
}

func TestTheNextTaskOfASupervisorHasNothingOfTheLast(t *testing.T) {
	pool := newPool(t)
	first, s := runIn(t, pool, "echo $TOKEN; echo $$ > main; "+idle, "TOKEN=s3cr3t")
	kept, err := os.OpenFile(procPath(first.processIn("main").pid, "fd/1"), os.O_WRONLY, 0)
	must(t, err)
	defer release(kept)
	first.Stop()
	first.expectEnd("143 stopped")
	last := first.stored()
	if _, err := s.Start(Launch{Argv: []string{"true"}}); err == nil {
		t.Fatal("a task took the place of one that had not been erased")
	}
	must(t, pool.Return(s))
	var label string
	if occupied, err := ReadLabel(s.Dir, &label); occupied || err != nil {
		t.Fatalf("the folder still has %q (%v)", label, err)
	}

	script := `echo "[$TOKEN]"; ls /proc/self/fd; ` + until("go") + "; exit 3"
	next, again := runIn(t, pool, script)
	// A request for the last task comes late, and someone writes to its pipe.
	late := &Task{control: next.control, record: last}
	late.Stop()
	if _, err := kept.WriteString("stray"); err == nil {
		t.Error("the last task's pipe is still read")
	}
	next.awaitOutput("3\n")
	next.touch("go")
	next.expectEnd("3")
	next.expectOutput(Stdout, "[]\n0\n1\n2\n3\n") // ls has the fourth open itself
	if now := next.stored(); again != s || now.Session != last.Session || now.Mark == last.Mark {
		t.Errorf("the tasks ran as %+v and %+v", last, now)
	}
	if _, err := ReadLabel(s.Dir, &label); err != nil || label != script {
		t.Errorf("the label is %q (%v)", label, err)
	}
}

func TestASupervisorKeepsNoDescriptorOfItsTasks(t *testing.T) {
	pool := newPool(t)
	counts := map[int]bool{}
	for range 5 {
		f, s := runIn(t, pool, "echo hello")
		f.expectEnd("0")
		open, err := os.ReadDir(procPath(f.supervisor().pid, "fd"))
		must(t, err)
		counts[len(open)] = true
		must(t, pool.Return(s))
	}
	if len(counts) != 1 {
		t.Errorf("it had these numbers of descriptors: %v", counts)
	}
}

func TestIdleSupervisorsAreRetiredButForOne(t *testing.T) {
	t.Parallel()
	pool := newPool(t)
	f, first := runIn(t, pool, "true")
	other, second := runIn(t, pool, "true")
	f.expectEnd("0")
	other.expectEnd("0")
	must(t, pool.Return(first))
	must(t, pool.Return(second))
	f.eventually("one supervisor and its folder to go", func() bool {
		left, err := os.ReadDir(pool.dir)
		return err == nil && len(left) == 1 && first.alive() != second.alive()
	})
	pool.retireIfSurplus(first)
	pool.retireIfSurplus(second)
	if _, next := runIn(t, pool, "true"); next != first && next != second {
		t.Error("the next task got a new supervisor")
	}
}

func TestASupervisorThatDiedWhileIdleGetsNoTask(t *testing.T) {
	pool := newPool(t)
	f, s := runIn(t, pool, "true")
	f.expectEnd("0")
	process := f.supervisor()
	must(t, pool.Return(s))
	process.signal(unix.SIGTERM)
	<-s.exited
	next, _ := runIn(t, pool, "exit 4")
	next.expectEnd("4")
}

func TestAReusedSupervisorsTaskIsAdopted(t *testing.T) {
	pool := newPool(t)
	first, s := runIn(t, pool, "echo first; exit 1")
	first.expectEnd("1")
	must(t, pool.Return(s))
	f, _ := runIn(t, pool, until("go")+"; echo second; exit 2")
	pool.Close()
	f.adopt()
	if f.Status().Phase == Ended {
		t.Fatalf("the task has the result %+v of the one before", f.Status())
	}
	f.touch("go")
	f.expectEnd("2")
	f.expectOutput(Stdout, "second\n")
	f.eventually("the supervisor to exit", func() bool { return !s.alive() })
}
