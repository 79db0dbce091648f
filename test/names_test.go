package test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestANameOfSeveralJobsIsRefused(t *testing.T) {
	home := newStack(t, 1)
	var ids []string
	for _, code := range []string{"3", "0", "0"} {
		ids = append(ids, home.Submit("--name", "train", "--command", untilFile("release")+"; exit "+code))
	}
	for _, command := range []string{"submit --after train -- true", "wait train", "cancel train", "status train", "update train --priority 1", "logs train"} {
		refused := home.Run(strings.Fields(command)...)
		all := map[bool]string{true: "with name=train", false: "with --name train"}[strings.HasPrefix(command, "submit")]
		contains(t, command, refused.Stderr, append(ids, "ambiguous", all)...)
		equal(t, "the output of "+command, refused.Stdout, "")
	}
	equal(t, "a follower of all", home.Job(home.Submit("--after-any", "name=train", "--", "true")).Spec.AfterAny, ids)
	home.Write("release", "")
	home.Exits(3, "wait", "--name", "train")
	// Had they ended a moment sooner, a script must not have got another answer.
	contains(t, "a wait after their end", home.Exits(125, "wait", "train").Stderr, "ambiguous")
	contains(t, "the status", home.Exits(0, "status", "train").Stderr, "others of that name ran beside it", ids[0])

	home.OK("wait", home.Submit("--name", "train", "--", "true"))
	home.OK("wait", "train")
}

func TestAChainOfOneNameWorks(t *testing.T) {
	home := newStack(t, 1)
	step := func(flags ...string) string {
		return home.Submit(append(flags, "--command", untilFile("release")+"; echo $BERTH_JOB_ID >> order")...)
	}
	ids := []string{step("--name", "train"), step("--name", "train", "--after", "train"), step("--name", "train", "--after", "train")}
	ids = append(ids, step("--name", "eval", "--after", "train"))
	ids = append(ids, step("--name", "train", "--after", "eval"))
	ids = append(ids, step("--name", "train", "--after", "train"))
	contains(t, "cancelling a chain by its name", home.Exits(1, "cancel", "train").Stderr, "--name train")
	waiting := home.Start("wait", "train")
	home.Write("release", "")
	equal(t, "the wait", waiting.Wait().Stdout, ids[5]+" succeeded\n")
	equal(t, "the order", strings.Fields(home.Read("order")), ids)
}

func TestSubmitSaysWhatANameMeant(t *testing.T) {
	home := newStack(t, 1)
	old := home.Submit("--name", "prep", "--", "true")
	home.OK("wait", old)
	home.Exits(3, "submit", "--name", "prep", "--gpu", "A100", "--", "true")
	contains(t, "the note", home.Exits(0, "submit", "--after", "prep", "--", "true").Stderr, "prep means job "+old+", submitted ", "s ago and succeeded")
}

func TestAnArrayAfterItsOwnNameWaitsOnlyForTheOlder(t *testing.T) {
	home := newStack(t, 1)
	home.OK("submit", "--name", "train", "--array", "0-1", "--command", untilFile("release"))
	older := home.Job("train").ID
	ids := strings.Fields(home.OK("submit", "--name", "train", "--array", "0-1", "--after", "train", "--", "true"))
	newer := home.Job(ids[1])
	equal(t, "a member's dependencies", newer.Spec.After, []string{older})

	// Likewise when each member is sent alone.
	for _, index := range []string{"0", "1"} {
		home.Write("member.yaml", "{name: train, after: [train], command: 'true', array: {name: separate, index: "+index+"}}")
		equal(t, "a separate member's", home.Job(home.Submit("-f", "member.yaml")).Spec.After, []string{newer.ArrayID})
	}
	home.Write("release", "")
	equal(t, "the wait", len(sortedLines(home.OK("wait", "train"))), 2)
	equal(t, "the separate members' array", home.Job("train").Counts, map[events.State]int{events.Succeeded: 2})
}

func TestSelectorsTakeOnesOwnJobsUnlessToldOtherwise(t *testing.T) {
	admin, member := newUsers(t, "vision")
	member.OK("submit", "--name", "grid", "--tag", "sweep", "--array", "0-3", "--gpu", "4", "--", "sleep", "600")
	own := admin.Submit("--paused", "--", "true")
	member.AwaitState("grid[1]", events.Running)
	contains(t, "an admin's slip", admin.Exits(1, "cancel", "--tag", "sweep").Stderr, "--user user-b", "--team vision")
	contains(t, "another team", member.Exits(1, "cancel", "--team", "default").Stderr, "only an admin")
	contains(t, "an unset variable", member.Exits(2, "cancel", "--tag", "", "--state", "queued").Stderr, "--tag is empty")
	contains(t, "a state", member.Exits(2, "jobs", "--state", "pending").Stderr, "the states are")
	contains(t, "a rerun as another", admin.Exits(1, "rerun", "grid", "--user", "user-b").Stderr, "none of these jobs has ended")
	equal(t, "the jobs on a node", len(berthtest.JSON[[]events.Job](admin, "jobs", "--node", "node-1")), 2)

	// The server applies them, so any client gets the same.
	request := requestOf(1, events.TypeJobCancel, `{"select": {"tag": "sweep", "team": "vision", "states": ["queued"]}}`)
	answer := send(t, admin, http.MethodPost, "/v1/events", nil, request)
	equal(t, "the verdict", berthtest.Decode[events.Event](t, answer.body).Data, any(&events.RequestApplied{Request: events.TypeJobCancel, Changed: 2}))
	equal(t, "the array", member.Job("grid").Counts, map[events.State]int{events.Running: 2, events.Cancelled: 2})
	contains(t, "a rerun as another", admin.Exits(1, "rerun", "grid", "--user", "user-b").Stderr, "only they can rerun it")

	member.OK("cancel", "--all")
	member.Exits(125, "wait", "grid")
	member.OK("cancel", "--all")
	equal(t, "the other user's job", admin.Job(own).State, events.Queued)
}

func TestAnotherTeamsVolumeChangesNoResult(t *testing.T) {
	admin := newHome(t, 1)
	admin.Settings(berthtest.SharedAccount + "retention: {jobs: 20}\n")
	up := admin.Up("--fleet", "fleet.yaml")
	member := logIn(t, changeUser(t, admin, "add", "user-b", "--team", "vision"))
	failed := strings.Fields(admin.OK("submit", "--name", "shards", "--array", "0-2", "--command", "echo shard; [ $BERTH_ARRAY_INDEX != 1 ]"))[1]
	keyed := []string{"--name", "nightly", "--key", "nightly", "--command", "echo ran >> runs; exit 5"}
	once := admin.Submit(keyed...)
	admin.Exits(1, "wait", "shards")
	admin.Exits(5, "wait", once)
	flood := func(home *berthtest.Home) {
		first := strings.Fields(home.OK("submit", "--name", "flood", "--array", "1-40", "--", "true"))[0]
		home.OK("wait", "flood")
		home.AwaitJob(first, "lose its details", func(job events.Job) bool { return len(job.Attempts) == 0 })
	}
	check := func() {
		t.Helper()
		admin.Exits(1, "wait", "shards")
		equal(t, "the array", admin.Job("shards").Counts, map[events.State]int{events.Succeeded: 2, events.Failed: 1})
		equal(t, "the failed member's output", admin.OK("logs", failed), "shard\n")
		admin.Exits(125, "wait", admin.Submit("--after", "shards", "--", "true"))
		admin.Exits(5, append([]string{"run"}, keyed...)...)
		equal(t, "the key's job and its runs", []string{admin.Submit(keyed...), admin.Read("runs")}, []string{once, "ran\n"})
	}

	flood(member)
	check()
	equal(t, "the other members' output", admin.OK("logs", "shards[0]"), "shard\n")

	// A team's own volume takes details, and still no result.
	flood(admin)
	restart(admin, up)
	check()
	contains(t, "the status of what is left", admin.OK("status", once), "have expired")
	contains(t, "its output", admin.Exits(1, "logs", once).Stderr, "has expired")
}
