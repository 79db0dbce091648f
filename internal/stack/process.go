package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/support/gcpace"
	"github.com/berth/berth/internal/support/netaddr"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// waitPause lies between two tries to reach a server that is not ready. A process waits for as long as that
// takes, so that processes can start in any order.
const waitPause = 250 * time.Millisecond

// Process is what every long-running command has.
type Process struct {
	Home     string
	Settings config.Settings
	// NATSURL names an external server, and wins over the settings.
	NATSURL string
	Getenv  func(string) string
	Logger  *slog.Logger
	// Tracing is nil unless spans are exported.
	Tracing *telemetry.Tracing
}

// external returns the server that the flag or the settings name, if either does.
func (p Process) external() (client.Config, bool) {
	given := p.Settings.NATS
	config := client.Config{
		NATSURL:      cmp.Or(p.NATSURL, given.URL),
		NATSUser:     given.User,
		NATSPassword: given.Password,
		NATSCreds:    cmp.Or(given.Credentials, p.Getenv("NATS_CREDS")),
		NATSCA:       cmp.Or(given.CA, p.Getenv("NATS_CA")),
	}
	if config.NATSUser == "" {
		config.NATSUser = p.Getenv("NATS_USER")
		config.NATSPassword = p.Getenv("NATS_PASSWORD")
	}
	return config, config.NATSURL != ""
}

// target returns the server for a process that has none of its own: the external one, else
// the one that a client would use.
func (p Process) target() (client.Config, error) {
	known, err := client.LoadConfig(p.Getenv)
	config, isExternal := p.external()
	if !isExternal {
		return known, err
	}
	config.Team = cmp.Or(known.Team, client.DefaultTeam)
	config.User = cmp.Or(known.User, client.DefaultUser(p.Getenv))
	if config.NATSUser == "" && config.NATSCreds == "" {
		config.NATSUser = known.NATSUser
		config.NATSPassword = known.NATSPassword
		if known.OwnServer {
			config.NATSCA = cmp.Or(config.NATSCA, known.NATSCA)
		}
	}
	return config, nil
}

// connect waits for a server that is not up yet.
func (p Process) connect(
	ctx context.Context, name string, config client.Config, options ...nats.Option,
) (*nats.Conn, error) {
	options = append(p.connectionOptions(ctx, name), options...)
	dial := func() (*nats.Conn, error) { return config.Dial(options...) }
	warning := p.warnOnce("waiting for NATS", "at", config.Servers())
	conn, err := retry.While(ctx, isUnreachable, waitPause, dial, warning)
	if err != nil && !errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("connect to NATS at %s: %w", config.Servers(), err)
	}
	return conn, err
}

func isUnreachable(err error) bool {
	_, failedToDial := errors.AsType[*net.OpError](err)
	return failedToDial || errors.Is(err, nats.ErrNoServers)
}

func (p Process) connectionOptions(ctx context.Context, name string) []nats.Option {
	return []nats.Option{
		nats.Name("berth " + name),
		// What is sent while there is no connection must not arrive minutes later. Every sender repeats itself.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(10 * time.Second),
		// A write to a server that has gone silent holds the whole connection up.
		nats.FlusherTimeout(10 * time.Second),
		nats.ReconnectOnFlusherError(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil && ctx.Err() == nil {
				p.Logger.Warn("lost the connection to NATS", "cause", err)
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { p.Logger.Info("connected to NATS again") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			p.Logger.Warn("NATS reports an error", "cause", err)
		}),
	}
}

// warnOnce logs the first failure of a retry.
func (p Process) warnOnce(message string, attributes ...any) backoff.RetryOption {
	var once sync.Once
	return backoff.WithNotify(func(err error, _ time.Duration) {
		once.Do(func() { p.Logger.Warn(message, append(attributes, "cause", err)...) })
	})
}

// awaitJetStream tries again while a server restarts or a cluster elects its leaders.
func awaitJetStream[T any](ctx context.Context, p Process, conn *nats.Conn, try func() (T, error)) (T, error) {
	isTransient := func(err error) bool { return streams.IsTransient(conn, err) }
	return retry.While(ctx, isTransient, waitPause, try, p.warnOnce("waiting for JetStream"))
}

func (p Process) openLog(ctx context.Context, conn *nats.Conn) (*eventlog.Log, error) {
	gcpace.Start(p.Getenv, gcpace.Services)
	keepThreadsFree(p.Getenv)
	defer gcpace.Loading()()
	open := func() (*eventlog.Log, error) { return eventlog.Open(ctx, conn, Kinds.Rules()) }
	log, err := awaitJetStream(ctx, p, conn, open)
	if err == nil {
		p.warn(log.Warnings())
	}
	return log, err
}

func (p Process) warn(warnings []string) {
	for _, warning := range warnings {
		p.Logger.Warn(warning)
	}
}

// openMonitor also serves it at the address of --health, unless that is empty.
func (p Process) openMonitor(address string) (monitor *telemetry.Monitor, stop func(), err error) {
	monitor = telemetry.NewMonitor(p.Tracing)
	if address == "" {
		return monitor, func() {}, nil
	}
	listener, err := netaddr.Listen("--health", address, "")
	if err != nil {
		return nil, nil, err
	}
	p.Logger.Info("serving health and metrics", "at", netaddr.URL("http", listener.Addr()))
	return monitor, monitor.Serve(listener), nil
}

// room returns an error while the embedded server's disk is too full for new work. It knows of no other disk.
func (p Process) room() error { return natsserver.FolderOf(p.Home).Room(p.reserve()) }

func (p Process) reserve() events.Size {
	return cmp.Or(p.Settings.Storage.Reserve, natsserver.DefaultReserve)
}

// ignoreInterrupt hides the error of a start that was interrupted.
func ignoreInterrupt(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// keepThreadsFree has the kernel share out a small machine's cores. While slow queries, a snapshot and the collector
// use all of Go's threads, it looks for network input only every 10 ms, and a job takes eight such steps.
func keepThreadsFree(getenv func(string) string) {
	const leastThreads = 6
	hasQuota := runtime.GOMAXPROCS(0) < runtime.NumCPU() // which more threads would only use up sooner
	if getenv("GOMAXPROCS") == "" && !hasQuota && runtime.NumCPU() < leastThreads {
		runtime.GOMAXPROCS(leastThreads)
	}
}
