package test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// issued is what berth user add and rotate print.
type issued struct {
	events.AccountChanged
	Command, Token string
}

func changeUser(t *testing.T, admin *berthtest.Home, args ...string) issued {
	t.Helper()
	result := berthtest.JSON[issued](admin, append([]string{"user"}, args...)...)
	equal(t, "the warnings", result.Warnings, nil)
	return result
}

// logIn runs the printed command on a machine of the user's own.
func logIn(t *testing.T, user issued) *berthtest.Home {
	t.Helper()
	machine := berthtest.New(t)
	machine.OK(strings.Fields(user.Command)[1:]...)
	return machine
}

// join runs the printed command on a new host, which offers one simulated node.
func join(host *berthtest.Home, agent issued, node string) *berthtest.Process {
	fleet := host.Write("own.yaml", "nodes: [{name: "+node+", cpu: 4, memory: 8GB, labels: {host: "+node+"}}]")
	return host.Start(append(strings.Fields(agent.Command)[1:], "--fleet", fleet)...)
}

// expectCutOff checks that all which a user has open ends with a change, and that their credentials work on no server.
func expectCutOff(t *testing.T, member *berthtest.Home, change func()) {
	t.Helper()
	config := member.Config()
	logIn := func(server string) (*nats.Conn, error) {
		return nats.Connect(server, append(config.NATSOptions(), nats.NoReconnect())...)
	}
	servers := map[string]*nats.Conn{}
	for server := range strings.SplitSeq(config.NATSURL, ",") {
		conn, err := logIn(server)
		natstest.Must(t, err)
		t.Cleanup(conn.Close)
		servers[server] = conn
	}
	stream := open(t, member, http.MethodGet, "/v1/events", nil, "")
	equal(t, "the stream before", stream.StatusCode, http.StatusOK)

	change()
	for server, conn := range servers {
		if conn.Flush() == nil {
			t.Errorf("the connection to %s is still open", server)
		}
		again, err := logIn(server)
		again.Close()
		if !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("%s: want a refusal, got %v", server, err)
		}
	}
	if _, err := io.ReadAll(stream.Body); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the stream has not ended: %v", err)
	}
	equal(t, "the token", get(t, member, "/v1/jobs").status, http.StatusUnauthorized)
}

func TestARevokedUserIsOutAtOnceAndStaysOut(t *testing.T) {
	admin := newHome(t, 1)
	admin.Settings(berthtest.SharedAccount)
	up := admin.Up("--fleet", "fleet.yaml")
	first := logIn(t, changeUser(t, admin, "add", "user-b", "--team", "team-b"))
	id := first.Submit("--command", untilFile("release"))
	tail := first.Start("events", "--all", "--follow")
	tail.AwaitOutput(id)

	var rotated issued
	expectCutOff(t, first, func() { rotated = changeUser(t, admin, "rotate", "user-b") })
	contains(t, "the tail's end", tail.Wait().Stderr, "revoked")
	second := logIn(t, rotated)
	second.AwaitState(id, events.Running)
	expectCutOff(t, second, func() { changeUser(t, admin, "remove", "user-b") })

	kept := berthtest.New(t)
	kept.Reading(admin.OK("user", "add", "user-c")).OK("login", "-")
	up.Kill(syscall.SIGKILL)
	admin.Up("--fleet", "fleet.yaml")
	second.Exits(1, "jobs")
	kept.OK("jobs")
	equal(t, "the job of the removed user", admin.Job(id).State, events.Running)
	config := kept.Config()
	walkFiles(t, admin.Path, func(path string, _ fs.FileInfo) {
		lacks(t, path, admin.Read(path), config.NATSPassword, config.Token)
	})
	lacks(t, "the server's own output", up.Stderr(), config.NATSPassword, config.Token)
}

func TestAChangeOfAccountsRefusesNobodyWhoIsLoggingIn(t *testing.T) {
	admin := newHome(t, 1)
	admin.Up("--fleet", "fleet.yaml")
	config := admin.Config()
	halfway, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(config.NATSURL, "nats://"))
	natstest.Must(t, err)
	defer func() { _ = halfway.Close() }()
	lines := bufio.NewScanner(halfway)
	lines.Scan() // the server's greeting

	berth, err := client.Connect(config)
	natstest.Must(t, err)
	defer berth.Close()
	_, err = berth.ChangeAccount(t.Context(), client.WithNewCredentials(events.AccountChange{Action: events.AccountAdd, Name: "user-b", Team: "team-b"}))
	natstest.Must(t, err)
	_, _ = fmt.Fprintf(halfway, "CONNECT {\"verbose\":false,\"user\":%q,\"pass\":%q}\r\nPING\r\n", config.NATSUser, config.NATSPassword)
	// A server waits only so long for a login, which on a busy machine may pass first.
	lines.Scan()
	if lines.Text() != "PONG" && !strings.Contains(lines.Text(), "Authentication Timeout") {
		t.Errorf("the login got %q", lines.Text())
	}
}

func TestOnlyAdminsChangeAccountsAndOneAlwaysStays(t *testing.T) {
	admin, member := newTeams(t)
	for _, command := range []string{"list", "add user-c", "add --agent gpu-7", "set user-b --admin", "rotate user-a", "remove user-a"} {
		contains(t, command, member.Exits(1, strings.Fields("user "+command)...).Stderr, "only an admin")
	}
	equal(t, "over HTTP", get(t, member, "/v1/accounts").status, http.StatusForbidden)
	part := get(t, admin, "/v1/accounts?skip=1&limit=1").body
	equal(t, "a part of "+part, []int{strings.Count(part, `"kind"`), strings.Count(part, `"user-b"`)}, []int{1, 1})
	equal(t, "a negative part", get(t, admin, "/v1/accounts?skip=-1").status, http.StatusBadRequest)
	contains(t, "recover", member.Exits(1, "user", "recover").Stderr, "needs the BERTH_HOME")
	for command, want := range map[string]string{
		"remove user-a": "the last admin", "set user-a --admin=false": "the last admin", "add user-b": "already", "rotate nobody": "no user",
		"add User.B": "cannot name a user", "add user-c --team *": "cannot name a team", "add user-c --team fleet": "reserved", "remove --agent _up": "--without agent",
	} {
		contains(t, command, admin.Run(strings.Fields("user "+command)...).Stderr, want)
	}

	// One who is an admin no longer loses the tails that were open.
	changeUser(t, admin, "set", "user-b", "--admin")
	user, stream := dial(t, member), open(t, member, http.MethodGet, "/v1/events", nil, "")
	readUntil := user.subscribe("berth.event.>")
	readUntil(endOf(admin.Submit("--", "true")))
	changeUser(t, admin, "set", "user-b", "--admin=false")
	private := admin.Submit("--", "true")
	admin.OK("wait", private)
	streamed, _ := io.ReadAll(stream.Body) // it is cut off
	lacks(t, "the HTTP tail", string(streamed), private)
	berthtest.Await(t, "the client to connect again", func() bool { return user.Stats().Reconnects > 0 && user.Flush() == nil })
	private = admin.Submit("--", "true")
	for _, message := range readUntil(endOf(member.Submit("--", "true"))) {
		lacks(t, "the NATS tail", message.Subject, private)
	}
}

func TestTheOperatorCanChangeTheirOwnLoginAndGetBackIn(t *testing.T) {
	operator := newHome(t, 1)
	up := operator.Up("--fleet", "fleet.yaml")
	expectCutOff(t, berthtest.New(t).With(operator.Credentials()...), func() { changeUser(t, operator, "rotate", berthtest.User) })
	changeUser(t, operator, "set", berthtest.User, "--team", "team-a")
	up.Kill(syscall.SIGTERM)
	up = operator.Up("--fleet", "fleet.yaml", "--without", "matcher")
	operator.Serve("matcher")
	equal(t, "the team", operator.Job(operator.Submit("--", "true")).Team, "team-a")

	changeUser(t, logIn(t, changeUser(t, operator, "add", "user-b", "--admin")), "remove", berthtest.User)
	up.Kill(syscall.SIGTERM)
	operator.Up("--fleet", "fleet.yaml")
	operator.Exits(1, "jobs")
	changeUser(t, operator, "recover")
	changeUser(t, operator, "remove", "user-b")
}

func TestOnlyTheDirectorySaysWhoMayLogIn(t *testing.T) {
	home := newHome(t, 1)
	home.Write(filepath.Join(home.Path, "accounts.json"), `{"version": 1, "service_password": "services", "secret_key": "key",
		"users": [{"name": "user-a", "team": "default", "admin": true, "password": "password-a", "token": "token-a"},
			{"name": "user-b", "team": "team-b", "admin": false, "password": "password-b", "token": ""}],
		"agents": [{"name": "old", "id": "aaaaaaaaaaaaaaaa", "password": "password-c"}]}`)
	up := home.Up("--without", "agent")
	host := berthtest.New(t)
	host.Write(filepath.Join(host.Path, "agents", "old", "agent.json"), `{"version": 1, "id": "aaaaaaaaaaaaaaaa", "nats_url": "`+home.Config().NATSURL+`",
		"nats_user": "agent.aaaaaaaaaaaaaaaa", "nats_password": "password-c"}`)
	host.Settings(berthtest.SharedAccount)
	startAgent(host, "old")
	home.OK("run", "--", "true")
	equal(t, "the first token", get(t, home.With("BERTH_TOKEN=token-a"), "/v1/jobs").status, http.StatusOK)
	equal(t, "no token", send(t, home, http.MethodGet, "/v1/jobs", headers{"Authorization": "Bearer "}, "").status, http.StatusUnauthorized)
	member := berthtest.New(t).With(home.Credentials()...).With("NATS_USER=user-b", "NATS_PASSWORD=password-b", "BERTH_TEAM=team-b", "BERTH_USER=user-b")
	contains(t, "a user who is only in the file", member.Exits(1, "jobs").Stderr, "refused the credentials")
	contains(t, "the stack's log", up.Stderr(), "add others with berth user add")

	changeUser(t, logIn(t, changeUser(t, home, "add", "user-c", "--admin")), "remove", "user-a")
	up.Kill(syscall.SIGTERM)
	home.Up("--without", "agent")
	contains(t, "a user who is still in the file", home.Exits(1, "jobs").Stderr, "refused the credentials")
}

// expectAccountFacts waits for the log to have so many facts about accounts, and compares them.
func expectAccountFacts(t *testing.T, admin *berthtest.Home, want []string) {
	t.Helper()
	var got []string
	berthtest.Await(t, "the facts about accounts", func() bool {
		got = nil
		for _, fact := range admin.Facts("--all") {
			if update, ok := fact.Data.(*events.AccountUpdated); ok {
				got = append(got, update.Action+" "+update.Kind+" "+update.Name+" by "+update.By)
			}
		}
		return len(got) >= len(want)
	})
	equal(t, "the facts about accounts", got, want)
}

func TestChangesOfAccountsAreFactsForAdminsWithoutCredentials(t *testing.T) {
	admin, member := newTeams(t)
	heardByMember, heardByAdmin := dial(t, member).subscribe("berth.event.>"), dial(t, admin).subscribe("berth.event.>")
	changeUser(t, admin, "add", "user-c", "--team", "team-b")
	changeUser(t, admin, "set", "user-c", "--admin")
	login := logIn(t, changeUser(t, admin, "rotate", "user-c")).Config()
	changeUser(t, admin, "remove", "user-c")
	join(berthtest.New(t), changeUser(t, admin, "add", "--agent", "gpu-7"), "gpu-7").AwaitReady()
	changeUser(t, admin, "rotate", "--agent", "gpu-7")
	changeUser(t, admin, "remove", "--agent", "gpu-7")

	by := " by " + berthtest.User
	want := []string{
		"add user " + berthtest.User + " by ", "add agent _up by ", "add user user-b" + by,
		"add user user-c" + by, "set user user-c" + by, "rotate user user-c" + by, "remove user user-c" + by,
		"add agent gpu-7" + by, "join agent gpu-7 by ", "rotate agent gpu-7" + by, "remove agent gpu-7" + by,
	}
	expectAccountFacts(t, admin, want)
	lacks(t, "the log", admin.OK("events", "--all", "--json"), login.NATSPassword, login.Token, "$2a$", "hash", "digest")

	last := member.Submit("--gpu", "1", "--", "true")
	heard := func(messages []*nats.Msg) bool {
		return slices.ContainsFunc(messages, func(m *nats.Msg) bool { return strings.Contains(m.Subject, ".account.") })
	}
	equal(t, "whether an admin hears them", heard(heardByAdmin(endOf(last))), true)
	equal(t, "whether a member hears them", heard(heardByMember(endOf(last))), false)
	lacks(t, "a member's tail", member.OK("events", "--all", "--json")+get(t, member, "/v1/events?follow=false").body, "user-c", "berth.account.")
}

func TestRepliesReachOnlyTheirCaller(t *testing.T) {
	admin, member := newUsers(t, "default")
	listener, caller := dial(t, member), dial(t, admin)
	overheard := natstest.Subscribe(t, listener.Conn, ">")
	inbox := natstest.Subscribe(t, caller.Conn, "_INBOX.known")
	natstest.Must(t, caller.PublishRequest("berth.query.default.user-a.jobs", inbox.Subject, nil))
	natstest.Next[events.QueryReply](t, inbox)

	// Nor can a reply be steered to another's inbox, subject or facts, or a header reach the log.
	forged := encode(t, submitEvent("forged", object{"command": "true"}))
	for _, reply := range []string{inbox.Subject, caller.requests, "berth.log.intake.default.job.x", "$KV.BERTH_DIRECTORY.directory", "$JS.API.STREAM.DELETE.BERTH_LOG"} {
		natstest.Must(t, listener.PublishRequest("berth.query.default.user-b.jobs", reply, nil))
		natstest.Must(t, listener.PublishRequest(reply, "_INBOX.own", forged))
	}
	id := listener.request(nats.Header{"Nats-Rollup": {"all"}, "Nats-Expected-Last-Msg-Id": {"x"}, "Nats-Request-Info": {`{"user":"user-a"}`}}, submitEvent("own", object{"command": "true"})).Subject
	admin.OK("wait", id)
	natstest.Must(t, errors.Join(listener.Flush(), caller.Flush()))
	var owners []string
	for _, job := range berthtest.JSON[[]events.Job](admin, "jobs", "--all") {
		owners = append(owners, job.User)
	}
	equal(t, "the jobs' owners", owners, []string{"user-b"})
	equal(t, "the first fact", admin.Facts("--all")[0].Sequence, uint64(1))
	equal(t, "the accounts", len(berthtest.JSON[[]json.RawMessage](admin, "user", "list")), 3)
	equal(t, "more in the caller's inbox", len(drain(inbox)), 0)
	// The listener hears itself, and so two messages for that inbox; a third would be the caller's answer.
	heard := 0
	for _, message := range drain(overheard) {
		lacks(t, "a subject", message.Subject, "user-a.jobs")
		if message.Subject == inbox.Subject {
			heard++
		}
	}
	equal(t, "messages overheard for that inbox", heard, 2)
}

// drain returns what a subscription has got so far.
func drain(subscription *nats.Subscription) (messages []*nats.Msg) {
	for waiting, _, _ := subscription.Pending(); waiting > 0; waiting-- { // one that is closed has none
		if message, err := subscription.NextMsg(berthtest.Deadline); err == nil {
			messages = append(messages, message)
		}
	}
	return messages
}
