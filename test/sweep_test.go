package test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// failingGrid is six points, of which 1 and 4 fail unless MENDED is set.
var failingGrid = []string{
	"submit", "--name", "grid", "--sweep", "LR=1e-3,1e-4", "--sweep", "SEED=1,2,3",
	"--command", `echo $LR $SEED $INHERITED; [ $SEED != 2 ] || [ -n "$MENDED" ] || exit 7`,
}

func idsOf(jobs []events.Job) (ids []string) {
	for _, job := range jobs {
		ids = append(ids, job.ID)
	}
	return ids
}

func TestASweepSaysWhichMembersFailedAndARerunMendsThem(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	ids := strings.Fields(home.With("INHERITED=yes").OK(failingGrid...))
	early := home.Submit("--name", "early", "--after", "grid", "--", "true")
	home.Exits(7, "wait", "grid")
	contains(t, "the status", home.OK("status", "grid"), "failed: 4 succeeded, 2 failed (1, 4)", "grid[4]", "LR=1e-4 SEED=2")
	array := home.Job("grid")
	equal(t, "the array", []any{array.State, *array.ExitCode, array.Failed.String(), array.Counts},
		[]any{events.Failed, 7, "1,4", map[events.State]int{events.Succeeded: 4, events.Failed: 2}})
	equal(t, "a member's output", home.OK("logs", "grid[4]"), "1e-4 2 yes\n")
	equal(t, "a member's point", home.Job(ids[2]).Parameters, map[string]string{"LR": "1e-3", "SEED": "3"})
	equal(t, "the failed members", idsOf(berthtest.JSON[[]events.Job](home, "jobs", "--state", "failed", "--name", "grid")), []string{ids[1], ids[4]})
	equal(t, "the rows", strings.Count(home.OK("jobs", "grid"), "\n"), 2)
	equal(t, "the rows of members", strings.Count(home.OK("jobs", "grid[1-3]", "--members"), "\n"), 4)
	endedAs(t, home.AwaitState(early, events.Failed), events.Failed, events.CodeDependencyFailed, 0)

	again := strings.Fields(home.OK("rerun", "grid", "--failed", "--env", "MENDED=1", "--memory", "2GB"))
	restart(home, up)
	home.OK("wait", "grid")
	equal(t, "the array after it", home.Job("grid").Counts, map[events.State]int{events.Succeeded: 6})
	mended := home.Job("grid[4]")
	equal(t, "the new member", []any{mended.ID, mended.ArrayID, mended.Spec.Pools[0].Resources.Memory}, []any{again[1], array.ID, 2 * events.GB})
	equal(t, "its output, with the first submit's variables", home.OK("logs", "grid[4]"), "1e-4 2 yes\n")
	equal(t, "the old member", []any{home.Job(ids[4]).State, home.Job(ids[4]).ReplacedBy, mended.Replaces}, []any{events.Failed, again[1], ids[4]})
	equal(t, "a second rerun", home.OK("rerun", "grid", "--failed"), "")

	// The follower is mended likewise, and then stands for its name and no longer counts as failed.
	follower := strings.TrimSpace(home.OK("rerun", "early"))
	home.OK("wait", "--name", "early")
	equal(t, "the rerun", []string{home.Job("early").Replaces, home.Job(early).ReplacedBy}, []string{early, follower})
	equal(t, "what is left failed", home.OK("jobs", "--state", "failed", "--json"), "[]\n")
}

func TestASweepsValuesArriveAsTyped(t *testing.T) {
	home := newStack(t, 1)
	home.Write("sweep.yaml", "name: typed\narray: '%1'\ncommand: echo \"$V $A\" >> seen\nsweep:\n  V: [1e-3, 0.10, no, 007, 'a b,$(c)']\n  A: [x]\n")
	home.OK("submit", "-f", "sweep.yaml")
	home.OK("wait", "typed")
	equal(t, "the values, in order", home.Read("seen"), "1e-3 x\n0.10 x\nno x\n007 x\na b,$(c) x\n")
	contains(t, "all members' output", home.OK("logs", "typed"), "typed[0] A=x V=1e-3 <==", "typed[4]")
}

func TestWhatCannotBeReadOrIsPastItsLimitSubmitsNothing(t *testing.T) {
	home := newStack(t, 1)
	home.OK("submit", "--name", "first", "--array", "0-3", "--paused", "--", "true")
	home.OK("submit", "--name", "single", "--paused", "--", "true")
	thousand := strings.Repeat("1,", 1000) + "1"
	for mention, flags := range map[string][]string{
		"runs backwards":            {"--array", "9-0"},
		"index 1 twice":             {"--array", "0-2,1"},
		"more than 1000000 indices": {"--array", "0-1000000"},
		"cannot be read":            {"--array", "%2"},
		"lacks a value":             {"--sweep", "LR="},
		"has LR twice":              {"--sweep", "LR=1", "--sweep", "LR=2"},
		"also in env":               {"--sweep", "LR=1", "--env", "LR=2"},
		"berth sets":                {"--sweep", "BERTH_JOB_ID=1"},
		"1000000 combinations":      {"--sweep", "A=" + thousand, "--sweep", "B=" + thousand},
		"has 2 points":              {"--sweep", "A=1,2", "--array", "0-2"},
		"only an array":             {"--after-each", "first"},
		"no member 4-5 to pair":     {"--after-each", "first", "--array", "0-5"},
		"not a whole array":         {"--after-each", "single", "--array", "0-1"},
		"no member 4-9":             {"--after", "first[2-9]"},
		"is not an array":           {"--after", "single[0]"},
		"no job":                    {"--after-any", "first,absent"},
		"is not a time":             {"--not-before", "soon"},
		"come to more than":         {"--array", "1-1000000", "--env", "LONG=" + strings.Repeat("x", 4000)},
	} {
		refused := home.Run(slices.Concat([]string{"submit"}, flags, []string{"--", "true"})...)
		contains(t, fmt.Sprintf("the refusal of %.60q", flags), refused.Stderr, mention)
		equal(t, "what it prints", refused.Stdout, "")
	}
	equal(t, "the jobs", len(berthtest.JSON[[]events.Job](home, "jobs", "--all")), 5)
	contains(t, "run", home.Exits(125, "run", "--array", "0-1", "--", "true").Stderr, "use berth submit")
}

func TestEachKindOfDependency(t *testing.T) {
	home := newStack(t, 1)
	home.OK("submit", "--name", "shards", "--array", "0-3", "--command", untilFile("go$BERTH_ARRAY_INDEX")+"; [ $BERTH_ARRAY_INDEX != 2 ]")
	follow := func(name string, flags ...string) {
		home.OK(slices.Concat([]string{"submit", "--name", name}, flags, []string{"--", "true"})...)
	}
	follow("each", "--after-each", "shards", "--array", "0-3")
	follow("some", "--after", "shards[0,1]")
	follow("any", "--after-any", "shards")
	follow("alarm", "--after-failure", "shards,some")
	follow("false-alarm", "--after-failure", "shards[0,1]")
	contains(t, "why", home.OK("why", "any"), "(shards, ", "to end")

	home.Write("go1", "")
	home.OK("wait", "each[1]")
	equal(t, "the others", home.Job("each").Counts, map[events.State]int{events.Succeeded: 1, events.Queued: 3})
	home.Write("go0", "")
	home.OK("wait", "some")
	endedAs(t, home.AwaitState("false-alarm", events.Cancelled), events.Cancelled, events.CodeDependencyFailed, 0)
	equal(t, "the alarm before a failure", home.Job("alarm").State, events.Queued)
	home.Write("go2", "")
	home.OK("wait", "alarm")
	equal(t, "after_any while one runs", home.Job("any").State, events.Queued)
	home.Write("go3", "")
	home.OK("wait", "any")
	home.Exits(125, "wait", "each")
	equal(t, "the paired array", home.Job("each").Failed.String(), "2")
}

func TestPausedJobsAndThoseThatAreEarlyWait(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	home.OK("submit", "--name", "grid", "--array", "0-9", "--paused", "--", "true")
	late := home.Submit("--not-before", "+1d", "--", "true")
	soon := home.Job(home.Submit("--not-before", "+1s", "--", "true"))
	equal(t, "resuming some", home.OK("resume", "grid[2-4]"), "resumed 3 jobs\n")
	home.OK("wait", "grid[2-4]", soon.ID)
	if started := home.Job(soon.ID).Attempts[0].PlacedAt; started.Sub(soon.SubmittedAt).Seconds() < 0.9 {
		t.Errorf("it was placed at %v, and submitted at %v", started, soon.SubmittedAt)
	}
	restart(home, up)
	equal(t, "the array", home.Job("grid").Counts, map[events.State]int{events.Succeeded: 3, events.Queued: 7})
	equal(t, "a paused member's reason", home.Job("grid[9]").Reason.Code, events.CodePaused)
	hasReason(t, why(home, late), events.CodeNotBefore)

	running := home.Submit("--name", "long", "--retries", "0", "--command", idle)
	home.AwaitState(running, events.Running)
	contains(t, "pausing what runs", home.Exits(0, "pause", "long").Stderr, "berth requeue")
	home.OK("requeue", "long")
	equal(t, "its reason in the queue", home.AwaitState(running, events.Queued).Reason.Code, events.CodePaused)
	contains(t, "a signal for it", home.Exits(1, "signal", "long", "USR1").Stderr, "not running")
	home.OK("resume", "--state", "queued")
	home.OK("wait", "grid")
	equal(t, "its attempts", len(home.AwaitState(running, events.Running).Attempts), 2)
}

func TestAnUpdateOfAnArrayChangesEveryMember(t *testing.T) {
	home := newStack(t, 1)
	home.OK("submit", "--name", "grid", "--array", "0-5", "--gpu", "4", "--command", idle)
	home.AwaitState("grid[1]", events.Running)
	home.OK("update", "grid", "--priority", "10")
	home.OK("update", "grid[4-5]", "--time", "2h")
	var got []string
	for _, job := range berthtest.JSON[[]events.Job](home, "jobs") {
		got = append(got, fmt.Sprint(*job.Spec.Priority, " ", job.Spec.Time))
	}
	equal(t, "the members", got, []string{"10 0s", "10 0s", "10 0s", "10 0s", "10 2h", "10 2h"})
}

func TestEveryMemberGetsItsFactsInOrder(t *testing.T) {
	home := newStack(t, 1)
	user := dial(t, home)
	readUntil := user.subscribe("berth.event.default.job.*")
	const size = 2500
	verdict := user.request(nil, submitEvent("sweep", object{"name": "grid", "array": fmt.Sprintf("1-%d", size), "command": idle, "resources": object{"gpu": 4}}))
	equal(t, "the verdict", []any{verdict.Type(), verdict.Members().Len()}, []any{events.TypeArrayAccepted, size})
	home.AwaitState("grid[2]", events.Running)
	home.AwaitJob(fmt.Sprintf("grid[%d]", size), "be told why it waits", func(job events.Job) bool { return job.Reason.Code == events.CodeInLine })
	home.OK("cancel", "grid")
	home.Exits(125, "wait", "grid")

	finished := 0
	heard := map[string][]string{}
	for _, message := range readUntil(func(fact events.Event) bool {
		finished += countOf([]events.Event{fact}, events.TypeJobFinished)
		return finished == size
	}) {
		fact := berthtest.Decode[events.Event](t, string(message.Data))
		heard[fact.Subject] = append(heard[fact.Subject], fact.Type())
	}
	all := home.Facts("--all")
	tailed := map[string][]string{}
	for i, fact := range all {
		if fact.Sequence != uint64(i+1) {
			t.Fatalf("fact %d of the tail has the sequence %d", i+1, fact.Sequence)
		} else if fact.Noun() == events.NounJob {
			tailed[fact.Subject] = append(tailed[fact.Subject], fact.Type())
		}
	}
	equal(t, "what a subscriber hears and what a tail has", heard, tailed)
	last := events.MemberID(verdict.Subject, size)
	want := []string{events.TypeJobAccepted, events.TypeJobWaiting, events.TypeJobCancelling, events.TypeJobFinished}
	equal(t, "the last member's facts", [][]string{tailed[last], typesOf(home.Facts("--job", last))}, [][]string{want, want})
	equal(t, "the first member's", typesOf(home.Facts("--job", "grid[1]")), tailed[events.MemberID(verdict.Subject, 1)])
	equal(t, "the array's", countOf(home.Facts("--job", "grid"), events.TypeJobFinished), size)

	middle := verdict.Data.(*events.ArrayAccepted).Sequence + size/2
	resumed := home.Facts("--after", fmt.Sprint(middle))
	equal(t, "a tail that resumes among the members", []any{resumed[0].ID, resumed[0].Sequence}, []any{all[middle].ID, middle + 1})
	stream := get(t, home, "/v1/events?job="+url.QueryEscape("grid[7-9]"))
	equal(t, "some members' ends over HTTP", []int{stream.status, strings.Count(stream.body, events.TypeJobFinished)}, []int{http.StatusOK, 3})
}

func TestMembersFactsReachSubscribersOnceAMatcherIsBack(t *testing.T) {
	home := newHome(t, 1)
	home.Up("--fleet", "fleet.yaml", "--without", "matcher")
	readUntil := dial(t, home).subscribe("berth.event.default.job.*")
	ids := strings.Fields(home.OK("submit", "--name", "grid", "--array", "0-2", "--", "true"))
	home.OK("cancel", "grid")
	home.Serve("matcher")
	equal(t, "the facts", len(readUntil(endOf(ids[2]))), 9)
}

func TestAnArrayAfterAnArrayWorksAtAnySize(t *testing.T) {
	admin, member := newUsers(t, "default")
	admin.OK("submit", "--name", "first", "--array", "1-1000000", "--paused", "--", "true")
	admin.OK("submit", "--name", "second", "--array", "1-200000", "--after", "first", "--", "true")
	contains(t, "a teammate's list", member.OK("jobs"), "1000000 queued", "200000 queued")
	equal(t, "a page of members", len(berthtest.JSON[[]events.Job](member, "jobs", "second[1-1200]", "--user", berthtest.User)), 1200)
	contains(t, "one more than the user's limit", admin.Exits(1, "submit", "--array", "0-800000", "--", "true").Stderr, "limits.members_per_user")
	admin.OK("cancel", "first[500000]")
	equal(t, "the followers", admin.AwaitState("second", events.Failed).Counts, map[events.State]int{events.Failed: 200_000})
}
