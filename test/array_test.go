package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func countStates(home *berthtest.Home, tag string) map[events.State]int {
	counts := map[events.State]int{}
	for _, job := range berthtest.JSON[[]events.Job](home, "jobs", "--all", "--tag", tag) {
		counts[job.State]++
	}
	return counts
}

func TestAnArrayRunsEachIndexWithinItsLimit(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	submit := []string{"submit", "--array", "1,4-8:2,9%2", "--key", "sweep", "--name", "shard", "--command",
		"touch started$BERTH_ARRAY_INDEX; " + untilFile("release") + "; echo $BERTH_ARRAY_INDEX >> indices"}
	submitted := home.Exits(0, submit...)
	ids := strings.Fields(submitted.Stdout)
	merge := home.Submit("--after", "shard", "--command", "sort indices")
	tag := home.Job(ids[0]).Spec.Tags[0]
	contains(t, "the note", submitted.Stderr, tag)
	home.AwaitFile("started1")
	home.AwaitFile("started4")
	restart(home, up)

	equal(t, "the same key", home.OK(submit...), submitted.Stdout)
	var repeated []string
	for _, job := range berthtest.JSON[[]events.Job](home, submit...) {
		repeated = append(repeated, job.ID)
	}
	equal(t, "as JSON", repeated, ids)
	equal(t, "queued", countStates(home, tag)[events.Queued], 3)
	hasReason(t, why(home, ids[4]), events.CodeArrayLimit)
	submit[2] = "0-9"
	contains(t, "the key with other indices", home.Exits(1, submit...).Stderr, "another spec")

	home.Write("release", "")
	equal(t, "wait", len(sortedLines(home.OK("wait", "--tag", tag))), 5)
	equal(t, "what the next job sees", home.OK("logs", "--follow", merge), "1\n4\n6\n8\n9\n")
}

func TestABadArraySubmitsNothing(t *testing.T) {
	home := newStack(t, 1)
	for _, indices := range []string{"", "9-0", "0-9%0", "1,1", "0-1000000"} {
		contains(t, indices, home.Exits(2, "submit", "--array", indices, "--", "true").Stderr, "--array")
	}
	home.Exits(3, "submit", "--array", "0-9", "--gpu", "A100", "--", "true")
	refused := home.Exits(3, "submit", "--json", "--array", "0-9", "--gpu", "A100", "--", "true")
	equal(t, "the refusal as JSON", berthtest.Decode[[]events.Job](t, refused.Stdout)[0].State, events.Rejected)
	equal(t, "jobs", home.OK("jobs", "--all", "--json"), "[]\n")
	equal(t, "rejections", countOf(home.Facts("--all"), events.TypeJobRejected), 2)
}

func TestWaitReturnsTheCodeOfAnArraysFailure(t *testing.T) {
	home := newStack(t, 1)
	home.OK("submit", "--array", "0,7", "--tag", "sweep", "--name", "shard", "--command", "exit $BERTH_ARRAY_INDEX")
	next := home.Submit("--after", "shard", "--", "true")
	home.Exits(7, "wait", "--tag", "sweep")
	home.Exits(125, "wait", next)
	endedAs(t, home.Job(next), events.Failed, events.CodeDependencyFailed, 0)
}

func TestAnArraysNameMeansAllOfIt(t *testing.T) {
	home := newStack(t, 1)
	home.OK("submit", "--name", "shards", "--array", "0-2", "--command", `exit $((BERTH_ARRAY_INDEX == 1 ? 7 : 0))`)
	home.Exits(7, "wait", "shards")
	contains(t, "the listing", home.OK("jobs", "--all", "--members"), " shards[0] ", " shards[2] ")
	contains(t, "the headings of logs", home.OK("logs", "shards"), " shards[0] ", " shards[2] ")
	home.OK("submit", "--name", "idlers", "--array", "0-2%1", "--command", idle)
	home.OK("cancel", "idlers")
	equal(t, "the cancelled jobs", strings.Count(home.Exits(125, "wait", "idlers").Stdout, "cancelled"), 3)
}

func TestASweepDoesNotBuryATeammate(t *testing.T) {
	sweeper, teammate := newUsers(t, "default")
	const size = 300
	ids := strings.Fields(sweeper.OK("submit", "--array", fmt.Sprintf("1-%d", size), "--tag", "sweep", "--gpu", "8", "--", "sleep", "600"))
	equal(t, "different IDs", len(slices.Compact(slices.Sorted(slices.Values(ids)))), size)
	equal(t, "the last index", sweeper.Job(ids[size-1]).Spec.Array.Index, size)
	sweeper.AwaitState(ids[0], events.Running)
	single := teammate.Submit("--gpu", "8", "--", "sleep", "600")
	equal(t, "the teammate's place in line", why(teammate, single).Position, 1)
	sweeper.OK("cancel", ids[0])
	teammate.AwaitState(single, events.Running)

	sweeper.OK("cancel", "--tag", "sweep")
	sweeper.Exits(125, "wait", "--tag", "sweep")
	equal(t, "the sweep", countStates(sweeper, "sweep"), map[events.State]int{events.Cancelled: size})
	equal(t, "placements", countOf(sweeper.Facts("--all"), events.TypeJobPlaced), 2)
}
