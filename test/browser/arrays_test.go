//go:build e2e

package browser

import (
	"fmt"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// neverFits keeps a job in the queue of a stack with only H100s.
var neverFits = []string{"--gpu", "L4", "--wait-for-capacity", "--", "true"}

// hasCell waits for the member with an accessible name.
func (b *tab) hasCell(label string) {
	b.t.Helper()
	b.await(script(`[...document.querySelectorAll("a.member")].some((cell) => cell.ariaLabel === %s)`, label))
}

func (b *tab) confirm(action, says string) {
	b.t.Helper()
	b.click(".actions button", action)
	b.sees("dialog", says)
	b.click("dialog button", action)
	b.counts("dialog", 0)
}

func TestASweepIsOneRowThatOpensIntoATable(t *testing.T) {
	admin, _ := newStack(t, 1)
	admin.AwaitState(admin.Submit("--name", "hidden", "--gpu", "4", "--", "sleep", "600"), events.Running)
	admin.Submit(append([]string{"--name", "hidden", "--array", "0-4"}, neverFits...)...)
	home := addMember(t, admin, "vision", "user-b")
	home.AwaitState(home.Submit("--name", "tokenize", "--", "true"), events.Succeeded)
	home.Submit("--name", "grid", "--tags", "study", "--gpu", "2", "--retries", "0",
		"--sweep", "LR=1e-2,1e-3,1e-4,1e-5", "--sweep", "SEED=1,2,3", "--command",
		`case $LR/$SEED in 1e-2/[12]) [ -e mended ];; 1e-[45]/*) until [ -e go-on ]; do sleep 0.05; done;; esac`)
	id := home.Job("grid").ID

	b := signedIn(t, home)
	b.open("/jobs")
	b.sees("tbody tr:first-child", "grid", "12 members", "4 succeeded, 2 failed, 2 running, 4 queued")
	b.sees(".tabs", "All 13", "Queued 4", "Running 2", "Succeeded 5", "Failed 2")
	b.counts("tbody tr", 2)
	b.lacks("body", "hidden")
	b.fits("array-list")
	b.press("gq")
	b.sees("main", "4 jobs", "2 running, 4 queued", "in line")
	b.counts("tbody tr", 1)
	b.sees(".tally", "4")
	b.fits("array-queue")

	b.open("/jobs?q=grid[4]")
	b.sees("tbody", "grid [4] "+id[:8]+"-4 study succeeded")
	b.open("/jobs?state=failed")
	b.click("a.name", "grid")
	b.isAt("/jobs/" + id + "?state=failed")
	b.counts("a.member", 2)
	b.click("button", "All")
	b.sees(".sweep tr", "SEED", "LR 1 2 3", "1e-2 0 failed 1 failed 2 succeeded", "1e-4 6 running 7 running 8 queued")
	b.hasCell("Member 1, failed, LR=1e-2, SEED=2")
	b.sees(".why", "Expected start")
	b.fits("array")

	b.confirm("Pause", "Those that run go on")
	b.counts("a.member.paused", 4)
	b.press("gq")
	b.sees("tbody", "2 running, 4 paused", "berth resume")
	b.open("/jobs/grid[8]")
	b.sees(".heading", "grid[8] paused")
	b.sees(".timeline", "Paused", "by user-b")
	b.click(".details a", "grid")
	b.confirm("Resume", "grid of user-b")
	b.counts("a.member.queued", 4)
	home.OK("signal", "grid[7]", "CONT")
	home.OK("requeue", "grid[6]")
	home.Write("mended", "")
	b.confirm("Rerun failed", "2 members again")
	b.counts("a.member.failed", 0)
	home.Write("go-on", "")
	b.counts("a.member.succeeded", 12)
	b.counts(".actions button", 0)

	b.click("a.member", "1")
	b.sees("main", "grid[1] succeeded", "LR=1e-2 SEED=2", "Rerun of")
	b.fits("array-member")
	b.click(".details a", id[:8]+"-1")
	b.sees("main", "grid[1] failed", "Rerun as")
	b.open("/events?job=" + id)
	b.sees("tbody", "array.accepted grid", "members 0-11 submitted by user-b", "members 0-1 rerun by user-b",
		"paused; by user-b", "job.resumed", "CONT sent to attempt 1", "attempt 1 is stopped to be queued again")
	b.fits("array-events")
}

func TestAMillionMembersStayQuick(t *testing.T) {
	home, _ := newStack(t, 1)
	b := signedIn(t, home)
	b.open("/events")
	b.sees("tbody", "node.reported")
	home.Submit(append([]string{"--name", "huge", "--array", "0-999999"}, neverFits...)...)
	id := home.Job("huge").ID
	home.OK("cancel", "huge[3-5]")
	for _, path := range []string{"", "/events"} { // as they happen, and afterwards
		if path != "" {
			b.open(path)
		}
		b.sees("tbody", "node.reported", "members 0-999999 submitted", "members 3-5 finished; cancelled")
		b.lacks("tbody", "job.accepted")
	}
	b.choose("type", "job.accepted")
	b.counts("tbody tr", 1)
	b.press("gq")
	b.sees("main", "999,997 jobs", "1,000,000 members", "not on this fleet")
	b.fits("array-million-queue")
	b.click("a.name", "huge")
	b.sees(".pager", "1–240 of 1,000,000")
	b.counts("a.member.cancelled", 3)
	b.fits("array-million")
	b.click("button", "Next page")
	b.hasCell("Member 240, queued")
	b.open("/jobs/" + id + "?offset=999990")
	b.counts("a.member", 10)
	b.confirm("Cancel array", "999,997 unfinished members")
	b.hasCell("Member 999999, cancelled")
	b.click("a.member", "999999")
	b.sees("main", "huge[999999] cancelled", "Accepted", "Finished")
}

func TestThePagesOfWhatHasExpired(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	home.Settings("retention: {jobs: 1}\n")
	home.Up("--fleet", home.Write("fleet.yaml", h100s(1)))
	home.OK("wait", home.Submit("--name", "nightly", "--key", "nightly", "--", "true"))
	home.Submit("--name", "grid", "--sweep", "SEED=1,2,3", "--", "true")

	b := signedIn(t, home)
	for _, job := range []string{"nightly", "grid[1]"} {
		b.open("/jobs/" + job)
		b.sees("main", job+" succeeded", "have expired")
		b.lacks("main", "never ran", "Waited")
	}
	b.click(".details a", "grid")
	b.counts("a.member.succeeded", 3)
	b.press("gj")
	b.sees(".tabs", "All 3")
	b.lacks("tbody", "nightly")
}

func TestOtherShapesOfArray(t *testing.T) {
	home, _ := newStack(t, 1)
	var last string
	for index := range 3 {
		spec := fmt.Sprintf("{name: fold-%d, array: {name: folds, index: %[1]d}, retries: 0, command: '[ %[1]d != 1 ]'}", index)
		last = home.Submit("-f", home.Write("fold.yaml", spec))
	}
	const markup = `<img src=x onerror=alert(1)><b id=made>`
	home.Submit(append([]string{"--name", "one", "--sweep", "TEXT=a," + markup}, neverFits...)...)
	home.Submit(append([]string{"--name", "three", "--sweep", "TEXT=a," + markup, "--sweep", "WD=0,0.1",
		"--sweep", "SEED=1,2,3,4,5,6,7,8,9,10,11,12"}, neverFits...)...)

	b := signedIn(t, home)
	b.open("/jobs")
	b.sees("tbody tr:last-child", "folds", "2 succeeded, 1 failed")
	b.counts("tbody tr", 3)
	b.click("a.name", "folds")
	b.confirm("Rerun failed", "1 member again")
	berthtest.Await(t, "the rerun", func() bool { return home.Job("fold-1").Replaces != "" })
	b.open("/jobs/fold-1")
	b.sees("main", "fold-1[1]", "Rerun of", "rerun by user-a")
	b.click(".details a", "folds")
	b.counts("a.member", 3)
	b.click("a.member", "2")
	b.isAt("/jobs/" + last)

	for _, page := range []struct{ name, path, selector string }{
		{"tiles", "/jobs/one", ".tiles"}, {"wide", "/jobs/three", ".sweep th"}, {"text", "/jobs/one[1]", ".details"},
	} {
		b.open(page.path)
		b.sees(page.selector, markup)
		b.counts("#made, main img", 0)
		b.fits("array-" + page.name)
	}
	b.open("/jobs/three")
	b.hasCell("Member 13, queued, TEXT=a, WD=0.1, SEED=2")
	if got := home.Job("three[13]").Parameters; got["TEXT"] != "a" || got["WD"] != "0.1" || got["SEED"] != "2" {
		t.Errorf("the member itself has %v", got)
	}
}
