package test

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestProcessesAreRankedAcrossUnlikePools(t *testing.T) {
	home := newStack(t, 3)
	output := home.Reading(`
processes: per-gpu
command: echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $OMP_NUM_THREADS $JAX_LOCAL_DEVICE_IDS
pools:
  - {name: large, resources: {gpu: 3, cpu: 6}}
  - {name: small, nodes: 2, resources: {gpu: 1, cpu: 4}}
  - {role: evaluator, command: 'echo once ${RANK-}'}`).OK("run", "-f", "-")
	equal(t, "the ranks", sortedLines(output), []string{
		"[0] 0/5 0/3 2 0", "[0] 1/5 1/3 2 1", "[0] 2/5 2/3 2 2", "[1] 3/5 0/1 4", "[2] 4/5 0/1 4", "[evaluator 0] once",
	})
}

func TestProcessesGetTheirArgumentsAsText(t *testing.T) {
	home := newStack(t, 1)
	const odd = `it's "$(exit 1)" * \`
	equal(t, "the output", home.OK("run", "--processes", "2", "--", "printf", `%s\n`, odd), odd+"\n"+odd+"\n")
	contains(t, "no such program", home.Exits(127, "run", "--processes", "2", "--", "absent").Stderr, "absent")
	for _, bad := range []string{"0", "-1", "many", "257"} {
		contains(t, bad, home.Exits(2, "submit", "--processes", bad, "--", "true").Stderr, "--processes")
	}
	contains(t, "an entrypoint", home.Exits(2, "submit", "--processes", "2", "--image", "a").Stderr, "only once")
	contains(t, "a clash", home.Exits(2, "submit", "--processes", "2", "--env", "RANK=1", "--", "true").Stderr, "RANK")
}

func TestOneProcessesFailureStopsTheOthers(t *testing.T) {
	home := newStack(t, 1)
	result := home.Exits(7, "run", "--processes", "3", "--grace", "2s", "--command", `case $RANK in
0) trap 'sleep 0.2; echo saved; exit 1' TERM; sleep 600 & touch ready-0; wait;;
1) trap '' TERM; `+saveNumber("$$", "stubborn")+`; exec sleep 600;;
2) `+untilFile("ready-0")+`; `+untilFile("stubborn")+`; exit 7;;
esac`)
	equal(t, "the output", result.Stdout, "saved\n")
	equal(t, "standard error", result.Stderr[:strings.Index(result.Stderr, "\n")],
		"berth: the process with RANK 2 exited with code 7")
	awaitDeath(t, awaitNumber(t, home, "stubborn"))
}

func TestEachProcessGetsEachSignalOnce(t *testing.T) {
	home := newStack(t, 1)
	// Under another name, bash counts as a program with handlers, and not as a shell.
	home.Write("train", `for name in USR1 USR2 INT; do trap "echo $name >>notes-$RANK" $name; done
trap 'sleep 0.$((RANK * 3)); echo TERM >>notes-$RANK; exit 1' TERM
sleep 600 &
touch ready-$RANK
while :; do wait; done`)
	id := home.Submit("--processes", "2", "--time", "1h", "--warn", "USR2@5m", "--command", "exec -a train bash train")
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
	home.OK("signal", id, "INT")
	expect("USR1 INT")
	home.OK("update", id, "--time", "5m1s")
	expect("USR1 INT USR2")
	home.OK("cancel", id)
	home.AwaitState(id, events.Cancelled)
	expect("USR1 INT USR2 TERM")
}

func TestScratchLeavesRoomForASocketAndOutlastsTheAgent(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	id := home.Submit("--array", "1000", "--command",
		`echo $BERTH_SCRATCH >$BERTH_SCRATCH/path; touch ready; `+untilFile("release")+`; cp $BERTH_SCRATCH/path .; touch done`)
	home.AwaitFile("ready")
	up.Kill(syscall.SIGTERM)
	home.Write("release", "")
	home.AwaitFile("done")
	home.Up("--fleet", "fleet.yaml")
	home.OK("wait", id)
	scratch := strings.TrimSpace(home.Read("path"))
	if len(scratch) > 39 || scratch == "" {
		t.Errorf("BERTH_SCRATCH is %q", scratch)
	}
	berthtest.Await(t, "its removal", func() bool { return !home.Exists(scratch) })
}

func TestAShareKnowsItsSize(t *testing.T) {
	home := newStack(t, 1)
	const say = "echo -n ${BERTH_VRAM_MIB-none}"
	size, _ := strconv.Atoi(home.OK("run", "--gpu", "H100:0.25", "--command", say))
	if size < 19_000 || size > 20<<10 {
		t.Errorf("a quarter of 80 GB is given as %d MiB", size)
	}
	equal(t, "a whole card", home.With("BERTH_VRAM_MIB=1").OK("run", "--gpu", "1", "--command", say), "none")
}
