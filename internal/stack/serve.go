package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/certs"
	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/pkg/client"
)

// ServeOptions shape a process that runs services against a server elsewhere.
type ServeOptions struct {
	Process
	Services []string
	// HTTP is the gateway's address. Empty, it is the one that the home had last, or any that is free.
	HTTP string
	TLS  certs.Options
	// Health is the address for health checks and metrics. Empty, only a gateway has them.
	Health string
	// Ready is called once the services are at work or stand by.
	Ready func(Running)
}

// Serve runs services until ctx ends.
func Serve(ctx context.Context, options ServeOptions) error {
	return ignoreInterrupt(ctx, serve(ctx, options))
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
	w.keys, err = auth.OpenKeys(w.Home, target.User)
	if err != nil {
		return err
	}
	login := w.keys.ServiceLogin(w.Home, target)
	managed := login.OwnServer
	w.conn, err = w.connect(ctx, "services", login)
	if err != nil {
		return err
	}
	defer w.conn.Close()
	w.log, err = w.openLog(ctx, w.conn)
	if err != nil {
		if _, isExternal := w.external(); !managed && !isExternal {
			err = fmt.Errorf("%w\nTo join a berth up, use its BERTH_HOME: "+
				"what berth env prints is a user's login, not a service's", err)
		}
		return err
	}
	defer w.log.Close()
	if !managed {
		w.warn(natsserver.Warnings(w.conn))
	}
	needsUsers := options.runs(Intake) || options.runs(Probe) || options.runs(Gateway)
	if needsUsers {
		if err := w.openDirectory(ctx, managed); err != nil {
			return err
		}
	}
	tls, err := options.TLS.Open(w.Home)
	if err != nil {
		return err
	}
	if options.runs(Gateway) {
		previous, _ := client.ReadConfig(w.Home) // it only suggests a port
		w.http, err = tls.ListenHTTP(cmp.Or(options.HTTP, "127.0.0.1:0"), previous.HTTPURL)
		if err != nil {
			return err
		}
		defer func() { _ = w.http.Close() }()
	}
	config, err := w.updateLogin(target, tls)
	if err != nil {
		return err
	}

	g := newGroup(ctx)
	if needsUsers {
		w.followDirectory(g, nil)
	}
	if err := w.startServices(g, options.Services); err != nil {
		return err
	}
	return g.wait(func() {
		monitor.Ready(w.log.CatchUp)
		options.Ready(Running{Config: config})
	})
}

func (o ServeOptions) runs(service string) bool { return slices.Contains(o.Services, service) }

// updateLogin lets commands with the same home find the server and this process's gateway.
func (w wiring) updateLogin(target client.Config, tls certs.TLS) (client.Config, error) {
	unlock, err := disk.LockHome(w.Home)
	if err != nil {
		return client.Config{}, err
	}
	defer unlock()
	config, err := client.ReadConfig(w.Home)
	if errors.Is(err, client.ErrNoStack) {
		config = w.keys.FirstUser().Config(target, false)
	} else if err != nil || w.http == nil {
		return config, err
	}
	if w.http != nil {
		tls.RecordHTTP(&config, w.http.Addr())
	}
	return config, auth.WriteLogin(w.Home, config)
}
