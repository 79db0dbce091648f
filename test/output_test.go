package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestAFloodTakesRoomOnlyFromItself(t *testing.T) {
	admin := newHome(t, 5)
	admin.Settings("storage: {output: 12MB}")
	admin.Up("--fleet", "fleet.yaml")
	other := logIn(t, changeUser(t, admin, "add", "user-b", "--team", "team-b"))
	modest, modestBytes := berthtest.Flood(2 << 20)
	theirs := other.Submit("--command", modest)
	other.OK("wait", theirs)
	admin.OK("run", "--name", "small", "--", "echo", "kept")

	flood, floodBytes := berthtest.Flood(6 << 20)
	admin.OK("wait", admin.Submit("--name", "gang", "--nodes", "5", "--command", flood))
	for rank := range 5 {
		admin.Exits(0, "logs", "gang", "--rank", fmt.Sprint(rank)).ExpectEnds(t, floodBytes)
	}
	contains(t, "the gang's gaps", admin.Exits(0, "logs", "gang").Stderr, "[0] ", "[4] ", "storage.output")
	equal(t, "the other team's bytes", len(other.OK("logs", theirs)), modestBytes)
	equal(t, "the same team's small output", admin.OK("logs", "small"), "kept\n")

	// A gap is the same in a backup.
	restored := berthtest.New(t)
	admin.OK("backup", restored.Work+"/backup")
	restored.OK("restore", "backup")
	restored.Up("--without", "agent")
	restored.Exits(0, "logs", "gang", "--rank", "0").ExpectEnds(t, floodBytes)
}

func TestOutputThatIsAllGoneIsStatedWithItsSize(t *testing.T) {
	admin := newHome(t, 1)
	admin.Settings("storage: {output: 2MB}")
	admin.Up("--fleet", "fleet.yaml")
	other := logIn(t, changeUser(t, admin, "add", "user-b", "--team", "team-b"))
	other.OK("run", "--name", "oldest", "--", "echo", "kept")
	// None of these has a middle.
	script, size := berthtest.Flood(60_000)
	admin.OK("run", "--name", "early", "--command", script)
	admin.OK("submit", "--name", "many", "--array", "1-50", "--command", script)
	admin.OK("wait", "many")
	admin.OK("run", "--name", "late", "--command", script)

	gone := admin.Exits(0, "logs", "early")
	equal(t, "what is kept and missing", []int{len(gone.Stdout), gone.Missing()}, []int{0, size})
	equal(t, "the newest", len(admin.OK("logs", "late")), size)
	equal(t, "the other team's", other.OK("logs", "oldest"), "kept\n")
}

func TestExpiredJobsOutputGoesFirst(t *testing.T) {
	home := newHome(t, 1)
	home.Settings("storage: {output: 6MB}\nretention: {jobs: 2}")
	home.Up("--fleet", "fleet.yaml")
	script, size := berthtest.Flood(3 << 20)
	home.OK("run", "--name", "old", "--key", "old", "--command", script)
	berthtest.Await(t, "the job to expire", func() bool {
		home.OK("run", "--", "true")
		return home.Job("old").Expired
	})
	home.OK("run", "--name", "new", "--command", script)
	home.OK("run", "--", "head", "-c", "1M", "/dev/zero")
	equal(t, "the bytes kept", len(home.OK("logs", "new")), size)
}

func TestATaskPastItsLimitKeepsItsStartAndItsEnd(t *testing.T) {
	home := newHome(t, 1)
	home.Settings("limits: {output: 1MB}")
	home.Up("--fleet", "fleet.yaml")
	const limit = 1 << 20
	home.OK("run", "--name", "exact", "--", "head", "-c", fmt.Sprint(limit), "/dev/zero")

	script, size := berthtest.Flood(30 << 20)
	ran := home.Exits(3, "run", "--name", "loud", "--command", script+"; exit 3")
	ran.ExpectEnds(t, size)
	var logs berthtest.Result
	berthtest.Await(t, "the middle to go", func() bool {
		logs = home.Exits(0, "logs", "loud")
		return len(logs.Stdout) < limit*3/2
	})
	logs.ExpectEnds(t, size)
	contains(t, "logs", logs.Stderr, "limits.output")
	equal(t, "the bytes kept at the limit", len(home.OK("logs", "exact")), limit)
}

// endWithOutputUnsent has a job end while the stream takes nothing, and returns the stack that is then up.
func endWithOutputUnsent(t *testing.T, home *berthtest.Home) *berthtest.Process {
	t.Helper()
	up := home.Up("--fleet", "fleet.yaml")
	follower := home.Start("run", "--name", "job", "--gpu", "8", "--command", "echo early; "+untilFile("go")+"; echo late")
	follower.AwaitOutput("early")
	follower.Kill(syscall.SIGKILL)
	home.Settings("storage: {reserve: 1PB}")
	up = restart(home, up)
	home.Write("go", "")
	home.AwaitState("job", events.Succeeded)
	equal(t, "the free GPUs", freeGPUs(home), 8)
	return up
}

func TestGPUsAreFreeBeforeTheOutputArrivesAndReadersWaitForIt(t *testing.T) {
	home := newHome(t, 1)
	up := endWithOutputUnsent(t, home)
	readers := []*berthtest.Process{home.Start("logs", "job"), home.Start("logs", "--follow", "job")}
	for _, reader := range readers {
		reader.AwaitOutput("early")
	}
	home.Settings("")
	restart(home, up)
	for _, reader := range readers {
		result := reader.Wait()
		equal(t, "the output", []any{result.Code, result.Stdout, result.Missing()}, []any{0, "early\nlate\n", 0})
	}
}

func TestOutputThatDiesWithItsHostIsSaidToBeMissing(t *testing.T) {
	home := newHome(t, 1)
	endWithOutputUnsent(t, home).Kill(syscall.SIGKILL)
	home.Settings("timeouts: {unreachable: 1s, lost: 1s}")
	home.Up("--without", "agent")
	logs := home.Exits(0, "logs", "--follow", "job")
	equal(t, "the output", []any{logs.Stdout, logs.Missing()}, []any{"early\n", len("late\n")})
	contains(t, "the cause", logs.Stderr, "have not arrived from node")
}

func TestALostNodesOutputIsSaidToBeCut(t *testing.T) {
	home := newHome(t, 1)
	home.Settings("timeouts: {unreachable: 1s, lost: 1s}")
	up := home.Up("--fleet", "fleet.yaml")
	id := home.Submit("--command", "echo early; "+untilFile("go"))
	home.AwaitState(id, events.Running)
	berthtest.Await(t, "the first line", func() bool { return strings.Contains(home.OK("logs", id), "early") })
	up.Kill(syscall.SIGKILL)
	home.Up("--without", "agent")
	contains(t, "logs", home.Exits(0, "logs", id, "--follow", "--attempt", "1").Stderr, "lost sight of the task")
	home.Write("go", "")
}

func TestACloudTaskPastItsLimitKeepsItsStartAndItsEnd(t *testing.T) {
	home, _ := leptonHome(t)
	home.Settings(home.Read(home.Path+"/config.yaml") + "limits: {output: 1MB}\n")
	home.Up("--fleet", "fleet.yaml")
	const lines, lineBytes = 3000, 1001
	id := submitToLepton(home, "--command", fmt.Sprintf("echo first; seq -f %%0%d.0f %d; echo last", lineBytes-1, lines))
	home.OK("wait", id)
	berthtest.Await(t, "the middle to go", func() bool { return home.Exits(0, "logs", id).Missing() > 0 })
	home.Exits(0, "logs", id).ExpectEnds(t, lines*lineBytes+len("first\nlast\n"))
}
