package stack

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/pkg/client"
)

// ServeOptions shape a process that runs services against a server elsewhere.
type ServeOptions struct {
	Process
	Services []string
	// HTTP is the gateway's address. Empty, it is the one that the home had last, or any that is free.
	HTTP string
	TLS  TLSOptions
	// Health is the address for health checks and metrics. Empty, only a gateway has them.
	Health string
	// Ready is called once the services are at work or stand by.
	Ready func(Running)
}

// Serve runs services until ctx ends.
func Serve(ctx context.Context, options ServeOptions) error {
	return stopped(ctx, serve(ctx, options))
}

func serve(ctx context.Context, options ServeOptions) error {
	monitor, stopServing, err := options.openMonitor(options.Health)
	if err != nil {
		return err
	}
	defer stopServing()
	w := wiring{Process: options.Process, monitor: monitor}
	target, err := w.target()
	if err != nil {
		return err
	}
	w.accounts, err = openAccounts(w.Home, target.User)
	if err != nil {
		return err
	}
	login := w.serviceLogin(target)
	ownStack := login.OwnServer
	w.conn, err = w.connect(ctx, "services", login)
	if err != nil {
		return err
	}
	defer w.conn.Close()
	w.log, err = w.openLog(ctx, w.conn)
	if err != nil {
		if _, isExternal := w.external(); !ownStack && !isExternal {
			err = fmt.Errorf("%w\nTo join a berth up, use its BERTH_HOME: what berth env prints is a user's login, not a service's", err)
		}
		return err
	}
	defer w.log.Close()
	if !ownStack {
		w.warnOfServer(w.conn)
	}
	r := newRunner(ctx)
	knowsCallers := slices.ContainsFunc(options.Services, func(name string) bool { return name == Intake || name == Probe || name == Gateway })
	if knowsCallers {
		if err := w.openDirectory(ctx, ownStack); err != nil {
			return err
		}
	}
	protected, err := options.TLS.open(w.Home)
	if err != nil {
		return err
	}
	if slices.Contains(options.Services, Gateway) {
		address := options.HTTP
		if address == "" {
			address = "127.0.0.1:0"
		}
		previous, _ := client.ReadConfig(w.Home) // it only suggests a port
		w.http, err = protected.listenHTTP(address, previous.HTTPURL)
		if err != nil {
			return err
		}
		defer func() { _ = w.http.Close() }()
	}
	config, err := w.recordForClients(target, protected)
	if err != nil {
		return err
	}
	if knowsCallers {
		w.followDirectory(r, nil)
	}
	if err := w.startServices(r, options.Services); err != nil {
		return err
	}
	return r.wait(func() error {
		monitor.Ready(w.log.CatchUp)
		options.Ready(Running{Config: config})
		return nil
	})
}

// recordForClients lets commands with the same home find the server and this process's gateway.
func (w wiring) recordForClients(target client.Config, protected protection) (client.Config, error) {
	unlock, err := lockHome(w.Home)
	if err != nil {
		return client.Config{}, err
	}
	defer unlock()
	config, err := client.ReadConfig(w.Home)
	if errors.Is(err, client.ErrNoStack) {
		config = w.accounts.Users[0].config(target, false)
	} else if err != nil || w.http == nil {
		return config, err
	}
	if w.http != nil {
		protected.recordHTTP(&config, w.http.Addr())
	}
	return config, disk.Write(filepath.Join(w.Home, client.ConfigFile), config)
}
