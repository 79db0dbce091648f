package test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func sameBytes(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		t.Errorf("%s: got %d bytes and want %d, with the first difference at %d", what, len(got), len(want), at)
	}
}

func TestOneTasksOutputIsExact(t *testing.T) {
	home := newStack(t, 1)
	noise := make([]byte, 6<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	content := string(noise) + "no final newline"
	home.Write("noise", content)
	ran := home.Exits(0, "run", "--name", "loud", "--command", `printf 'before\r' >&2; cat noise; printf 'after' >&2`)
	for what, result := range map[string]berthtest.Result{"run": ran, "logs": home.Exits(0, "logs", "loud"), "logs -f": home.Exits(0, "logs", "-f", "loud")} {
		sameBytes(t, what, result.Stdout, content)
		equal(t, what+" on standard error", result.Stderr, "before\rafter")
	}
}

func TestAGangsLinesComeWholeAndAfterTheirRank(t *testing.T) {
	const ranks, lines = 3, 40000
	home := newStack(t, ranks)
	ran := home.Exits(0, "run", "--name", "gang", "--nodes", fmt.Sprint(ranks), "--command",
		fmt.Sprintf(`seq -f "line %%.0f of rank $NODE_RANK" %d; printf unended; echo warning >&2`, lines))
	equal(t, "standard error", sortedLines(ran.Stderr), []string{"[0] warning", "[1] warning", "[2] warning"})
	for rank := range ranks {
		var want strings.Builder
		for line := range lines {
			fmt.Fprintf(&want, "line %d of rank %d\n", line+1, rank)
		}
		want.WriteString("unended")
		sameBytes(t, "--rank", home.OK("logs", "gang", "--rank", fmt.Sprint(rank)), want.String())
		for what, all := range map[string]string{"run": ran.Stdout, "logs": home.OK("logs", "gang")} {
			var got strings.Builder
			for line := range strings.Lines(all) {
				if text, found := strings.CutPrefix(line, fmt.Sprintf("[%d] ", rank)); found {
					got.WriteString(text)
				}
			}
			sameBytes(t, what, got.String(), want.String()+"\n")
		}
	}
	contains(t, "a rank too many", home.Exits(1, "logs", "gang", "--rank", "3").Stderr, "no rank 3")
}

func TestLogsPickAnAttempt(t *testing.T) {
	home := newStack(t, 1)
	home.Exits(1, "run", "--name", "twice", "--retries", "1", "--command", "echo attempt $BERTH_ATTEMPT; exit 1")
	equal(t, "the newest", home.OK("logs", "twice"), "attempt 2\n")
	equal(t, "the first", home.OK("logs", "twice", "--attempt", "1"), "attempt 1\n")
	equal(t, "the first, followed", home.OK("logs", "twice", "--attempt", "1", "--follow"), "attempt 1\n")
	contains(t, "one too many", home.Exits(1, "logs", "twice", "--attempt", "3").Stderr, "no attempt 3")
	home.Exits(2, "logs", "twice", "--attempt", "0")
	home.Exits(2, "logs", "twice", "--attempt", "every")
	for _, flag := range []string{"--follow=false", "--follow", "--tail=1"} {
		all := home.Exits(0, "logs", "twice", "--attempt", "all", flag)
		equal(t, "all with "+flag, all.Stdout, "attempt 1\nattempt 2\n")
		contains(t, "the headings", all.Stderr, "attempt 1", "attempt 2")
	}
}

func TestLogsGiveTheLastLines(t *testing.T) {
	home := newStack(t, 2)
	home.OK("run", "--name", "long", "--command", "seq -f %0100.0f 50000; printf unended")
	lines := strings.SplitAfter(home.OK("logs", "long"), "\n")
	for _, count := range []int{0, 1, 2, 10000} {
		got := home.Exits(0, "logs", "long", "--tail", fmt.Sprint(count))
		sameBytes(t, fmt.Sprint("--tail ", count), got.Stdout, strings.Join(lines[len(lines)-count:], ""))
		equal(t, "standard error", got.Stderr, "")
	}
	contains(t, "too many", home.Exits(2, "logs", "long", "--tail", "10001").Stderr, "0 to 10000")

	home.OK("run", "--name", "gang", "--nodes", "2", "--command", "seq 3")
	equal(t, "more than there is", home.OK("logs", "gang", "--rank", "1", "--tail", "9"), "1\n2\n3\n")
	last := home.Exits(0, "logs", "gang", "--tail", "1")
	equal(t, "of a gang", strings.TrimLeft(last.Stdout, "[01]")+last.Stderr, " 3\n")

	id := home.Submit("--command", "seq 3; "+untilFile("release")+"; seq 4 6")
	berthtest.Await(t, "three lines", func() bool { return home.OK("logs", id) == "1\n2\n3\n" })
	following := home.Start("logs", id, "--follow", "--tail", "1")
	berthtest.Await(t, "the last line", func() bool { return following.Stdout() == "3\n" })
	home.Write("release", "")
	equal(t, "followed", following.Wait().Stdout, "3\n4\n5\n6\n")
}

func TestFollowingGoesFromTheQueueToTheEnd(t *testing.T) {
	home := newStack(t, 1)
	blocker := home.Submit("--gpu", "8", "--", "sleep", "600")
	home.AwaitState(blocker, events.Running)
	id := home.Submit("--gpu", "8", "--retries", "1", "--command", `printf "prompt $BERTH_ATTEMPT> "; `+untilFile("release")+"; echo done; exit 1")
	follower, tailer := home.Start("logs", "--follow", id), home.Start("events", "--follow", "--job", id)
	follower.AwaitOutput("is queued")
	home.OK("cancel", blocker)

	// Output comes while the task runs, even without a newline.
	follower.AwaitOutput("prompt 1> ")
	equal(t, "logs so far", home.OK("logs", id), "prompt 1> ")
	home.Write("release", "")
	result := follower.Wait()
	equal(t, "the result", []any{result.Code, result.Stdout}, []any{0, "prompt 1> done\nprompt 2> done\n"})
	equal(t, "the followed facts", tailer.Wait().Stdout, home.OK("events", "--job", id))
}

func TestEventsResumeAfterASequence(t *testing.T) {
	home := newStack(t, 1)
	home.OK("run", "--", "true")
	all := home.Facts("--all")
	for i, fact := range all {
		equal(t, "the sequence", fact.Sequence, uint64(i+1))
	}
	equal(t, "the rest", typesOf(home.Facts("--after", fmt.Sprint(len(all)-2))), []string{events.TypeAttemptEnded, events.TypeJobFinished})
	tailer := home.Start("events", "--follow", "--after", fmt.Sprint(len(all)))
	id := home.Submit("--", "true")
	tailer.AwaitOutput(events.TypeJobFinished)
	equal(t, "what came next", tailer.Stdout(), home.OK("events", "--job", id))
	home.Exits(2, "events", "--after", "99999")
}
