// Package stack wires berth together by hand: the embedded NATS server, the services, the
// backends and the agent.
package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/internal/vault"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/services/gateway"
	"github.com/berth/berth/services/intake"
	"github.com/berth/berth/services/launcher"
	"github.com/berth/berth/services/matcher"
	"github.com/berth/berth/services/probe"
	"github.com/berth/berth/services/reservations"
)

// The parts that a stack can run, or run without.
const (
	Intake       = "intake"
	Probe        = "probe"
	Matcher      = "matcher"
	Reservations = "reservations"
	Launcher     = "launcher"
	Gateway      = "gateway"
	Agent        = "agent"
)

// Services lists the services.
func Services() []string { return []string{Intake, Probe, Matcher, Reservations, Launcher, Gateway} }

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
		NATSURL: cmp.Or(p.NATSURL, given.URL), NATSUser: given.User, NATSPassword: given.Password,
		NATSCreds: cmp.Or(given.Credentials, p.Getenv("NATS_CREDS")), NATSCA: cmp.Or(given.CA, p.Getenv("NATS_CA")),
	}
	if config.NATSUser == "" {
		config.NATSUser, config.NATSPassword = p.Getenv("NATS_USER"), p.Getenv("NATS_PASSWORD")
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
	config.Team, config.User = cmp.Or(known.Team, client.DefaultTeam), cmp.Or(known.User, client.DefaultUser(p.Getenv))
	if config.NATSUser == "" && config.NATSCreds == "" {
		config.NATSUser, config.NATSPassword = known.NATSUser, known.NATSPassword
		if known.OwnServer {
			config.NATSCA = cmp.Or(config.NATSCA, known.NATSCA)
		}
	}
	return config, nil
}

// connect waits for a server that is not up yet, so that processes can start in any order.
func (p Process) connect(ctx context.Context, name string, config client.Config, options ...nats.Option) (*nats.Conn, error) {
	options = append([]nats.Option{
		nats.Name("berth " + name),
		// What is sent into a void must not arrive minutes later; every sender repeats itself.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(10 * time.Second),
		// A write to a server that has gone silent holds the whole connection up.
		nats.FlusherTimeout(10 * time.Second), nats.ReconnectOnFlusherError(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil && ctx.Err() == nil {
				p.Logger.Warn("lost the connection to NATS", "cause", err)
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { p.Logger.Info("connected to NATS again") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			p.Logger.Warn("NATS reports an error", "cause", err)
		}),
	}, options...)
	for warned := false; ; warned = true {
		conn, err := config.Dial(options...)
		if _, unreachable := errors.AsType[*net.OpError](err); !unreachable && !errors.Is(err, nats.ErrNoServers) {
			if err != nil {
				err = fmt.Errorf("connect to NATS at %s: %w", config.Servers(), err)
			}
			return conn, err
		}
		if !warned {
			p.Logger.Warn("waiting for NATS", "at", config.Servers(), "cause", err)
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// runner runs parts side by side, and knows when they have all become ready.
type runner struct {
	group   *errgroup.Group
	ctx     context.Context
	pending []chan struct{}
}

func newRunner(ctx context.Context) *runner {
	r := &runner{}
	r.group, r.ctx = errgroup.WithContext(ctx)
	return r
}

func (r *runner) start(name string, awaited bool, run func(ctx context.Context, ready func()) error) {
	isReady := make(chan struct{})
	if awaited {
		r.pending = append(r.pending, isReady)
	}
	r.group.Go(func() error {
		if err := run(r.ctx, sync.OnceFunc(func() { close(isReady) })); err != nil && r.ctx.Err() == nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
}

// wait calls ready once the parts are, and returns when they have all stopped.
func (r *runner) wait(ready func() error) error {
	r.group.Go(func() error {
		for _, isReady := range r.pending {
			select {
			case <-isReady:
			case <-r.ctx.Done():
				return nil
			}
		}
		return ready()
	})
	return r.group.Wait()
}

// wiring is what the services of one process share: above all, one fold of the log.
type wiring struct {
	Process
	conn     *nats.Conn
	log      *eventlog.Log
	accounts *Accounts
	users    *directory.Shared
	http     net.Listener
	monitor  *telemetry.Monitor
}

func (w wiring) startServices(r *runner, names []string) error {
	backends, err := w.backends()
	if err != nil {
		return err
	}
	w.monitor.OnScrape(w.measureLog)
	if slices.Contains(names, Gateway) {
		w.monitor.OnScrape(w.measureStorage)
	}
	openVault := sync.OnceValues(func() (*vault.Vault, error) {
		return patiently(r.ctx, w.Process, w.conn, func() (*vault.Vault, error) {
			return vault.Open(r.ctx, w.conn, cmp.Or(w.Getenv("BERTH_SECRET_KEY"), w.accounts.SecretKey))
		})
	})
	openOutput := sync.OnceValues(func() (*output.Stream, error) { return w.openOutput(r.ctx) })
	start := func(name string, run func(context.Context, service.Env) error, attributes ...any) {
		if slices.Contains(names, name) {
			r.start(name, true, func(ctx context.Context, ready func()) error {
				return run(ctx, service.Env{
					Kinds: Kinds.Config(),
					Conn:  w.conn, Log: w.log, Ready: ready, Room: w.room,
					Logger: w.Logger.With("service", name).With(attributes...), Tracer: w.Tracing.Tracer(name), Monitor: w.monitor,
				})
			})
		}
	}
	start(Intake, func(ctx context.Context, env service.Env) error {
		secrets, err := openVault()
		if err != nil {
			return err
		}
		// A placement that the server cannot carry would hold up every job behind it.
		policy := config.FillPolicy(w.Settings.Policy)
		policy.Limits.GangSize = min(policy.Limits.GangSize, eventlog.LargestGang(w.conn))
		return intake.Run(ctx, env, secrets, w.users, policy)
	})
	start(Intake, w.keepCompact, "part", compactor)
	start(Matcher, matcher.Run)
	start(Gateway, func(ctx context.Context, env service.Env) error {
		secrets, vaultErr := openVault()
		output, err := openOutput()
		err = cmp.Or(vaultErr, err)
		if err != nil {
			return err
		}
		return gateway.Run(ctx, env, output, w.users, secrets, w.http)
	})
	mirrors := map[string]backend.Mirror{}
	for _, b := range backends {
		if b.mirror != nil {
			mirrors[b.name] = b.mirror
		}
		start(Probe, func(ctx context.Context, env service.Env) error {
			return probe.Run(ctx, env, b.name, b.prober(env.Logger), w.backendNames()...)
		}, "backend", b.name)
		start(Launcher, func(ctx context.Context, env service.Env) error {
			secrets, vaultErr := openVault()
			output, err := openOutput()
			err = cmp.Or(vaultErr, err)
			if err != nil {
				return err
			}
			return launcher.Run(ctx, env, secrets, b.runner(env.Logger, output))
		}, "backend", b.name)
	}
	start(Reservations, func(ctx context.Context, env service.Env) error { return reservations.Run(ctx, env, mirrors) })
	return nil
}

// stopped hides the error of a start that was interrupted.
func stopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
