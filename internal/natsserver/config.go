package natsserver

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/certs"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// The NATS users that only the holders of the home have.
const (
	systemUser = "berth.system" // may have a server reload
	routeUser  = "berth.routes" // the servers of a cluster log in to each other with it
)

type object = map[string]any

// accountsFileOf is the file that a server's settings include.
func accountsFileOf(configFile string) string {
	return strings.TrimSuffix(configFile, ".conf") + ".accounts.conf"
}

// Write writes the server's settings, and beside them its accounts and its certificate. Hosts are those at which
// clients reach it.
func (p Plan) Write(keys *auth.Keys, tls certs.TLS, hosts []string) error {
	if err := p.writeFirstAccounts(keys); err != nil {
		return err
	}
	settings := p.settings(keys)
	if tls.Config != nil {
		files, err := p.tlsSettings(tls, hosts)
		if err != nil {
			return err
		}
		settings["tls"] = files
		if cluster, isClustered := settings["cluster"].(object); isClustered {
			cluster["tls"] = files
		}
	}
	include := "include " + strconv.Quote(filepath.Base(accountsFileOf(p.ConfigFile))) + "\n"
	return disk.EnsureText(p.ConfigFile, serverConfig(settings)+include)
}

// writeFirstAccounts leaves a file that exists to the doorkeeper, which knows who has been revoked since.
func (p Plan) writeFirstAccounts(keys *auth.Keys) error {
	path := accountsFileOf(p.ConfigFile)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	first, err := keys.FirstDirectory()
	if err != nil {
		return err
	}
	return disk.EnsureText(path, accountsConfig(keys, accountsOf(first.Users, first.Agents())))
}

func (p Plan) settings(keys *auth.Keys) object {
	settings := object{"server_name": cmp.Or(p.Name, "berth")}
	for key, value := range map[string]string{"listen": p.Listen, "http": p.Monitor, "store_dir": p.StoreDir} {
		if value != "" {
			settings[key] = value
		}
	}
	if p.RouteListen == "" {
		return settings
	}
	password := keys.DerivedPassword(routeUser)
	routes := make([]string, len(p.Routes))
	for i, address := range p.Routes {
		route := url.URL{Scheme: "nats", User: url.UserPassword(routeUser, password), Host: address}
		routes[i] = route.String()
	}
	settings["cluster"] = object{
		"name":          "berth",
		"listen":        p.RouteListen,
		"routes":        routes,
		"no_advertise":  true,
		"authorization": object{"user": routeUser, "password": password},
		// A peer that has gone silent is dropped after about three seconds.
		"ping_interval": "1s",
		"ping_max":      2,
	}
	return settings
}

func (p Plan) tlsSettings(tls certs.TLS, hosts []string) (object, error) {
	hosts = slices.Clone(hosts)
	for _, address := range []string{p.Listen, p.RouteListen} {
		host, _, _ := net.SplitHostPort(address) // an empty name is left out
		hosts = append(hosts, host)
	}
	files, err := tls.FilesFor(strings.TrimSuffix(p.ConfigFile, ".conf"), hosts)
	settings := object{"cert_file": files.Cert, "key_file": files.Key}
	if files.CA != "" {
		settings["ca_file"] = files.CA
	}
	return settings, err
}

// serverConfig adds to settings what every server has, but for its accounts.
func serverConfig(settings object) string {
	settings["max_payload"] = streams.MaxPayload
	settings["max_connections"] = math.MaxInt32 // each agent has one, and the default is 65,536
	settings["jetstream"] = object{
		"sync_interval": "always",
		// The disk itself is the limit. The server's own guess would refuse to open the
		// output stream on a small disk, or on one that has filled up since the last start.
		"max_file_store":   int64(events.PB),
		"max_memory_store": int64(events.GB),
	}
	return configText(settings)
}

// accountsConfig has the accounts of the server itself and of the services, and then the given ones.
func accountsConfig(keys *auth.Keys, accounts []account) string {
	users := func(user, password string) []object { return []object{{"user": user, "password": password}} }
	all := object{
		"$SYS": object{
			"users": users(systemUser, keys.DerivedPassword(systemUser)),
			// Clients count the servers that answer there. After a reload, the built-in export passes on
			// only one answer.
			"exports": []object{
				{"service": "$SYS.REQ.ACCOUNT.*.STATZ", "response_type": "stream", "account_token_position": 4},
			},
		},
		servicesAccount: object{
			"jetstream": "enabled",
			"users":     users(auth.ServiceUser, keys.ServicePassword),
			"exports": []object{
				{"stream": "berth.event.>"},
				{"service": "berth.request.>"},
				{"service": "berth.query.>"},
				{"service": "berth.session.>"},
				{"stream": "berth.session-reply.>"},
				{"service": "berth.enrol.>"},
				{"stream": "berth.order.>"},
				{"service": "berth.agent.>"},
				{"service": "berth.join.>"},
			},
		},
	}
	logins := map[string][]object{}
	for _, a := range accounts {
		logins[a.name] = append(logins[a.name], users(a.user, a.passwordHash)...)
		var imports []object
		for _, subject := range a.sends {
			service := object{"account": servicesAccount, "subject": subject}
			imports = append(imports, object{"service": service})
			if alias := a.aliases[subject]; alias != "" {
				imports = append(imports, object{"service": service, "to": alias})
			}
		}
		for _, subject := range a.hears {
			imports = append(imports, object{"stream": object{"account": servicesAccount, "subject": subject}})
		}
		all[a.name] = object{"users": logins[a.name], "imports": imports}
	}
	return configText(object{"accounts": all})
}

// configText writes each key on a line of its own, with no braces around them, so that an include can follow.
func configText(settings object) string {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		// The server's parser does not read \u003e. Strings, numbers and lists of them always encode.
		value, _ := json.Display(settings[key], "", " ")
		fmt.Fprintf(&text, "%s: %s\n", key, value)
	}
	return text.String()
}
