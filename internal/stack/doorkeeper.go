package stack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/pkg/client"
)

const (
	doorkeeper    = "doorkeeper"
	reloadTimeout = 20 * time.Second
	importEvery   = 2 * time.Second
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

// accountsFileOf is the file that a server's settings include.
func accountsFileOf(serverConfig string) string {
	return strings.TrimSuffix(serverConfig, ".conf") + ".accounts.conf"
}

// Doorkeeper keeps a server's accounts in step with the directory until ctx ends.
func Doorkeeper(ctx context.Context, options DoorkeeperOptions) error {
	return stopped(ctx, keepDoor(ctx, options))
}

func keepDoor(ctx context.Context, options DoorkeeperOptions) error {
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
		return fmt.Errorf("%s does not have the credentials of the server at %s; use the BERTH_HOME of berth init", w.Home, login.Servers())
	}
	door, err := options.door(w.accounts, login)
	if err != nil {
		return err
	}
	// Through any server, so that the file is current by the time that its own is back.
	w.conn, err = w.connect(ctx, doorkeeper, login)
	if err != nil {
		return err
	}
	defer w.conn.Close()
	if err := w.openDirectory(ctx, true); err != nil {
		return err
	}
	r := newRunner(ctx)
	w.followDirectory(r, door)
	r.start("accounts.json", false, func(ctx context.Context, _ func()) error { return w.keepImporting(ctx) })
	return r.wait(func() error {
		monitor.Ready(w.conn.FlushWithContext)
		options.Ready()
		return nil
	})
}

func (o DoorkeeperOptions) door(accounts *Accounts, login client.Config) (*directory.Door, error) {
	if _, err := os.Stat(accountsFileOf(o.ServerConfig)); err != nil {
		return nil, fmt.Errorf("%s is not a server's file that this version of berth init wrote: %w", o.ServerConfig, err)
	}
	settings, err := server.ProcessConfigFile(o.ServerConfig)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", o.ServerConfig, err)
	}
	host := settings.Host
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	login.NATSURL = cmp.Or(o.ServerURL, "nats://"+net.JoinHostPort(host, strconv.Itoa(cmp.Or(settings.Port, nats.DefaultPort))))
	login.NATSUser, login.NATSPassword = systemUser, accounts.derivedPassword(systemUser)
	return &directory.Door{Server: settings.ServerName, Servers: len(settings.Routes) + 1, Apply: func(ctx context.Context, d *directory.Directory) error {
		if err := replaceFile(accountsFileOf(o.ServerConfig), accountsConfig(accounts, loginsOf(d))); err != nil {
			return err
		}
		return reload(ctx, login, settings.ServerName)
	}}, nil
}

// reload has a server read its files again, through its system account.
func reload(ctx context.Context, login client.Config, name string) error {
	conn, err := login.Dial(nats.NoReconnect(), nats.Name("berth "+doorkeeper))
	if err != nil {
		return fmt.Errorf("connect to %s: %w", login.Servers(), err)
	}
	defer conn.Close()
	if reached := conn.ConnectedServerName(); reached != name {
		return fmt.Errorf("%s is the server %s, not %s; check --server", login.Servers(), reached, name)
	}
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	for range reloadsPerChange {
		reply, err := conn.RequestWithContext(ctx, "$SYS.REQ.SERVER."+conn.ConnectedServerId()+".RELOAD", nil)
		var answer server.ServerAPIResponse
		if err == nil {
			err = json.Unmarshal(reply.Data, &answer)
		}
		if answer.Error != nil {
			err = errors.New(answer.Error.Description)
		}
		if err != nil {
			return fmt.Errorf("reload the server: %w", err)
		}
	}
	return nil
}

// keepImporting takes in the agents that a later berth init adds to the home.
func (w wiring) keepImporting(ctx context.Context) error {
	var imported time.Time
	for ticks := time.Tick(importEvery); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return nil
		}
		info, err := os.Stat(accountsPath(w.Home))
		if err != nil || info.ModTime().Equal(imported) {
			continue
		}
		accounts, err := readAccounts(w.Home)
		if err != nil {
			imported = info.ModTime()
			w.Logger.Warn("accounts.json is left out", "cause", err)
		} else if changed, err := w.users.Change(ctx, accounts.importInto); err == nil {
			imported = info.ModTime()
			if changed {
				w.users.Announce(ctx)
			}
		}
	}
}
