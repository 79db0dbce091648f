package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/docker"
	"github.com/berth/berth/internal/agent/supervisor"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/session"
	"github.com/berth/berth/internal/session/stream"
	"github.com/berth/berth/internal/support/json"
)

// lastWords is how long a session outlasts its task, so that its commands' last output and exit codes arrive.
const lastWords = time.Second

// takeSessions serves the sessions that gateways ask for. They have checked who may enter.
func (a *agent) takeSessions(ctx context.Context) (*nats.Subscription, error) {
	return a.Conn.Subscribe(wire.OpenSessionSubject(a.id), func(message *nats.Msg) {
		var asked wire.OpenSession
		var conn *stream.Conn
		err := json.Unmarshal(message.Data, &asked)
		if err == nil {
			conn, err = stream.Dial(a.Conn, wire.SessionSubjects(a.id, asked.ID))
		}
		if err != nil {
			a.Logger.Warn("a session could not be opened", "cause", err)
			return
		}
		go func() {
			if err := a.serveSession(ctx, conn, asked); err != nil {
				conn.Fail(err)
			}
			_ = conn.Close()
		}()
	})
}

var errTaskEnded = errors.New("its task has ended")

func (a *agent) serveSession(ctx context.Context, conn *stream.Conn, asked wire.OpenSession) (err error) {
	var entered enteredTask
	a.mu.Lock()
	if n := a.nodes[asked.Node]; n != nil && n.tasks[asked.Task] != nil {
		entered.task = n.tasks[asked.Task]
		entered.process = entered.task.process
	}
	a.mu.Unlock()
	if entered.process == nil {
		return errTaskEnded
	}
	t := entered.task
	if t.Needs.Container != nil {
		entered.container = &docker.Processes{Address: t.Docker, Container: a.containerName(t)}
	}
	if isRoot() { // the task's own note of its account does not outlast an agent
		if entered.account, err = a.accountOf(t.Needs); err != nil {
			return err
		}
	}
	go func() {
		select {
		case <-conn.Ended():
		case <-ctx.Done():
			conn.Fail(errors.New("its agent has stopped"))
		case <-t.gone:
			time.Sleep(lastWords)
			conn.Fail(errTaskEnded)
		}
	}()
	return session.Serve(ctx, conn, entered)
}

// enteredTask is a session.Task.
type enteredTask struct {
	task      *task
	process   *supervisor.Task
	account   *supervisor.Account
	container *docker.Processes // nil for a plain process
}

func (e enteredTask) Start(ctx context.Context, command session.Command) (session.Process, error) {
	if e.container != nil {
		return e.container.StartGuest(ctx, command)
	}
	return e.process.StartGuest(ctx, command)
}

func (e enteredTask) OpenInput(ctx context.Context) (session.Input, error) {
	return e.process.OpenInput(ctx)
}

// Dial serves containers too, since they are on the host's network.
func (e enteredTask) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	for _, loopback := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		if conn, err := e.account.Dial(ctx, netip.AddrPortFrom(loopback, port)); err == nil {
			return conn, nil
		}
	}
	return nil, fmt.Errorf("nothing listens on port %d of localhost on %s", port, e.task.Node)
}
