package test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// noting is a program that adds each USR1 and USR2 to the file notes-RANK. Its helper would die of either.
var noting = `for name in USR1 USR2; do trap "echo $name >>notes-$NODE_RANK" $name; done
sleep 600 &
touch ready-$NODE_RANK
` + untilFile("release") + `
kill $!`

func awaitNotes(t *testing.T, home *berthtest.Home, name, want string) {
	t.Helper()
	berthtest.Await(t, want+" in "+name, func() bool { return home.Exists(name) && len(home.Read(name)) > len(want) })
	equal(t, name, strings.Join(strings.Fields(home.Read(name)), " "), want)
}

func TestEachSignalArrivesOnceAcrossARestart(t *testing.T) {
	home := newHome(t, 2)
	up := home.Up("--fleet", "fleet.yaml")
	home.Write("train.sh", noting)
	id := home.Submit("--nodes", "2", "--command", "cd . && bash train.sh && touch done-$NODE_RANK")
	home.AwaitFile("ready-0")
	home.AwaitFile("ready-1")
	home.AwaitState(id, events.Running)
	expect := func(want string) {
		t.Helper()
		awaitNotes(t, home, "notes-0", want)
		awaitNotes(t, home, "notes-1", want)
	}
	home.OK("signal", id, "USR1")
	expect("USR1")
	up.Kill(syscall.SIGKILL)
	home.Up("--fleet", "fleet.yaml")
	home.OK("signal", id, "USR2")
	expect("USR1 USR2")
	home.Write("release", "")
	home.OK("wait", id)
	expect("USR1 USR2")
	equal(t, "the shells went on", home.Exists("done-0") && home.Exists("done-1"), true)
}

func TestForceEndsAStoppedTaskInItsGracePeriod(t *testing.T) {
	home := newStack(t, 1)
	id := home.Submit("--grace", "15m", "--command",
		"trap 'touch warned' TERM; "+saveNumber("$PPID", "supervisor")+"; while :; do "+idle+"; done")
	supervisor := awaitNumber(t, home, "supervisor")
	home.OK("cancel", id)
	home.AwaitFile("warned")
	if err := syscall.Kill(supervisor, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Kill(supervisor, syscall.SIGCONT) }() // a stopped one could not be cleared away
	home.OK("cancel", "--force", id)
	job := home.AwaitState(id, events.Cancelled)
	equal(t, "the task's code", job.Attempts[0].Tasks[0].ExitCode, new(128+int(syscall.SIGKILL)))
	equal(t, "processes left", len(home.TaskProcesses()), 0)
}

func TestARequeuedJobIsWarnedAndRunsAgain(t *testing.T) {
	home := newStack(t, 1)
	home.Write("job.yaml", "{requeue: false, warn: USR1@90s, grace: 10m}")
	id := home.Submit("-f", "job.yaml", "--command",
		"[ -e saved ] && exit; trap 'touch saved; exit' USR1; touch started; "+idle)
	home.AwaitFile("started")
	home.OK("requeue", id)
	job := home.AwaitState(id, events.Succeeded)
	endedAs(t, job, events.Succeeded, events.CodeCompleted, 2)
	equal(t, "the first attempt's end", job.Attempts[0].Reason.Code, events.CodeRequeued)
}

func TestAJobGoesOnFromItsCheckpointAfterEachTimeLimit(t *testing.T) {
	home := newStack(t, 1)
	id := home.Submit("--time", "3s", "--warn", "USR1@2s", "--on-time-limit", "requeue", "--command", `
		case $BERTH_ATTEMPT in
		1) trap 'exit 1' USR1 ;;
		2) trap 'exit 0' TERM ;;
		3) trap 'exit 0' USR1 ;;
		esac; `+idle)
	job := home.AwaitState(id, events.Succeeded)
	endedAs(t, job, events.Succeeded, events.CodeCompleted, 3)
	contains(t, "the first attempt's end", job.Attempts[0].Reason.Message, "after its warning")
	equal(t, "the second attempt's end", job.Attempts[1].Reason.Code, events.CodeTimeLimit)
}

func TestTheWarningFollowsAnUpdateAndComesWhileBerthIsDown(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	home.Write("train.sh", noting)
	id := home.Submit("--time", "3h", "--warn", "USR1@1h", "--", "bash", "train.sh")
	home.AwaitFile("ready-0")
	started := *home.AwaitState(id, events.Running).Attempts[0].StartedAt
	home.OK("update", id, "--time", (time.Hour + time.Since(started) + 5*time.Second).Round(time.Second).String())
	// An order with this signal has the new limit too.
	home.OK("signal", id, "USR2")
	awaitNotes(t, home, "notes-0", "USR2")
	up.Kill(syscall.SIGKILL)
	awaitNotes(t, home, "notes-0", "USR2 USR1")
	home.Up("--fleet", "fleet.yaml")
	home.Write("release", "")
	home.OK("wait", id)
	awaitNotes(t, home, "notes-0", "USR2 USR1")
}

func TestTheDeadlineIsTheTimeLimitOrTheEndOfTheReservation(t *testing.T) {
	home := newStack(t, 1)
	expect := func(earliest time.Time, left time.Duration, flags ...string) {
		t.Helper()
		home.OK(append([]string{"run", "--command", saveNumber("$BERTH_DEADLINE", "deadline")}, flags...)...)
		got := int64(awaitNumber(t, home, "deadline"))
		if got < earliest.Add(left).Unix()-1 || got > time.Now().Add(left).Unix()+1 {
			t.Errorf("with %q the deadline is in %s, want %s", flags, time.Until(time.Unix(got, 0)), left)
		}
	}
	expect(time.Now(), time.Hour, "--time", "1h")
	booked := time.Now()
	home.OK("reserve", "create", "short", "--node", "node-1", "--for", "30m")
	expect(booked, 29*time.Minute, "--reservation", "short", "--grace", "1m")
}
