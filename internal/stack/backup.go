package stack

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/backup"
	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/pkg/client"
)

// Backup writes a stack to a new file, whether or not it is running.
func Backup(ctx context.Context, p Process, path string, withOutput bool) (summary backup.Summary, err error) {
	request, err := backup.Prepare(p.Home, path, withOutput)
	if err != nil {
		return summary, err
	}
	conn, disconnect, err := p.connectAsServices(ctx)
	if err != nil {
		return summary, err
	}
	defer disconnect()
	expectLog := func() (struct{}, error) { return struct{}{}, backup.ExpectLog(ctx, conn) }
	if _, err := awaitJetStream(ctx, p, conn, expectLog); err != nil {
		return summary, err
	}
	log, err := p.openLog(ctx, conn)
	if err != nil {
		return summary, err
	}
	defer log.Close()
	return request.Take(ctx, conn, log)
}

// Restore fills the server of a home that backup.RestoreHome has prepared.
func Restore(ctx context.Context, p Process, path string) (restored backup.Restored, err error) {
	copied, err := auth.ReadCopy(p.Home)
	if err != nil {
		return restored, err
	}
	conn, disconnect, err := p.connectAsServices(ctx)
	if err != nil {
		return restored, err
	}
	defer disconnect()
	restore := func() (backup.Restored, error) { return backup.Restore(ctx, conn, path, copied) }
	return awaitJetStream(ctx, p, conn, restore)
}

// connectAsServices connects to a home's server. If the home is that of a berth up which is not running,
// it runs the embedded server until disconnect is called.
func (p Process) connectAsServices(ctx context.Context) (conn *nats.Conn, disconnect func(), err error) {
	w := wiring{Process: p}
	login, err := w.openOwnHome()
	isNewHome := errors.Is(err, client.ErrNoStack)
	if err != nil && !isNewHome {
		return nil, nil, err
	}
	_, isExternal := p.external()
	_, lockErr := os.Stat(upLock(p.Home))
	hasRunUp := lockErr == nil
	if !isExternal && (hasRunUp || isNewHome) {
		unlock, err := disk.Lock(upLock(p.Home), false)
		if err == nil {
			return w.connectToOwnServer(ctx, unlock)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	conn, err = dialOnce(login)
	return conn, conn.Close, err
}

// connectToOwnServer starts the embedded server. It takes over the lock of berth up, which unlock releases.
func (w wiring) connectToOwnServer(ctx context.Context, unlock func()) (*nats.Conn, func(), error) {
	server, err := natsserver.Start(ctx, natsserver.Options{Home: w.Home, Keys: w.keys, Logger: w.Logger})
	if err != nil {
		unlock()
		return nil, nil, err
	}
	conn, err := dialOnce(natsserver.InProcessLogin(auth.ServiceUser, w.keys.ServicePassword), server.InProcess())
	disconnect := func() {
		conn.Close()
		server.Stop()
		unlock()
	}
	if err != nil {
		disconnect()
		return nil, nil, err
	}
	return conn, disconnect, nil
}

func dialOnce(login client.Config, options ...nats.Option) (*nats.Conn, error) {
	conn, err := login.Dial(options...)
	if err != nil {
		return nil, fmt.Errorf("no server answers at %s (%w)", login.Servers(), err)
	}
	return conn, nil
}
