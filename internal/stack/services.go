package stack

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/sso"
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/filestore"
	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/internal/vault"
	"github.com/berth/berth/services/gateway"
	"github.com/berth/berth/services/intake"
	"github.com/berth/berth/services/launcher"
	"github.com/berth/berth/services/matcher"
	"github.com/berth/berth/services/probe"
	"github.com/berth/berth/services/publisher"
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
	Notifier     = "notifier"
	Agent        = "agent"
)

// compactor is the part of intake that takes snapshots of the state, trims the log and deletes old files.
const compactor = "compactor"

// Services lists the services.
func Services() []string {
	return []string{Intake, Probe, Matcher, Reservations, Launcher, Gateway, Notifier}
}

// wiring is what the services of one process share: above all, one fold of the log.
type wiring struct {
	Process
	conn    *nats.Conn
	log     *eventlog.Log
	keys    *auth.Keys
	users   *auth.Store
	http    net.Listener
	monitor *telemetry.Monitor

	// These open what only some services need, when the first asks.
	vault  func() (*vault.Vault, error)
	output func() (*output.Stream, error)
	files  func() (*filestore.Store, error)
}

// startServices starts those that are named. The probe and the launcher run once for each backend.
func (w wiring) startServices(g *group, names []string) error {
	w.vault = sync.OnceValues(func() (*vault.Vault, error) { return w.openVault(g.ctx) })
	w.output = sync.OnceValues(func() (*output.Stream, error) { return w.openOutput(g.ctx) })
	w.files = sync.OnceValues(w.openFiles)
	backends, err := w.backends()
	if err != nil {
		return err
	}
	w.monitor.OnScrape(w.measureLog)
	if slices.Contains(names, Gateway) {
		w.monitor.OnScrape(w.measureStorage)
		w.monitor.OnScrape(w.measureNotices)
	}
	start := func(name string, run func(context.Context, service.Env) error, attributes ...any) {
		if slices.Contains(names, name) {
			g.start(name, func(ctx context.Context, ready func()) error {
				return run(ctx, w.env(name, ready, attributes))
			})
		}
	}

	if slices.ContainsFunc(names, func(name string) bool { return name != Gateway && name != Agent }) {
		g.start("publisher", func(ctx context.Context, ready func()) error {
			return publisher.Run(ctx, w.env("publisher", ready, nil))
		})
	}
	start(Intake, w.runIntake)
	start(Intake, w.runCompactor, "part", compactor)
	start(Matcher, matcher.Run)
	start(Gateway, w.runGateway)
	start(Notifier, w.runNotifier)
	mirrors := map[string]backend.Mirror{}
	for _, b := range backends {
		if b.mirror != nil {
			mirrors[b.name] = b.mirror
		}
		runProbe := func(ctx context.Context, env service.Env) error {
			return probe.Run(ctx, env, b.name, b.prober(env.Logger), w.backendNames()...)
		}
		runLauncher := func(ctx context.Context, env service.Env) error { return w.runLauncher(ctx, env, b) }
		start(Probe, runProbe, "backend", b.name)
		start(Launcher, runLauncher, "backend", b.name)
	}
	start(Reservations, func(ctx context.Context, env service.Env) error { return reservations.Run(ctx, env, mirrors) })
	return nil
}

func (w wiring) env(name string, ready func(), logAttributes []any) service.Env {
	return service.Env{
		Conn:    w.conn,
		Log:     w.log,
		Logger:  w.Logger.With("service", name).With(logAttributes...),
		Tracer:  w.Tracing.Tracer(name),
		Kinds:   Kinds.Config(),
		Monitor: w.monitor,
		Ready:   ready,
		Room:    w.room,
	}
}

func (w wiring) runIntake(ctx context.Context, env service.Env) error {
	secrets, err := w.vault()
	if err != nil {
		return err
	}
	files, err := w.files()
	if err != nil {
		return err
	}
	policy := config.FillPolicy(w.Settings.Policy)
	// A placement that the server cannot carry would hold up every job behind it.
	policy.Limits.GangSize = min(policy.Limits.GangSize, eventlog.LargestGang(w.conn))
	return intake.Run(ctx, env, secrets, files, w.users, policy)
}

func (w wiring) runCompactor(ctx context.Context, env service.Env) error {
	files, err := w.files()
	if err != nil {
		return err
	}
	return env.Lead(ctx, compactor, func(ctx context.Context, _ *service.Term) error {
		env.Ready()
		go files.KeepSweeping(ctx, w.log, func(err error) {
			env.Logger.Warn("old files could not be deleted; that will be tried again", "cause", err)
		})
		w.log.KeepCompact(ctx, cmp.Or(w.Settings.Storage.Facts, eventlog.DefaultFacts), func(err error) {
			env.Logger.Warn("the log grows until a snapshot can be taken", "cause", err)
		})
		return nil
	})
}

func (w wiring) runGateway(ctx context.Context, env service.Env) error {
	secrets, err := w.vault()
	if err != nil {
		return err
	}
	stream, err := w.output()
	if err != nil {
		return err
	}
	files, err := w.files()
	if err != nil {
		return err
	}
	signOn := sso.Options{Settings: w.Settings.SSO, Home: w.Home, FirstUser: w.keys.FirstUser().Name}
	return gateway.Run(ctx, env, stream, w.users, secrets, files, signOn, w.http)
}

func (w wiring) runLauncher(ctx context.Context, env service.Env, b backendParts) error {
	secrets, err := w.vault()
	if err != nil {
		return err
	}
	stream, err := w.output()
	if err != nil {
		return err
	}
	return launcher.Run(ctx, env, secrets, b.runner(env.Logger, stream))
}

func (w wiring) openVault(ctx context.Context) (*vault.Vault, error) {
	key := w.secretKey(w.keys)
	return awaitJetStream(ctx, w.Process, w.conn, func() (*vault.Vault, error) { return vault.Open(ctx, w.conn, key) })
}

func (w wiring) openOutput(ctx context.Context) (*output.Stream, error) {
	open := func() (*output.Stream, error) { return output.Open(ctx, w.conn, w.Settings.Storage.Output) }
	stream, err := awaitJetStream(ctx, w.Process, w.conn, open)
	if err == nil {
		stream.Disk = func() (output.Disk, bool) { return natsserver.FolderOf(w.Home).Disk(w.reserve()) }
	}
	return stream, err
}

func (w wiring) openFiles() (*filestore.Store, error) {
	secrets, err := w.vault()
	if err != nil {
		return nil, err
	}
	return filestore.New(w.conn, secrets, filestore.Limits{
		Share:   w.Settings.Storage.Files,
		Reserve: w.reserve(),
		Space:   natsserver.FolderOf(w.Home).Space,
	})
}
