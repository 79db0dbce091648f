package stack

import (
	"context"
	"fmt"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/natsserver"
)

// DoorkeeperOptions shape the process that runs beside a nats-server which berth init has set up.
type DoorkeeperOptions struct {
	Process
	// ServerConfig is that server's file.
	ServerConfig string
	// ServerURL reaches that server and no other. Empty, it is the address in the file.
	ServerURL string
	Health    string
	// Ready is called once the server has the accounts as they now are.
	Ready func()
}

// Doorkeeper keeps a server's accounts in step with the directory until ctx ends.
func Doorkeeper(ctx context.Context, options DoorkeeperOptions) error {
	return ignoreInterrupt(ctx, runDoorkeeper(ctx, options))
}

func runDoorkeeper(ctx context.Context, options DoorkeeperOptions) error {
	monitor, stopServing, err := options.openMonitor(options.Health)
	if err != nil {
		return err
	}
	defer stopServing()
	w := wiring{Process: options.Process}
	login, err := w.openOwnHome()
	if err != nil {
		return err
	}
	if !login.OwnServer {
		return fmt.Errorf("%s does not have the credentials of the server at %s; use the BERTH_HOME of berth init",
			w.Home, login.Servers())
	}
	server, err := natsserver.External(options.ServerConfig, options.ServerURL, w.keys, login)
	if err != nil {
		return err
	}
	// It reads the directory through any server, so that the file is current by the time that its own is back.
	w.conn, err = w.connect(ctx, "doorkeeper", login)
	if err != nil {
		return err
	}
	defer w.conn.Close()
	if err := w.openDirectory(ctx, true); err != nil {
		return err
	}
	g := newGroup(ctx)
	w.followDirectory(g, server)
	g.startInBackground(auth.KeysFile, func(ctx context.Context) error {
		w.users.KeepImporting(ctx, w.Home, w.Logger)
		return nil
	})
	return g.wait(func() {
		monitor.Ready(w.conn.FlushWithContext)
		options.Ready()
	})
}
