package natsserver

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/backup"
	"github.com/berth/berth/pkg/client"
)

// Options shape the embedded server.
type Options struct {
	Home string
	Keys *auth.Keys
	// Address is nil if the server is for this process alone.
	Address *net.TCPAddr
	TLS     *tls.Config
	Logger  *slog.Logger
}

// Embedded is the NATS server inside berth up.
type Embedded struct {
	options       Options
	server        *server.Server
	authenticator authenticator
	log           *serverLog
}

// Start checks the home's data for damage, and returns once the server takes connections.
func Start(ctx context.Context, options Options) (*Embedded, error) {
	folder := FolderOf(options.Home)
	expected, err := backup.Verify(string(folder))
	if err != nil {
		return nil, err
	}
	for _, warning := range expected.Warnings {
		options.Logger.Warn(warning)
	}
	known, err := lastKnownDirectory(options)
	if err != nil {
		return nil, err
	}
	e := &Embedded{options: options, log: newServerLog(options.Logger.With("service", "nats"))}
	if err := e.configure(ctx, known); err != nil {
		return nil, fmt.Errorf("configure the NATS server: %w", err)
	}
	e.server.Start()
	err = e.awaitReady(ctx)
	if err == nil {
		err = e.checkRecovered(expected)
	}
	if err != nil {
		e.Stop()
		return nil, fmt.Errorf("start the NATS server: %w", err)
	}
	return e, nil
}

// lastKnownDirectory is who may log in until the bucket, which is inside the server, has been read. They cannot be
// kept waiting, since a client that is refused twice gives up.
func lastKnownDirectory(options Options) (*auth.Directory, error) {
	copied, err := auth.ReadCopy(options.Home)
	if err == nil && copied.Directory == nil {
		return options.Keys.FirstDirectory()
	}
	return copied.Directory, err
}

func (e *Embedded) configure(ctx context.Context, known *auth.Directory) (err error) {
	settings := &server.Options{}
	text := serverConfig(object{"server_name": "berth"}) + accountsConfig(e.options.Keys, nil)
	if err := settings.ProcessConfigString(text); err != nil {
		return err
	}
	settings.NoSigs = true
	settings.DisableJetStreamBanner = true
	settings.TLSConfig = e.options.TLS
	settings.StoreDir = string(FolderOf(e.options.Home))
	settings.CustomClientAuthentication = &e.authenticator
	// Every write is synced anyway. This is how soon the room of deleted output is free again.
	settings.SyncInterval = 5 * time.Second
	address := e.options.Address
	settings.DontListen = address == nil
	if address != nil {
		settings.Port = address.Port
		settings.Host = "0.0.0.0"
		if address.IP != nil {
			settings.Host = address.IP.String()
		}
	}
	e.server, err = server.NewServer(settings)
	if err != nil {
		return err
	}
	e.server.SetLogger(e.log, false, false)
	e.authenticator.server = e.server
	e.authenticator.directory = &auth.Directory{}
	e.authenticator.servicePassword = e.options.Keys.ServicePassword
	return e.authenticator.apply(ctx, known)
}

func (e *Embedded) awaitReady(ctx context.Context) error {
	for !e.server.ReadyForConnections(50 * time.Millisecond) {
		select {
		case err := <-e.log.fatal:
			return err
		case <-ctx.Done():
			return ctx.Err()
		default:
		}
	}
	return nil
}

// checkRecovered keeps berth from making anew a stream that the server has passed over.
func (e *Embedded) checkRecovered(expected backup.Expected) error {
	recovered, err := e.openStreams()
	if err != nil {
		return err
	}
	return expected.Check(recovered)
}

// openStreams returns the last sequence of each stream that the server has open.
func (e *Embedded) openStreams() (map[string]uint64, error) {
	info, err := e.server.JszAccount(&server.JSzOptions{Account: servicesAccount, Streams: true})
	if err != nil {
		return nil, err
	}
	ends := map[string]uint64{}
	for _, stream := range info.Streams {
		ends[stream.Name] = stream.State.LastSeq
	}
	return ends, nil
}

// Stop returns once the server has stopped.
func (e *Embedded) Stop() {
	e.server.Shutdown()
	e.server.WaitForShutdown()
}

// Accounts is the server as a follower of the directory needs it.
func (e *Embedded) Accounts() *auth.Server {
	return &auth.Server{Name: e.server.Name(), ClusterSize: 1, Apply: e.authenticator.apply}
}

// InProcess is the option with which this process connects. The config comes from InProcessLogin.
func (e *Embedded) InProcess() nats.Option { return nats.InProcessServer(e.server) }

// InProcessLogin is the config for a connection with the option InProcess.
func InProcessLogin(user, password string) client.Config {
	return client.Config{NATSURL: "nats://in-process", NATSUser: user, NATSPassword: password}
}

// AwaitWriteFailure returns the server's message once a write to the disk has failed, or "" once ctx has ended.
// After such a failure the server stores nothing until it has been started again.
func (e *Embedded) AwaitWriteFailure(ctx context.Context) (cause string) {
	// The server logs a failure just before it notes it.
	const settleTime = 100 * time.Millisecond
	var settled <-chan time.Time
	for {
		select {
		case message := <-e.log.diskFull:
			return message
		case message := <-e.log.failures:
			cause = message
			if settled == nil {
				settled = time.After(settleTime)
			}
		case <-settled:
			if e.hasStoppedStoring() {
				return cause
			}
			settled = nil
		case <-ctx.Done():
			return ""
		}
	}
}

// hasStoppedStoring asks the server rather than going by the text of its log, which can quote a client.
func (e *Embedded) hasStoppedStoring() bool {
	if !e.server.JetStreamEnabled() {
		return true
	}
	// The health check also objects to a stream that is not open, as while it is being created.
	open, _ := e.openStreams()
	health := e.server.Healthz(&server.HealthzOptions{Details: true})
	return slices.ContainsFunc(health.Errors, func(fault server.HealthzError) bool {
		_, isOpen := open[fault.Stream]
		return fault.Type == server.HealthzErrorStream && isOpen
	})
}
