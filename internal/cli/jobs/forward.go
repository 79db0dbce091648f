package jobs

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/session"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// forwardedPort is a port of this machine that leads to one of a task's, by its name or number.
type forwardedPort struct {
	net.Listener
	remote string
}

// arrival is a connection to a forwarded port.
type arrival struct {
	net.Conn
	remote string
}

func (a *app) forward() *cobra.Command {
	command := &cobra.Command{
		Use:   "forward JOB [LOCAL:]PORT...",
		Short: "Reach a running job's ports from this machine",
		Long: `Listen on LOCAL, on this machine's loopback address, and pass each connection on to PORT on the
job's node. PORT is a number, or a name from the job's ports. Without LOCAL, a number is the same here,
and a name gets any free port. It waits for a job that is queued, follows it to its next attempt, and
ends with it.`,
		Example: "  berth forward lab 8888:web\n  berth forward llama 6006",
		Args:    console.Arguments(2, 64, "a job and its ports"),
	}
	rank := rankFlag(command)
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		job, err := berth.Job(ctx, args[0])
		if err != nil {
			return err
		}
		arrivals := make(chan arrival)
		for _, text := range args[1:] {
			port, err := listenFor(job, text)
			if err != nil {
				return err
			}
			defer func() { _ = port.Close() }()
			go port.accept(ctx, arrivals)
			a.Printf("%s leads to port %s of job %s", port.Addr(), port.remote, job.ID)
		}
		return a.keepForwarding(ctx, berth, events.SessionQuery{Job: job.ID, Rank: *rank, Purpose: "forward"}, arrivals)
	})
	return command
}

func listenFor(job events.Job, text string) (port forwardedPort, err error) {
	local, remote, hasLocal := strings.Cut(text, ":")
	if !hasLocal {
		local, remote = "0", text
	}
	_, isNumber := events.PortNumber(remote)
	if isNumber && !hasLocal {
		local = remote
	}
	if _, isNumber := events.PortNumber(local); !isNumber && local != "0" {
		return port, console.Usagef("%q is not LOCAL:PORT, like 8888:web or 8888:80", text)
	}
	if !isNumber && !slices.Contains(job.Spec.Ports, remote) {
		return port, console.Usagef("job %s has no port %q; give a number, or a name that berth status lists",
			job.ID, remote)
	}
	port.remote = remote
	port.Listener, err = net.Listen("tcp", net.JoinHostPort("127.0.0.1", local))
	return port, err
}

func (p forwardedPort) accept(ctx context.Context, arrivals chan<- arrival) {
	isOpen := func(err error) bool { return !errors.Is(err, net.ErrClosed) }
	for {
		conn, err := retry.While(ctx, isOpen, reconnectPause, p.Accept)
		if err != nil {
			return
		}
		select {
		case arrivals <- arrival{conn, p.remote}:
		case <-ctx.Done():
			_ = conn.Close()
		}
	}
}

// keepForwarding holds one session at a time. A connection that arrives between two waits for the next.
func (a *app) keepForwarding(
	ctx context.Context,
	berth *client.Client,
	q events.SessionQuery,
	arrivals <-chan arrival,
) error {
	var said string
	sayOnce := func(err error, _ time.Duration) {
		if err.Error() != said {
			said = err.Error()
			a.Notef("%s; trying again", said)
		}
	}
	open := func() (*session.Client, error) { return session.Open(ctx, berth, q) }
	for opened := false; ; opened = true {
		entered, err := retry.While(ctx, mayPass, reconnectPause, open, backoff.WithNotify(sayOnce))
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // an interrupt is how a forward is ended
		case opened && hasEnded(err):
			a.Notef("%v", err)
			return nil
		case err != nil:
			return err
		}
		a.Notef("connected to %s", entered.Task.Node)
		said = ""
		for isOpen := true; isOpen; {
			select {
			case next := <-arrivals:
				go a.pass(entered, next)
			case <-entered.Ended():
				isOpen = false
			}
		}
		if ctx.Err() == nil {
			sayOnce(entered.Err(), 0)
		}
	}
}

func (a *app) pass(entered *session.Client, from arrival) {
	number, isNumber := events.PortNumber(from.remote)
	if !isNumber {
		number = entered.Task.Ports[from.remote]
	}
	to, err := entered.Dial(number)
	if err != nil {
		a.Notef("%v", err)
		_ = from.Close()
		return
	}
	session.Splice(to, from.Conn)
}

func describePorts(task events.Task) string {
	var ports []string
	for _, name := range slices.Sorted(maps.Keys(task.Ports)) {
		if _, isNumber := events.PortNumber(name); !isNumber {
			name += "=" + strconv.Itoa(task.Ports[name])
		}
		ports = append(ports, name)
	}
	return strings.Join(ports, ", ")
}
