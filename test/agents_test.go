package test

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

func TestOneCommandJoinsAHostUntilItIsRevoked(t *testing.T) {
	admin := newHome(t, 1)
	admin.Up("--without", "agent", "--tls")
	invited, host := changeUser(t, admin, "add", "--agent", "gpu-7"), berthtest.New(t)
	first := join(host, invited, "gpu-7").AwaitReady()
	id := admin.Submit("--command", untilFile("release"))
	admin.AwaitState(id, events.Running)
	contains(t, "the token on a second host", join(berthtest.New(t), invited, "gpu-7").Wait().Stderr, "has been used")

	// It starts again with nothing but its folder.
	first.Kill(syscall.SIGKILL)
	second := host.Agent("--name", "gpu-7", "--fleet", "own.yaml")
	again := changeUser(t, admin, "rotate", "--agent", "gpu-7")
	contains(t, "the agent's end", second.Wait().Stderr, "refuses this agent's credentials")
	third := join(host, again, "gpu-7").AwaitReady()
	admin.Write("release", "")
	admin.OK("wait", id)
	endedAs(t, admin.Job(id), events.Succeeded, events.CodeCompleted, 1)

	changeUser(t, admin, "remove", "--agent", "gpu-7")
	equal(t, "the exit code", third.Wait().Code, 1)
	contains(t, "a new start", host.Exits(1, "agent", "--name", "gpu-7", "--fleet", "own.yaml").Stderr, "refuses this agent's credentials")
	lacks(t, "the list", admin.OK("user", "list"), "gpu-7")
}

// asAgent is a stock client with an agent's credentials, or an invitation's.
type asAgent struct {
	*nats.Conn
	t *testing.T
}

func dialAgent(t *testing.T, url, user, password string) asAgent {
	t.Helper()
	conn, err := nats.Connect(url, nats.UserInfo(user, password))
	natstest.Must(t, err)
	t.Cleanup(conn.Close)
	return asAgent{conn, t}
}

func (a asAgent) ask(subject string, request any) string {
	a.t.Helper()
	data, isEncoded := request.([]byte)
	if !isEncoded {
		data = encode(a.t, request)
	}
	reply, err := a.Request(subject, data, berthtest.Deadline)
	if errors.Is(err, nats.ErrNoResponders) {
		return "nobody answers"
	}
	natstest.Must(a.t, err)
	return string(reply.Data)
}

func TestAnAgentSpeaksOnlyForItsOwnNode(t *testing.T) {
	admin := newHome(t, 1)
	admin.Settings("timeouts: {unreachable: 1s}")
	admin.Up("--without", "agent")
	processes, identities := map[string]*berthtest.Process{}, map[string]agent.Identity{}
	for _, name := range []string{"x", "y"} {
		host := berthtest.New(t)
		processes[name] = join(host, changeUser(t, admin, "add", "--agent", name), name).AwaitReady()
		identity, err := agent.ReadIdentity(filepath.Join(host.Path, "agents", name))
		natstest.Must(t, err)
		identities[name] = identity
	}
	processes["x"].Kill(syscall.SIGKILL)
	x, y := identities["x"], identities["y"]
	rogue := dialAgent(t, x.NATSURL, x.NATSUser, x.NATSPassword)
	overheard := natstest.Subscribe(t, rogue.Conn, ">")

	admin.Reading("secret-value").OK("secret", "set", "TOKEN")
	id := admin.Submit("--node-label", "host=y", "--secret", "TOKEN", "--command", "echo true; "+untilFile("release"))
	admin.AwaitState(id, events.Running)
	natstest.Must(t, rogue.Flush())
	equal(t, "the orders and facts that it has heard", len(drain(overheard)), 0)
	natstest.Must(t, overheard.Unsubscribe())

	task := output.TaskID{Job: id, Attempt: 1}
	ended := wire.Report{Node: "y", Tasks: []wire.TaskReport{{ID: task, Observation: attempts.Observation{Phase: attempts.Exited}}}}
	output := wire.Output{ID: task, FileEnd: 1 << 20, Output: []events.Output{{Data: []byte("forged\n")}}}
	natstest.Must(t, rogue.Publish(wire.AgentSubject(x.ID, wire.TopicTasks), encode(t, ended)))
	contains(t, "output", rogue.ask(wire.AgentSubject(x.ID, wire.TopicOutput), output.Encode()), "not output of a task that this agent should run")
	for _, subject := range []string{
		wire.AgentSubject(y.ID, wire.TopicTasks), wire.AgentSubject(y.ID, wire.TopicOutput), wire.OrderSubject(y.ID),
		"berth.query.default.user-a.jobs", "berth.enrol.default.user-a", "berth.output." + task.String(),
	} {
		equal(t, subject, rogue.ask(subject, ended), "nobody answers")
	}
	admin.Write("release", "")
	admin.OK("wait", id)
	equal(t, "the output", admin.OK("logs", id), "true\n")
	endedAs(t, admin.Job(id), events.Succeeded, events.CodeCompleted, 1)

	// Not even when the other is away, and has no tasks.
	processes["y"].Kill(syscall.SIGKILL)
	awaitNode(t, admin, "y", events.Unreachable)
	page := &wire.NodesPage{Total: 2, Nodes: []events.Node{{Machine: events.Machine{Name: "y"}}, {Machine: events.Machine{Name: "made-up"}}}}
	contains(t, "other nodes", rogue.ask(wire.AgentSubject(x.ID, wire.TopicHeartbeat), wire.Heartbeat{Revision: "r", Page: page}), `only the node x, not \"y\"`, `not \"made-up\"`)
	fleet := admin.Write("other.yaml", "nodes: [{name: y, cpu: 1, memory: 1GB}]")
	contains(t, "a simulated fleet", admin.Exits(1, "agent", "--name", "other", "--fleet", fleet).Stderr, "another agent has the node")
	equal(t, "the node", nodeStates(admin)["y"], events.Unreachable)

	// Nor can an invitation take its ID, although it has been revoked.
	changeUser(t, admin, "remove", "--agent", "y")
	ticket, err := auth.ParseTicket(changeUser(t, admin, "add", "--agent", "z").Token)
	natstest.Must(t, err)
	invited := dialAgent(t, x.NATSURL, ticket.Config.NATSUser, ticket.Config.NATSPassword)
	for _, taken := range []string{x.ID, y.ID} {
		contains(t, "an ID that is taken", invited.ask("berth."+ticket.Config.NATSUser, wire.Enrol{Agent: taken, Password: x.NATSPassword}), "that of another agent")
	}
}
