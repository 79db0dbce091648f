package test

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func TestHistoryIsBoundedAndWhatRunsOutlastsIt(t *testing.T) {
	home := newHome(t, 1)
	home.Settings("storage: {facts: 100}\nretention: {jobs: 10}\n")
	up := home.Up("--fleet", "fleet.yaml")
	long := home.Submit("--command", "echo early; "+untilFile("release")+"; exit 7")
	first := home.With("ONLY_FIRST=1").Submit("--", "echo", "first")
	home.OK("wait", first)
	home.OK("submit", "--array", "1-60", "--tag", "sweep", "--", "true")
	berthtest.Await(t, "old jobs and facts to go", func() bool {
		return len(berthtest.JSON[[]events.Job](home, "jobs")) == 1 && home.Facts("--all")[0].Sequence > 100
	})
	berthtest.Await(t, "the array to be left as its totals", func() bool { return len(home.Job("true[60]").Attempts) == 0 })
	equal(t, "the jobs that are kept", idsOf(berthtest.JSON[[]events.Job](home, "jobs", "--all", "--members=false")), []string{long, home.Job("true").ID})
	contains(t, "an expired job", home.Exits(1, "status", first).Stderr, "there is no job")
	contains(t, "a tail from the gap", home.Exits(1, "events", "--after", "1").Stderr, "trimmed")
	equal(t, "the same over HTTP", get(t, home, "/v1/events?after=1&follow=false").status, http.StatusGone)

	second := home.Submit("--key", "nightly", "--", "echo", "second")
	home.OK("wait", second)
	equal(t, "a later job's output", home.OK("logs", second), "second\n")
	equal(t, "a tail of a job that came after the gap", get(t, home, "/v1/events?after=1&job="+second).status, http.StatusOK)

	before := home.OK("jobs", "--all", "--json")
	up.Kill(syscall.SIGKILL)
	home.Up("--fleet", "fleet.yaml")
	equal(t, "the jobs after a start from a snapshot", home.OK("jobs", "--all", "--json"), before)
	equal(t, "the key after it", home.Submit("--key", "nightly", "--", "echo", "second"), second)
	home.Write("release", "")
	home.Exits(7, "wait", long)
	equal(t, "the long job's output", home.OK("logs", long), "early\n")
}

func TestABackupOfALiveStackRestoresToTheSameState(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	home.Reading("s3cret").OK("secret", "set", "TOKEN")
	home.OK("team", "set", "default", "--weight", "3")
	home.OK("reserve", "create", "later", "--nodes", "1", "--start", "+48h", "--for", "1h")
	member := home.OK("user", "add", "user-b", "--team", "default", "--json")
	done := home.Submit("--time", "1h", "--", "echo", "printed")
	home.OK("wait", done)
	running := home.Submit("--gpu", "8", "--time", "1h", "--command", "echo ran >> runs; "+untilFile("release"))
	home.AwaitState(running, events.Running)
	queued := home.With("INHERITED=yes").Submit("--gpu", "8", "--time", "1h", "--secret", "TOKEN", "--command", "echo $TOKEN $INHERITED")
	home.AwaitJob(queued, "be told why it waits", func(job events.Job) bool { return job.Reason.Code != "" })
	views := func(h *berthtest.Home) []any {
		return []any{viewOf(h, "jobs --all"), h.OK("logs", done), viewOf(h, "secret list"), viewOf(h, "user list")}
	}
	before := views(home)
	home.OK("backup", "stack.backup")
	contains(t, "a backup into no folder", home.Exits(1, "backup", "absent/stack.backup").Stderr, "absent: no such file or directory")
	contains(t, "a second backup", home.Exits(1, "backup", "stack.backup").Stderr, "overwrites nothing")
	contains(t, "a restore over a stack", home.Exits(1, "restore", "stack.backup").Stderr, "overwrites nothing")
	contains(t, "the new user", member, "user-b")

	// What comes after the backup is forgotten, and its launchers outrank none of the restored stack's.
	forgotten := home.Submit("--time", "1h", "--command", saveNumber("$$", "pid")+"; sleep 600")
	pid := awaitNumber(t, home, "pid")
	up.Kill(syscall.SIGKILL)
	home.Up("--fleet", "fleet.yaml").Kill(syscall.SIGTERM)
	home.OK("backup", "stopped.backup", "--without-output")

	elsewhere := berthtest.New(t)
	whole := home.Read("stack.backup")
	contains(t, "a cut backup", elsewhere.Exits(1, "restore", elsewhere.Write("cut", whole[:len(whole)-9])).Stderr, "cut short")
	equal(t, "whether it has left a home", elsewhere.Exists(elsewhere.Path), false)
	elsewhere.OK("restore", elsewhere.Write("whole", whole))
	elsewhere.Up("--without", "agent,launcher,matcher")
	elsewhere.OK("resume", queued)
	equal(t, "the stack in a new home", views(elsewhere), before)

	natstest.Must(t, os.RemoveAll(filepath.Join(home.Path, "nats")))
	contains(t, "a backup of nothing", home.Exits(1, "backup", "empty.backup").Stderr, "nothing to back up")
	home.OK("restore", "stack.backup")
	home.Up("--fleet", "fleet.yaml")
	awaitDeath(t, pid)
	home.Exits(1, "status", forgotten)
	home.Write("release", "")
	home.OK("resume", queued)
	home.OK("wait", running, queued)
	equal(t, "the runs and the output", []string{home.Read("runs"), home.OK("logs", queued)}, []string{"ran\n", "s3cret yes\n"})
	contains(t, "the calendar", home.OK("reserve", "list"), "later")
}

func TestARestoredHomeTakesOverItsNodesOnceTheyAreSilent(t *testing.T) {
	old := newHome(t, 1)
	old.Settings("timeouts: {unreachable: 2s}")
	old.Up("--fleet", "fleet.yaml").Kill(syscall.SIGTERM)
	backup := filepath.Join(old.Work, "stack.backup")
	old.OK("backup", backup)
	home := berthtest.New(t)
	home.OK("restore", backup)
	home.Up("--fleet", filepath.Join(old.Work, "fleet.yaml"))
	home.OK("run", "--", "true")
}

func TestAClientCannotPassForAFullDisk(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	home.With("NATS_USER=critical write error: no space left on device, will be DISABLED").Exits(1, "jobs")
	up.AwaitOutput("authentication error")
	home.OK("run", "--", "true")
	lacks(t, "the stack's log", up.Stderr(), "a write to the disk has failed")
}

func TestALogAtItsLimitSaysSoAndRecovers(t *testing.T) {
	home := newStack(t, 1)
	login := home.Config()
	login.NATSUser, login.NATSPassword = "berth.services", berthtest.Decode[auth.Keys](t, home.Read(filepath.Join(home.Path, "accounts.json"))).ServicePassword
	conn, err := login.Dial()
	natstest.Must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	natstest.Must(t, err)
	limit := func(facts func(stored uint64) int64) {
		log, err := js.Stream(t.Context(), streams.Log)
		natstest.Must(t, err)
		config := log.CachedInfo().Config
		config.MaxMsgs = facts(log.CachedInfo().State.Msgs)
		_, err = js.UpdateStream(t.Context(), config)
		natstest.Must(t, err)
	}
	limit(func(stored uint64) int64 { return int64(stored) })
	berth := home.Client()
	berth.Patience = 0
	submit := func() error {
		_, err := berth.Submit(t.Context(), events.JobSpec{Command: events.Command{Script: "true"}}, client.SubmitOptions{Key: "once"})
		return err
	}
	berthtest.Await(t, "the cause", func() bool { return strings.Contains(fmt.Sprint(submit()), "storage is full") })
	limit(func(uint64) int64 { return -1 })
	berthtest.Await(t, "room", func() bool { return submit() == nil })
	equal(t, "the jobs", len(berthtest.JSON[[]events.Job](home, "jobs", "--all")), 1)
}

func readTree(t *testing.T, root string) map[string]string {
	t.Helper()
	files := map[string]string{}
	natstest.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = os.ReadFile(path)
			files[path] = string(content)
		}
		return err
	}))
	return files
}

func TestDamagedDataIsRefusedAndLeftAsItIs(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	home.Reading("value").OK("secret", "set", "TOKEN")
	home.OK("run", "--name", "kept", "--", "true")
	up.Kill(syscall.SIGTERM)
	streams := filepath.Join(home.Path, "nats", "jetstream", "BERTH", "streams")
	const log, secrets = "BERTH_LOG/msgs/1.blk", "KV_BERTH_SECRETS/msgs/1.blk"
	flip := func(data []byte) []byte {
		data[len(data)/2] ^= 1
		return data
	}
	for name, c := range map[string]struct {
		file    string
		spoil   func([]byte) []byte
		mention string
	}{
		"a bit of the log":  {log, flip, "bad record"},
		"a bit of a secret": {secrets, flip, "bad record"},
		"the log's end":     {log, func(data []byte) []byte { return data[:len(data)-100] }, "the log ends at message"},
		"the whole log":     {log, func([]byte) []byte { return nil }, "the log ends at message 0"},
		"its settings":      {"BERTH_LOG/meta.inf", flip, "BERTH_LOG"},
		"a newer mark": {"../../../berth.json", func(data []byte) []byte {
			return bytes.Replace(data, []byte(`"version": 1`), []byte(`"version": 9`), 1)
		}, "upgrade berth"},
	} {
		path := filepath.Join(streams, c.file)
		whole := home.Read(path)
		home.Write(path, string(c.spoil([]byte(whole))))
		spoilt := readTree(t, filepath.Join(streams, strings.Split(c.file, "/")[0]))
		contains(t, name, home.Exits(1, "up", "--fleet", "fleet.yaml", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0").Stderr, c.mention)
		equal(t, fmt.Sprint("the files after damage to ", name), readTree(t, filepath.Join(streams, strings.Split(c.file, "/")[0])), spoilt)
		home.Write(path, whole)
	}
	// Half a record after the last fact is what a power failure leaves, and no damage.
	whole := home.Read(filepath.Join(streams, log))
	home.Write(filepath.Join(streams, log), whole+whole[:40])
	home.Up("--fleet", "fleet.yaml")
	endedAs(t, home.Job("kept"), events.Succeeded, events.CodeCompleted, 1)
}

func TestAKeyIsFreeAfterTheAgeOfRetention(t *testing.T) {
	home := newHome(t, 1)
	home.Settings("retention: {age: 2s}\n")
	home.Up("--fleet", "fleet.yaml")
	first := home.Submit("--key", "nightly", "--", "echo", "first")
	berthtest.Await(t, "the job to expire", func() bool { return strings.Contains(home.Run("status", first).Stderr, "there is no job") })
	second := home.Submit("--key", "nightly", "--command", "echo second; "+idle)
	home.AwaitState(second, events.Running)
	berthtest.Await(t, "the new job's output alone", func() bool { return home.OK("logs", second) == "second\n" })
	equal(t, "whether it has the old ID", second == first, false)
}

func TestABackupCountsJobsAndFactsAsUsersDo(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	home.Up()
	home.Submit("--array", "0-99", "--paused", "--", "true")
	last := home.Submit("--paused", "--", "true")
	accepted := berthtest.Decode[events.Event](t, home.OK("events", "--job", last, "--type", "accepted"))
	summary := berthtest.JSON[struct{ Jobs, Sequence uint64 }](home, "backup", "stack.backup")
	if summary.Jobs != 101 || summary.Sequence < accepted.Sequence {
		t.Errorf("the backup has %+v, after fact %d", summary, accepted.Sequence)
	}
}
