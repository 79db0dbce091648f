package test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

// These tests are about what becomes of a user's things when their account changes.

func TestANewUserGetsNothingOfTheOneWhoHadTheName(t *testing.T) {
	admin, old := newTeams(t)
	old.Reading("old-secret").OK("secret", "set", "TOKEN")
	old.Reading("shared-secret").OK("secret", "set", "SHARED", "--shared")
	ended := old.With("CLOUD_KEY=old-variable").Submit("--key", "nightly", "--workdir", admin.Work, "--", "true")
	old.OK("wait", ended)
	left := old.Submit("--after", old.Submit("--command", untilFile("release")), "--secret", "TOKEN", "--command", "echo $TOKEN > taken")
	changeUser(t, admin, "remove", "user-b")

	newcomer := logIn(t, changeUser(t, admin, "add", "user-b", "--team", "team-b"))
	equal(t, "the secrets", berthtest.JSON[[]events.Secret](newcomer, "secret", "list"), []events.Secret{{Name: "SHARED", User: "user-b", Shared: true}})
	contains(t, "a job with the old secret", newcomer.Exits(1, "submit", "--secret", "TOKEN", "--", "true").Stderr, "no secret TOKEN")
	contains(t, "a rerun with the old variables", newcomer.Exits(1, "rerun", ended).Stderr, "earlier user")
	own := newcomer.Submit("--key", "nightly", "--workdir", admin.Work, "--", "true")
	if own == ended {
		t.Error("the old user's key has given the old job")
	}
	equal(t, "the newcomer's own key", newcomer.Submit("--key", "nightly", "--workdir", admin.Work, "--", "true"), own)

	newcomer.Reading("new-secret").OK("secret", "set", "TOKEN")
	equal(t, "the new secret", newcomer.OK("run", "--secret", "TOKEN", "--command", "echo $TOKEN"), "new-secret\n")
	old.Write("release", "")
	admin.AwaitState(left, events.Failed)
	equal(t, "whether the old user's job has got it", old.Exists("taken"), false)
}

func TestAUserWhoIsMovedCarriesOnInTheNewTeam(t *testing.T) {
	admin, member := newTeams(t)
	byVariables, program := berthtest.New(t).With(member.Credentials()...), member.Client()
	changeUser(t, admin, "set", "user-b", "--team", "team-c")
	for _, home := range []*berthtest.Home{member, byVariables} {
		equal(t, "a new job's team", home.Job(home.Submit("--", "true")).Team, "team-c")
	}
	contains(t, "the login", member.OK("env"), "BERTH_TEAM=team-c")
	jobs, err := program.Jobs(t.Context(), events.JobsQuery{All: true})
	natstest.Must(t, err)
	equal(t, "the jobs that a running program sees", len(jobs), 2)
}

func TestAConnectionWhoseStreamWasCutOffFailsNoLaterRequest(t *testing.T) {
	admin, member := newTeams(t)
	transport := &http.Transport{MaxConnsPerHost: 1}
	defer transport.CloseIdleConnections()
	ask := func(home *berthtest.Home, path string) *http.Response {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, home.Config().HTTPURL+path, nil)
		natstest.Must(t, err)
		request.Header.Set("Authorization", "Bearer "+home.Config().Token)
		answer, err := transport.RoundTrip(request)
		natstest.Must(t, err)
		return answer
	}
	id := admin.Submit("--", "true")
	stream := ask(member, "/v1/events")
	changeUser(t, admin, "rotate", "user-b")
	_, _ = io.Copy(io.Discard, stream.Body) // it is cut off
	natstest.Must(t, stream.Body.Close())
	for _, path := range []string{"/v1/jobs", "/v1/jobs/" + id, "/v1/nodes"} {
		answer := ask(admin, path)
		_, err := io.Copy(io.Discard, answer.Body)
		natstest.Must(t, errors.Join(err, answer.Body.Close()))
		equal(t, path, answer.StatusCode, http.StatusOK)
	}
}

func TestARestoreRunsNothingTwiceAndLetsNobodyBackIn(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	revoked, replaced := logIn(t, changeUser(t, home, "add", "user-b")), logIn(t, changeUser(t, home, "add", "user-c"))
	replaced.Reading("old-secret").OK("secret", "set", "TOKEN")
	running := home.Submit("--gpu", "8", "--command", "echo running >> runs; "+untilFile("release"))
	home.AwaitState(running, events.Running)
	queued := home.Submit("--gpu", "8", "--requeue=false", "--command", "echo queued >> runs")
	home.OK("backup", "stack.backup")

	home.Write("release", "")
	home.OK("wait", running, queued)
	changeUser(t, home, "remove", "user-b")
	changeUser(t, home, "remove", "user-c")
	newcomer := logIn(t, changeUser(t, home, "add", "user-c"))
	up.Kill(syscall.SIGTERM)

	elsewhere := berthtest.New(t)
	contains(t, "a restore to a new home", elsewhere.OK("restore", filepath.Join(home.Work, "stack.backup")), "revoked since", "user-b")
	natstest.Must(t, os.RemoveAll(filepath.Join(home.Path, "nats")))
	contains(t, "the restore", home.OK("restore", "stack.backup"), running, queued, "paused")
	home.Up("--fleet", "fleet.yaml")
	for _, id := range []string{running, queued} {
		home.AwaitJob(id, "be paused", func(job events.Job) bool { return job.State == events.Queued && job.Paused })
	}
	home.OK("run", "--gpu", "8", "--", "true")
	equal(t, "the runs", home.Read("runs"), "running\nqueued\n")
	revoked.Exits(1, "jobs")
	replaced.Exits(1, "jobs")
	equal(t, "the newcomer's secrets", len(berthtest.JSON[[]events.Secret](newcomer, "secret", "list")), 0)
	home.OK("resume", queued)
	home.OK("wait", queued)
}

func TestANewUserGetsNeitherTheUserIDNorTheAgentOfTheOneWhoHadTheName(t *testing.T) {
	operator := newHome(t, 1)
	operator.Up("--fleet", "fleet.yaml")
	admin := logIn(t, changeUser(t, operator, "add", "user-c", "--admin"))
	ask := []string{"run", "--workdir", "/", "--", "id", "-u"}
	for name, old := range map[string]*berthtest.Home{berthtest.User: operator, "user-b": logIn(t, changeUser(t, admin, "add", "user-b"))} {
		before := old.Run(ask...)
		changeUser(t, admin, "remove", name)
		// Without root there is one user ID, and whoever may not have it is refused.
		if after := logIn(t, changeUser(t, admin, "add", name)).Run(ask...); after.Code == 0 && after.Stdout == before.Stdout {
			t.Errorf("the new %s runs as the user ID %s too", name, after.Stdout)
		} else if isRoot := os.Geteuid() == 0; isRoot && (before.Code != 0 || after.Code != 0) {
			t.Errorf("%s: %s, and then %s", name, before, after)
		}
	}
}
