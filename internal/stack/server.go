package stack

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"regexp"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/berth/berth/internal/backup"
	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/internal/support/disk"
)

// embedded is the NATS server inside berth up.
type embedded struct {
	*server.Server
	log      *serverLog
	home     string
	address  *net.TCPAddr // nil if it serves this process alone
	tls      *tls.Config
	accounts *Accounts
	logger   *slog.Logger
	gate     gate
}

// start lets in those whom the server knew when it stopped, since the directory is inside it,
// and a client that is refused twice gives up.
func (e *embedded) start(ctx context.Context) error {
	streams, err := backup.In(e.home).Verify()
	if err != nil {
		return err
	}
	known := &directory.Directory{}
	if err := disk.Read(directoryPath(e.home), known); errors.Is(err, fs.ErrNotExist) {
		if err := e.accounts.importInto(known); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	options, err := e.options()
	if err == nil {
		e.Server, err = server.NewServer(options)
	}
	if err == nil {
		e.gate.server, e.gate.servicePassword = e.Server, e.accounts.ServicePassword
		err = e.gate.admit(loginsOf(known))
	}
	if err != nil {
		return fmt.Errorf("configure the NATS server: %w", err)
	}
	log := &serverLog{logger: e.logger.With("service", "nats"), fatal: make(chan error, 1), writeFailed: make(chan error, 1)}
	e.log = log
	e.SetLogger(log, false, false)
	e.Start()
	for err == nil && !e.ReadyForConnections(50*time.Millisecond) {
		select {
		case err = <-log.fatal:
		default:
			err = ctx.Err()
		}
	}
	if err == nil {
		err = e.checkRecovered(streams)
	}
	if err != nil {
		e.stop()
		return fmt.Errorf("start the NATS server: %w", err)
	}
	return nil
}

func (e *embedded) options() (*server.Options, error) {
	options := &server.Options{}
	if err := options.ProcessConfigString(serverConfig(object{"server_name": "berth"}) + accountsConfig(e.accounts, nil)); err != nil {
		return nil, err
	}
	options.NoSigs, options.DisableJetStreamBanner, options.TLSConfig = true, true, e.tls
	options.StoreDir, options.CustomClientAuthentication = string(backup.In(e.home)), &e.gate
	// Every write is synced anyway. This is how soon the room of deleted output is free again.
	options.SyncInterval = 5 * time.Second
	options.DontListen = e.address == nil
	if e.address != nil {
		options.Host, options.Port = "0.0.0.0", e.address.Port
		if e.address.IP != nil {
			options.Host = e.address.IP.String()
		}
	}
	return options, nil
}

func (e *embedded) stop() {
	e.Shutdown()
	e.WaitForShutdown()
}

// admit implements directory.Door.Apply.
func (e *embedded) admit(_ context.Context, d *directory.Directory) error {
	return e.gate.admit(loginsOf(d))
}

// serverLog passes on the server's warnings and errors, and catches the cause of a failed start.
type serverLog struct {
	logger             *slog.Logger
	fatal, writeFailed chan error
}

func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}

func (l *serverLog) Warnf(format string, args ...any) {
	level := slog.LevelWarn
	if routine.MatchString(format) {
		level = slog.LevelDebug
	}
	l.logger.Log(context.Background(), level, fmt.Sprintf(format, args...))
}

// routine matches warnings that ask for nothing. The services' passwords are in the home in any case, and
// after a kill the server rebuilds its index from messages that have been verified.
var routine = regexp.MustCompile(`^Plaintext passwords detected|^Filestore \S+ (Stream state outdated|Recovering stream state from index errored)`)

func (l *serverLog) Errorf(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	l.logger.Error(message)
	if isWriteFailure(format, args) {
		select {
		case l.writeFailed <- errors.New(message):
		default:
		}
	}
}

func (l *serverLog) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
		l.Errorf(format, args...)
	}
}
