package natsserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const (
	reloadTimeout = 20 * time.Second
	// reloadTimePerLogin is added to that, since the server hashes the password of each connection again.
	reloadTimePerLogin = 10 * time.Millisecond
	// reloadsPerChange is two because an account that a reload adds gets "no responders" until the next.
	reloadsPerChange = 2
)

// External returns the stock server whose settings are in a file that Plan.Write wrote, so that its accounts can
// follow the directory. ServerURL reaches that server and no other; if it is empty, the address in the file does.
// Login says how to connect, apart from the address and the credentials.
func External(configFile, serverURL string, keys *auth.Keys, login client.Config) (*auth.Server, error) {
	accountsFile := accountsFileOf(configFile)
	if _, err := os.Stat(accountsFile); err != nil {
		return nil, fmt.Errorf("%s is not a server's file that this version of berth init wrote: %w", configFile, err)
	}
	settings, err := server.ProcessConfigFile(configFile)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", configFile, err)
	}
	login.NATSURL = cmp.Or(serverURL, localURL(settings))
	login.NATSUser = systemUser
	login.NATSPassword = keys.DerivedPassword(systemUser)
	apply := func(ctx context.Context, d *auth.Directory) error {
		accounts := accountsOf(d.Users, d.Agents())
		if err := disk.EnsureText(accountsFile, accountsConfig(keys, accounts)); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, reloadTimeout+time.Duration(len(accounts))*reloadTimePerLogin)
		defer cancel()
		return reload(ctx, login, settings.ServerName)
	}
	return &auth.Server{Name: settings.ServerName, ClusterSize: len(settings.Routes) + 1, Apply: apply}, nil
}

func localURL(settings *server.Options) string {
	host := settings.Host
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "nats://" + net.JoinHostPort(host, strconv.Itoa(cmp.Or(settings.Port, nats.DefaultPort)))
}

// reload has a server read its files again, through its system account.
func reload(ctx context.Context, login client.Config, name string) error {
	conn, err := login.Dial(nats.NoReconnect(), nats.Name("berth doorkeeper"))
	if err != nil {
		return fmt.Errorf("connect to %s: %w", login.Servers(), err)
	}
	defer conn.Close()
	if conn.ConnectedServerName() != name {
		return fmt.Errorf("%s is the server %s, not %s; check --server",
			login.Servers(), conn.ConnectedServerName(), name)
	}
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

// Warnings lists what is, or may be, wrong with a server that berth did not configure.
func Warnings(conn *nats.Conn) []string {
	warnings := []string{
		"berth cannot see this server's sync_interval; unless it is always, a power failure can lose accepted jobs",
	}
	if conn.MaxPayload() < streams.MaxPayload {
		warnings = append(warnings, fmt.Sprintf(
			"the server's max_payload is %s; set it to %s, or gangs of more than %d tasks are refused",
			events.Size(conn.MaxPayload()), events.Size(streams.MaxPayload), eventlog.LargestGang(conn)))
	}
	if !conn.AuthRequired() {
		warnings = append(warnings,
			"the server asks for no credentials, so anyone who can reach it can run commands on the nodes")
	}
	return warnings
}
