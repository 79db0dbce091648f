package backendtest

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

// controlCases are those of deadlines, forced stops and signals, as far as the backend says that it has them.
func (s *suite) controlCases() []testCase {
	all := []testCase{{"a task is told its deadline", deadline}}
	if !s.KeepsGrace {
		all = append(all, testCase{"a forced stop cuts the grace period short", forcedStop})
	}
	if s.Offer != nil || !slices.Contains(s.usableNodes()[0].Supports, events.FeatureSignals) {
		return append(all, testCase{"a job with a warning is refused", warningRefused})
	}
	return append(all, []testCase{
		{"each signal reaches each task once, whoever is the launcher", signalsOnce},
		{"a signal that nothing handles has its usual effect", unhandledSignal},
		{"a task that has had SIGSTOP still gets SIGTERM", stopWhileStopped},
		{"the warning comes before the time limit", warningOfLimit},
		{"a planned stop warns, terminates and kills within the grace period", plannedStop},
	}...)
}

// noting is a script that adds each of these signals to the file notes-RANK, behind a shell that waits for it.
// Its helper, and the shell, would die of them.
func noting(signals ...string) string {
	script := "sleep 600 & helper=$!; "
	for _, name := range signals {
		script += `trap "echo ` + name + ` >>$SHARED/notes-$NODE_RANK" ` + name + "; "
	}
	script += `echo yes >"$SHARED/ready-$NODE_RANK"; ` + untilReleased + "; kill $helper"
	return "sh -c '" + script + "' && echo done"
}

func (l *launcher) awaitNotes(rank int, want string) {
	l.t.Helper()
	name := "notes-" + strconv.Itoa(rank)
	natstest.Eventually(l.t, "the signals "+want, func() bool { return len(l.read(name)) > len(want) })
	got := strings.Join(strings.Fields(l.read(name)), " ")
	if got != want {
		l.t.Fatalf("task %d has had %q, want %q", rank, got, want)
	}
}

func (l *launcher) signal(a *backend.Attempt, name string) {
	a.Signals = append(a.Signals, name)
	l.sync(a)
}

func warned(before time.Duration) func(*events.JobSpec) {
	return func(job *events.JobSpec) { job.Warn = events.Warn{Signal: "USR1", Before: events.Duration(before)} }
}

func limited(job *events.JobSpec) { job.Time = events.Duration(time.Hour) }

func deadline(l *launcher) {
	const script = `echo "${BERTH_DEADLINE-none}"`
	earliest := time.Now().Add(time.Hour).Unix()
	a := l.start(l.place(1, script, limited))
	unlimited := l.start(l.place(1, script))
	l.expectExit(a, 0, 0)
	stdout, _ := l.printed(a, 0)
	got, err := strconv.ParseInt(strings.TrimSpace(stdout), 10, 64)
	if err != nil || got < earliest || got > time.Now().Add(time.Hour).Unix() {
		l.t.Errorf("the deadline is %q, want %d or a little later", stdout, earliest)
	}
	l.expectExit(unlimited, 0, 0)
	l.expectOutput(unlimited, 0, "none\n", "")
}

func forcedStop(l *launcher) {
	const stubborn = `trap 'echo yes >"$SHARED/warned"' TERM; ` + untilReleased
	a := l.start(l.place(1, stubborn))
	l.awaitFile("waiting")
	l.tell(a, attempts.Stop)
	l.awaitFile("warned")
	a.StopMode = attempts.Kill
	l.sync(a)
	l.expectFailure(a, events.CodeCancelled)
}

func warningRefused(l *launcher) {
	a := l.place(1, "true", warned(time.Minute))
	l.attempts = nil
	objections := jobspec.KindRules{}.Objections(a.Machines[0].BackendKind, a.Spec)
	if len(objections) != 1 || objections[0].Field != "warn" {
		l.t.Errorf("the objections are %v", objections)
	}
}

func signalsOnce(l *launcher) {
	a := l.start(l.place(2, noting("USR1", "USR2")))
	l.awaitFile("ready-0")
	l.awaitFile("ready-1")
	l.signal(a, "USR1")
	l.awaitNotes(0, "USR1")
	l.awaitNotes(1, "USR1")
	l.endTerm()
	a.Signals = append(a.Signals, "USR2")
	l.takeOver(a)
	l.awaitNotes(0, "USR1 USR2")
	l.awaitNotes(1, "USR1 USR2")
	l.release()
	for i := range a.Tasks {
		l.expectExit(a, i, 0)
		l.expectOutput(a, i, "done\n", "")
		l.awaitNotes(i, "USR1 USR2")
	}
}

func unhandledSignal(l *launcher) {
	a := l.start(l.place(1, untilReleased))
	l.awaitFile("waiting")
	l.signal(a, "TERM")
	l.expectExit(a, 0, 143)
}

func stopWhileStopped(l *launcher) {
	a := l.start(l.place(1, `trap 'echo TERM >>"$SHARED/notes-0"; exit' TERM
		(until grep -q stopped /proc/$$/status; do sleep 0.05; done; echo yes >"$SHARED/stopped") &
		kill -STOP $$; `+untilReleased))
	l.awaitFile("stopped")
	l.tell(a, attempts.Stop)
	l.expectFailure(a, events.CodeCancelled)
	l.awaitNotes(0, "TERM")
}

// The warning is due before the handler is there.
func warningOfLimit(l *launcher) {
	a := l.start(l.place(1, "sleep 0.5; "+noting("USR1"), limited, warned(time.Hour-time.Millisecond)))
	l.awaitNotes(0, "USR1")
	l.release()
	l.expectExit(a, 0, 0)
	l.awaitNotes(0, "USR1")
	seen := l.await(a, 0, attempts.Gone)
	if !seen.Warned {
		l.t.Errorf("the task ended as %+v, with no word of its warning", seen)
	}
}

func plannedStop(l *launcher) {
	const grace = 6 * time.Second
	a := l.start(l.place(1, noting("USR1", "TERM"), warned(time.Hour), func(job *events.JobSpec) {
		job.Grace = new(events.Duration(grace))
	}))
	l.awaitFile("ready-0")
	told := time.Now()
	a.StopMode = attempts.WarnFirst
	l.tell(a, attempts.Stop)
	l.awaitNotes(0, "USR1 TERM")
	terminated := time.Since(told)
	l.expectFailure(a, events.CodeCancelled)
	// A grace period that began with SIGTERM would end half as late again.
	gone := time.Since(told)
	if terminated < grace/2 || gone < grace || gone >= grace*3/2 {
		l.t.Errorf("it had SIGTERM after %s, and was gone after %s", terminated, gone)
	}
}
