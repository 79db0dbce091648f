package test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// newTeams starts a stack with an admin, and a member of another team on a machine of their own.
func newTeams(t *testing.T) (admin, member *berthtest.Home) {
	t.Helper()
	return newUsers(t, "team-b")
}

// newUsers is newTeams with the member in any team.
func newUsers(t *testing.T, team string) (admin, member *berthtest.Home) {
	t.Helper()
	admin = newHome(t, 1)
	admin.Settings(berthtest.SharedAccount)
	admin.Up("--fleet", "fleet.yaml")
	return admin, logIn(t, changeUser(t, admin, "add", "user-b", "--team", team))
}

func TestNobodyGetsInWithoutCredentials(t *testing.T) {
	home := newStack(t, 1)
	config := home.Config()
	for what, login := range map[string]nats.Option{
		"anonymous": nats.Name("anonymous"), "no password": nats.UserInfo(config.NATSUser, ""), "the HTTP token": nats.UserInfo(config.NATSUser, config.Token),
	} {
		conn, err := nats.Connect(config.NATSURL, login)
		conn.Close()
		if !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("%s: want a refusal, got %v", what, err)
		}
	}
	contains(t, "a wrong password", home.With("NATS_PASSWORD=wrong").Exits(1, "jobs").Stderr, "refused the credentials", "berth env")
}

func TestAUserCanSpeakOnlyAsThemselves(t *testing.T) {
	admin, member := newTeams(t)
	user := dial(t, member)
	readUntil := dial(t, admin).subscribe("berth.event.>")
	request := encode(t, submitEvent("as-another", object{"command": "true"}))
	for _, subject := range []string{
		"berth.request.default.user-a", "berth.request.team-b.user-a", "berth.request.default.user-b", "berth.query.default.user-a.jobs",
		"berth.enrol.default.user-a", "berth.log.matcher.team-b.job.x", "$JS.API.INFO", "$JS.API.STREAM.INFO.BERTH_LOG", "$JS.API.STREAM.NAMES",
	} {
		// JetStream's own answer to an account without it is as good as none.
		reply, err := user.Request(subject, request, berthtest.Deadline)
		if !errors.Is(err, nats.ErrNoResponders) && (err != nil || !strings.Contains(string(reply.Data), "not enabled")) {
			t.Errorf("%s: want nobody to answer, got %v, %v", subject, reply, err)
		}
	}

	forged := encode(t, with(with(submitEvent("forged", object{"name": "x", "state": "succeeded"}), "type", events.TypeJobFinished), "subject", "x"))
	const factSubject = "berth.event.default.job.x"
	err := errors.Join(
		user.Publish(factSubject, forged), user.Publish("berth.log.launcher.default.job.x", forged),
		user.PublishRequest(user.requests, factSubject, []byte("a verdict sent where facts go")),
	)
	if err != nil {
		t.Fatal(err)
	}
	// What the event says of its team counts for nothing.
	id := user.request(nil, with(submitEvent("own", object{"command": "true"}), "team", "default")).Subject
	for _, message := range readUntil(endOf(id)) {
		contains(t, "the subject of a fact", message.Subject, "berth.event.team-b.")
	}
	lacks(t, "the log", admin.OK("events", "--all"), "forged", "as-another")
	job := admin.Job(id)
	equal(t, "the owner", job.Team+"/"+job.User, "team-b/user-b")
}

func TestAMemberSeesTheirTeamAndTheFleetOnly(t *testing.T) {
	admin, member := newTeams(t)
	readUntil := dial(t, member).subscribe("berth.event.>")
	admin.Reading("value").OK("secret", "set", "--shared", "PRIVATE_TOKEN")
	private := admin.Submit("--key", "same", "--name", "private", "--tag", "sweep", "--gpu", "4", "--command", "echo private; exec sleep 600")
	admin.AwaitState(private, events.Running)
	startAgent(admin, "joined")
	own := member.Submit("--key", "same", "--tag", "sweep", "--", "echo", "own")

	teams := map[string]bool{}
	for _, message := range readUntil(endOf(own)) {
		teams[strings.Split(message.Subject, ".")[2]] = true
	}
	equal(t, "the teams heard", teams, map[string]bool{"fleet": true, "team-b": true})
	for _, command := range []string{"events --all", "jobs --all", "gpus --json", "nodes --json", "secret list", "plan --json --gpu 8 --nodes 2 -- true", "cancel --tag sweep"} {
		lacks(t, command, member.OK(strings.Fields(command)...), private, "private", "PRIVATE_TOKEN")
	}
	for _, command := range []string{"status", "logs", "why", "cancel", "events --job"} {
		contains(t, command, member.Exits(1, append(strings.Fields(command), private)...).Stderr, "there is no job")
	}
	for _, path := range []string{"/v1/jobs/%s", "/v1/jobs/%s/why", "/v1/jobs/%s/output", "/v1/events?job=%s"} {
		equal(t, path, get(t, member, fmt.Sprintf(path, private)).status, http.StatusNotFound)
	}
	lacks(t, "the HTTP tail", get(t, member, "/v1/events?follow=false").body, private)
	member.Exits(1, "submit", "--secret", "PRIVATE_TOKEN", "--", "true")

	equal(t, "the other team's job", admin.Job(private).State, events.Running)
	equal(t, "what an admin sees", admin.OK("logs", own), "own\n")
}

func TestOnlyAnAdminEnrolsAnAgent(t *testing.T) {
	admin, member := newTeams(t)
	contains(t, "the refusal", member.Exits(1, "agent", "--fleet", member.Write("own.yaml", fleetOf("own", 1))).Stderr, "only an admin")
	contains(t, "the refusal", member.Exits(1, "serve", "matcher").Stderr, "use its BERTH_HOME")
	equal(t, "the nodes", nodeStates(admin), map[string]events.Health{"node-1": events.Ready})
}

func TestCredentialsAreForTheirOwnerAlone(t *testing.T) {
	home := newHome(t, 1).Under("bash", "-c", `umask 0; exec "$@"`, "bash")
	home.Up("--fleet", "fleet.yaml")
	startAgent(home, "more")
	holders := 0
	walkFiles(t, home.Path, func(path string, info fs.FileInfo) {
		if strings.Contains(home.Read(path), "password") {
			if filepath.Ext(path) == ".json" {
				holders++
			}
			equal(t, path, info.Mode(), 0o600)
		}
	})
	equal(t, "files with credentials: the stack's, the directory's copy, the client's and the agent's", holders, 4)
	if info, err := os.Stat(home.Path); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("BERTH_HOME is %v, %v", info, err)
	}
}

// listeners returns the addresses on which a process listens, in the kernel's hexadecimal.
func listeners(t *testing.T, home *berthtest.Home, pid int) (addresses []string) {
	t.Helper()
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	if err != nil || len(descriptors) == 0 {
		t.Fatalf("the descriptors of process %d cannot be listed: %v", pid, err)
	}
	sockets := map[string]bool{}
	for _, path := range descriptors {
		target, _ := os.Readlink(path) // it may have been closed
		sockets[target] = true
	}
	const listening = "0A"
	for line := range strings.Lines(home.Read("/proc/net/tcp") + home.Read("/proc/net/tcp6")) {
		if fields := strings.Fields(line); fields[3] == listening && sockets["socket:["+fields[9]+"]"] {
			address, _, _ := strings.Cut(fields[1], ":")
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func TestBerthListensOnLoopbackOnly(t *testing.T) {
	const loopback = "0100007F"
	home := newHome(t, 1)
	contains(t, "the defaults", home.OK("up", "--help"), `(default "127.0.0.1:4222")`, `(default "127.0.0.1:8422")`)
	up := home.Up("--fleet", "fleet.yaml", "--listen", "0", "--http", "0")
	equal(t, "up with ports alone", listeners(t, home, up.PID()), []string{loopback, loopback})
	equal(t, "a gateway", listeners(t, home, home.Serve("gateway", "--http", "0").PID()), []string{loopback})
	equal(t, "an agent", listeners(t, home, startAgent(home, "more").PID()), nil)
	local := home.Start("run", "--local", "--fleet", "fleet.yaml", "--command", "echo started; exec sleep 600")
	local.AwaitOutput("started")
	equal(t, "run --local", listeners(t, home, local.PID()), nil)
}
