package test

import (
	"archive/zip"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

// A release that changes anything stored adds its home with -keep-home NAME. A release's home is never replaced.
var (
	keepHome  = flag.String("keep-home", "", "keep the home that is written as testdata/homes/`NAME`.zip")
	writtenBy = flag.String("written-by", "", "write the home with the berth at this absolute `PATH`, not with this build")
)

// allUsage has a fixed period, since the default one moves with the clock.
const allUsage = "usage --since 2020-01-01T00:00:00Z --until 2200-01-01T00:00:00Z"

// keptViews are the commands whose answers a later build must still give, with or without more fields.
var keptViews = []string{
	"jobs --all",
	"secret list",
	"user list",
	"reserve show later",
	allUsage + " --user user-b", // the first user's grows, with the tasks that run
}

// homeNotes is what the writer of a home was told. It is kept in the home, as notes.json.
type homeNotes struct {
	Views map[string]any `json:"views"`
	// Submits is by the name of the job or the array.
	Submits map[string]keyedSubmit `json:"submits"`
	// Login is user-b's variables, without the addresses.
	Login []string `json:"login"`
}

// keyedSubmit is a command that may be repeated, and the IDs that it has printed.
type keyedSubmit struct {
	Args []string `json:"args"`
	IDs  []string `json:"ids"`
}

// viewOf leaves out the agent inside berth up, which is another in a new home.
func viewOf(home *berthtest.Home, command string) any {
	view := berthtest.JSON[any](home, strings.Fields(command)...)
	items, isList := view.([]any)
	if !isList {
		return view
	}
	return slices.DeleteFunc(items, func(item any) bool {
		return item.(map[string]any)["name"] == auth.BuiltInAgent
	})
}

// inheriting gives commands an environment that their jobs can use on any machine.
func inheriting(home *berthtest.Home) *berthtest.Home {
	return home.With("PATH=/usr/local/bin:/usr/bin:/bin", "INHERITED=yes")
}

// writeHome leaves a home as a crash does: with snapshots, a trimmed log, and tasks that have ended unseen.
func writeHome(t *testing.T, home *berthtest.Home) {
	home = inheriting(home)
	settings := "storage: {facts: 100}\nretention: {jobs: 8, age: 18000d}\ngpu_rates: {H100: 2}\n"
	if *writtenBy == "" { // the first release does not know that key
		settings += berthtest.SharedAccount
	}
	home.Settings(settings)
	up := home.Up("--fleet", "fleet.yaml", "--without", "matcher")
	matcher := home.Serve("matcher")
	notes := homeNotes{Views: map[string]any{}, Submits: map[string]keyedSubmit{}}
	submit := func(name string, args ...string) []string {
		args = append([]string{"submit", "--name", name, "--key", name, "--workdir", "/"}, args...)
		ids := strings.Fields(home.OK(args...))
		notes.Submits[name] = keyedSubmit{Args: args, IDs: ids}
		return ids
	}
	untilCrash := untilFile(filepath.Join(home.Work, "release"))

	member := logIn(t, changeUser(t, home, "add", "user-b", "--team", "vision")).Using(writer())
	notes.Login = slices.DeleteFunc(member.Credentials(), func(entry string) bool {
		return strings.Contains(entry, "://")
	})
	home.OK("team", "set", "vision", "--weight", "3")
	home.Reading("s3cret").OK("secret", "set", "TOKEN")
	home.OK("reserve", "create", "later", "--node", "node-3", "--start", "+1h", "--for", "3000d")

	// Most of these expire, so only the usage tells of them.
	member.OK("submit", "--name", "sweep", "--array", "1-16", "--gpu", "1",
		"--clean-env", "--workdir", "/", "--", "true")
	berthtest.Await(t, "the sweep", func() bool { return len(berthtest.JSON[[]events.Job](home, "jobs")) == 0 })
	submit("failed", "--clean-env", "--nodes", "2", "--time", "1h",
		"--command", "[ $NODE_RANK = 1 ] && exec sleep 600; echo out; echo err >&2; exit 3")
	home.Exits(3, "wait", "failed")

	// That leaves seven GPUs to jobs without a time limit, and the next two take them all.
	home.OK("gpu", "quarantine", "node-1", "node-1-gpu7", "--reason", "too hot")
	home.OK("node", "drain", "node-2", "--reason", "a fan")
	submit("unseen", "--clean-env", "--gpu", "6", "--command", untilCrash+"; echo late; exit 5")
	home.AwaitState("unseen", events.Running)
	// Indices 0 and 2 succeed, 1 fails, 3 runs until the crash, and 4 and 5 wait for it.
	half := submit("half", "--array", "0-5%1", "--gpu", "1", "--command",
		"echo $BERTH_ARRAY_INDEX $INHERITED; case $BERTH_ARRAY_INDEX in 1) exit 7;; 3) "+untilCrash+";; esac")
	home.AwaitState(half[3], events.Running)

	submit("cancelled", "--clean-env", "--gpu", "1", "--", "true")
	home.OK("cancel", "cancelled")
	submit("dependent", "--clean-env", "--after", "unseen", "--", "true")
	submit("queued", "--gpu", "1", "--secret", "TOKEN", "--command", "echo $TOKEN $INHERITED")
	submit("after-job", "--clean-env", "--after", "queued", "--", "true")
	submit("after-members", "--clean-env", "--after", half[0], "--after", half[5], "--", "true")
	submit("shards", "--array", "1,4-8:2,9%2", "--gpu", "1", "--secret", "TOKEN",
		"--command", "echo $BERTH_ARRAY_INDEX $TOKEN $INHERITED")
	submit("after-array", "--clean-env", "--after", "shards", "--", "true")
	submit("second-array", "--clean-env", "--array", "0-1", "--after", "shards", "--command", "echo $BERTH_ARRAY_INDEX")
	berthtest.Await(t, "the log to be trimmed and to say why jobs wait", func() bool {
		return home.Facts("--all")[0].Sequence > 1 &&
			countOf(home.Facts("--job", "queued"), events.TypeJobWaiting) > 0 &&
			countOf(home.Facts("--job", "after-array"), events.TypeJobWaiting) > 0
	})

	// Without it, no job's reason changes between the views, the backup and the crash.
	matcher.Kill(syscall.SIGKILL)
	for _, view := range keptViews {
		notes.Views[view] = viewOf(home, view)
	}
	// One day it opens and ends.
	reservation := notes.Views["reserve show later"].(map[string]any)
	delete(reservation, "state")
	delete(reservation, "gpu_hours")
	encoded, err := json.MarshalIndent(notes, "", " ")
	natstest.Must(t, err)
	home.Write(filepath.Join(home.Path, "notes.json"), string(encoded))
	home.OK("backup", filepath.Join(home.Path, "stack.backup"))
	up.Kill(syscall.SIGKILL)
	home.Write("release", "")
	berthtest.Await(t, "the tasks to end", func() bool { return len(home.Leftovers()) == 0 })
}

// writer is the binary that writes a home.
func writer() string { return cmp.Or(*writtenBy, berthtest.Binary) }

// missing returns the path of the first value that one JSON value has and another lacks.
func missing(want, got any, path string) string {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for key, value := range want {
			if at := missing(value, fields[key], path+"."+key); at != "" {
				return at
			}
		}
	case []any:
		items, _ := got.([]any)
		if len(items) != len(want) {
			return fmt.Sprintf("%s has %d items, want %d", path, len(items), len(want))
		}
		for i := range want {
			if at := missing(want[i], items[i], fmt.Sprintf("%s[%d]", path, i)); at != "" {
				return at
			}
		}
	default:
		if want != got && !strings.HasSuffix(path, ".message") { // wording may change
			return fmt.Sprintf("%s is %v, want %v", path, got, want)
		}
	}
	return ""
}

// checkKeys repeats every submit, which must give the same jobs and no others.
func checkKeys(t *testing.T, home *berthtest.Home, notes homeNotes) {
	before := viewOf(home, "jobs --all")
	for name, submit := range notes.Submits {
		equal(t, "a repeat of "+name, strings.Fields(inheriting(home).OK(submit.Args...)), submit.IDs)
	}
	equal(t, "the jobs after the repeats", viewOf(home, "jobs --all"), before)
}

// checkViews opens a home with nothing that would move its jobs on.
func checkViews(t *testing.T, home *berthtest.Home, notes homeNotes) {
	up := home.Up("--without", "agent,probe,matcher,launcher")
	for view, want := range notes.Views {
		if at := missing(want, viewOf(home, view), view); at != "" {
			t.Error(at)
		}
	}
	failed := home.Exits(0, "logs", "failed", "--rank", "0")
	equal(t, "old output", failed.Stdout+failed.Stderr, "out\nerr\n")
	contains(t, "the calendar", home.OK("reserve", "list", "--all", "--json"), `"later"`, "node-3")
	contains(t, "the nodes", home.OK("nodes", "--json"), "too hot", "a fan")
	contains(t, "the teams", home.OK("team", "list", "--json"), `"weight": 3`)
	rows := berthtest.JSON[events.Usage](home.With(notes.Login...), strings.Fields(allUsage)...).Rows
	if len(rows) != 1 || rows[0].User != "user-b" || rows[0].GPUHours == 0 {
		t.Errorf("user-b sees the usage %+v, want their own GPU-hours", rows)
	}
	checkKeys(t, home, notes)
	up.Kill(syscall.SIGTERM)
}

// checkEnds checks what has become of the work in a home, once all of it has ended.
func checkEnds(t *testing.T, home *berthtest.Home, notes homeNotes) {
	jobs, outputs := map[string][]events.Job{}, map[string]string{}
	for name, submit := range notes.Submits {
		for _, id := range submit.IDs {
			jobs[name] = append(jobs[name], home.Job(id))
			outputs[name] += home.OK("logs", id)
		}
	}
	endedAs(t, jobs["unseen"][0], events.Failed, events.CodeTaskFailed, 1)
	endedAs(t, jobs["dependent"][0], events.Failed, events.CodeDependencyFailed, 0)
	endedAs(t, jobs["half"][1], events.Failed, events.CodeTaskFailed, 1)
	for _, job := range slices.Concat(
		jobs["half"][:1], jobs["half"][2:], jobs["queued"], jobs["shards"],
		jobs["after-job"], jobs["after-members"], jobs["after-array"], jobs["second-array"],
	) {
		endedAs(t, job, events.Succeeded, events.CodeCompleted, 1)
	}

	equal(t, "the output of unseen", outputs["unseen"], "late\n")
	equal(t, "the output of queued", outputs["queued"], "s3cret yes\n")
	equal(t, "the output of half", outputs["half"], "0 yes\n1 yes\n2 yes\n3 yes\n4 yes\n5 yes\n")
	equal(t, "the output of shards", outputs["shards"],
		"1 s3cret yes\n4 s3cret yes\n6 s3cret yes\n8 s3cret yes\n9 s3cret yes\n")
	equal(t, "the output of second-array", outputs["second-array"], "0\n1\n")

	ranWithin(t, jobs["half"], 1)
	ranWithin(t, jobs["shards"], 2)
	ranAfter(t, jobs["after-job"], jobs["queued"])
	ranAfter(t, jobs["after-members"], jobs["half"][5:])
	ranAfter(t, jobs["after-array"], jobs["shards"])
	ranAfter(t, jobs["second-array"], jobs["shards"])

	// Hours from before the crash and after it are each counted once.
	var held float64
	for _, job := range slices.Concat(jobs["unseen"], jobs["half"], jobs["queued"], jobs["shards"]) {
		attempt := job.Attempts[0]
		held += float64(len(attempt.Tasks[0].GPUs)) * attempt.EndedAt.Sub(attempt.PlacedAt).Hours()
	}
	usage := berthtest.JSON[events.Usage](home, strings.Fields(allUsage+" --user "+berthtest.User)...)
	if math.Abs(usage.GPUHours-held) > 1e-7 {
		t.Errorf("usage has %v GPU-hours, and the attempts held %v", usage.GPUHours, held)
	}
}

// ranWithin checks that no more than so many of an array's jobs were placed at once.
func ranWithin(t *testing.T, members []events.Job, limit int) {
	t.Helper()
	for _, job := range members {
		placed, together := job.Attempts[0].PlacedAt, 0
		for _, other := range members {
			if attempt := other.Attempts[0]; !attempt.PlacedAt.After(placed) && attempt.EndedAt.After(placed) {
				together++
			}
		}
		if together > limit {
			t.Errorf("%d jobs of %s ran at once, above its limit of %d", together, job.Name, limit)
		}
	}
}

func ranAfter(t *testing.T, later, earlier []events.Job) {
	t.Helper()
	for _, job := range later {
		for _, needed := range earlier {
			if job.Attempts[0].PlacedAt.Before(*needed.FinishedAt) {
				t.Errorf("%s was placed before job %s of %s had ended", job.Name, needed.ID, needed.Name)
			}
		}
	}
}

// withQueuePaused returns the notes as a restore leaves them true.
func withQueuePaused(t *testing.T, notes homeNotes) homeNotes {
	notes = berthtest.Decode[homeNotes](t, string(encode(t, notes)))
	for _, view := range notes.Views {
		items, _ := view.([]any)
		for _, item := range items {
			if job, _ := item.(map[string]any); job["state"] == string(events.Queued) {
				job["paused"], job["reason"] = true, map[string]any{"code": string(events.CodePaused)}
			}
		}
	}
	return notes
}

func checkHome(t *testing.T, home *berthtest.Home) {
	notes := berthtest.Decode[homeNotes](t, home.Read(filepath.Join(home.Path, "notes.json")))
	restored := berthtest.New(t)
	restored.OK("restore", filepath.Join(home.Path, "stack.backup"))
	checkViews(t, restored, withQueuePaused(t, notes))
	checkViews(t, home, notes)

	// From here on no job expires, since its key would go with it.
	home.Settings(berthtest.SharedAccount + "storage: {facts: 100}\nretention: {age: 18000d}\n")
	up := home.Up("--fleet", "fleet.yaml", "--without", "matcher")
	// It comes before anything is placed, so the old work runs on in whatever format the new needs.
	home.OK("submit", "--name", "newcomers", "--array", "0-1", "--after", "shards", "--", "true")
	matcher := home.Serve("matcher")
	home.Exits(5, "wait", "unseen")
	home.Exits(125, "wait", "dependent")
	home.Exits(7, "wait", "half")
	home.OK("wait", "shards")
	home.OK("wait", "queued", "after-job", "after-members", "after-array", "second-array", "newcomers")
	checkEnds(t, home, notes)

	// What this build has stored of the old work opens again.
	ended := viewOf(home, "jobs --all")
	matcher.Kill(syscall.SIGKILL)
	restart(home, up)
	equal(t, "the jobs after a restart", viewOf(home, "jobs --all"), ended)
	checkKeys(t, home, notes)
}

func TestAHomeOfThisBuildOpensWhole(t *testing.T) {
	home := newHome(t, 3)
	writeHome(t, home.Using(writer()))
	if *keepHome != "" {
		file, err := os.OpenFile(filepath.Join("testdata", "homes", *keepHome+".zip"), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
		natstest.Must(t, err)
		// No archive holds the FIFOs of a supervisor that has gone, and the client's ports may be another test's by then.
		bash(home, `find "$BERTH_HOME" -type p -delete; rm "$BERTH_HOME/client.json"`)
		archive := zip.NewWriter(file)
		natstest.Must(t, archive.AddFS(os.DirFS(home.Path)))
		natstest.Must(t, archive.Close())
		natstest.Must(t, file.Close())
	}
	checkHome(t, home)
}

func TestTheHomesOfEarlierBuildsOpenWhole(t *testing.T) {
	t.Parallel()
	kept, err := fs.Glob(os.DirFS("testdata/homes"), "*.zip")
	if err != nil || len(kept) == 0 {
		t.Fatalf("no home is kept (%v)", err)
	}
	for _, name := range kept {
		t.Run(name, func(t *testing.T) {
			home := newHome(t, 3)
			archive, err := zip.OpenReader(filepath.Join("testdata", "homes", name))
			natstest.Must(t, err)
			defer func() { _ = archive.Close() }()
			natstest.Must(t, os.Mkdir(home.Path, 0o700))
			natstest.Must(t, os.CopyFS(home.Path, archive))
			checkHome(t, home)
		})
	}
}
