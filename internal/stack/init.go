package stack

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/certs"
	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/netaddr"
	"github.com/berth/berth/pkg/client"
)

// InitOptions shape a stack whose NATS server runs by itself, with the accounts that the embedded one would have.
type InitOptions struct {
	Home, FirstUser string
	// NATSURL is where clients will reach the server, or with commas the servers.
	NATSURL string
	// ServerConfig is the file to write for nats-server.
	ServerConfig string
	// Listen is that server's address. Empty, it is that of NATSURL.
	Listen string
	// Monitor is the address of HTTP monitoring, for any server that is given none.
	Monitor string
	// Cluster, if set, takes the place of the one server.
	Cluster []natsserver.Plan
	TLS     certs.Options
	// AgentHomes has the BERTH_HOME of each agent that is to have an account, by name.
	AgentHomes map[string]string
}

// Check finds what is wrong with the options, before anything is written.
func (o InitOptions) Check() error {
	_, _, err := o.plan()
	return err
}

// plan returns the servers, and the hosts at which clients reach them.
func (o InitOptions) plan() (servers []natsserver.Plan, hosts []string, err error) {
	listen := o.Listen
	for text := range strings.SplitSeq(o.NATSURL, ",") {
		parsed, err := url.Parse(strings.TrimSpace(text))
		if err != nil || parsed.Hostname() == "" {
			return nil, nil, fmt.Errorf("--nats %q is not a URL like nats://10.0.0.1:4222", text)
		}
		hosts = append(hosts, parsed.Hostname())
		port := cmp.Or(parsed.Port(), strconv.Itoa(nats.DefaultPort))
		listen = cmp.Or(listen, net.JoinHostPort(parsed.Hostname(), port))
	}
	servers = slices.Clone(o.Cluster)
	if len(servers) == 0 {
		host, port, err := netaddr.Split("--listen", listen)
		if err != nil {
			return nil, nil, err
		}
		servers = []natsserver.Plan{{ConfigFile: o.ServerConfig, Listen: net.JoinHostPort(host, port)}}
	}
	for i, server := range servers {
		servers[i].Monitor = cmp.Or(server.Monitor, o.Monitor)
		if err := o.TLS.Check(server.Listen, server.RouteListen); err != nil {
			return nil, nil, err
		}
	}
	return servers, hosts, nil
}

// Init writes what the servers, the services and the agents need. Credentials that exist stay as they are.
func Init(options InitOptions) error {
	servers, hosts, err := options.plan()
	if err != nil {
		return err
	}
	keys, err := auth.OpenKeys(options.Home, options.FirstUser)
	if err != nil {
		return err
	}
	tls, err := options.TLS.Open(options.Home)
	if err != nil {
		return err
	}
	unlock, err := disk.LockHome(options.Home)
	if err != nil {
		return err
	}
	defer unlock()
	for name, home := range options.AgentHomes {
		path := agentFolder(home, name)
		err := errors.Join(options.giveAgentLogin(keys, name, path), certs.CopyAuthority(tls.AuthorityPath, path))
		if err != nil {
			return err
		}
	}
	for _, server := range servers {
		if err := server.Write(keys, tls, hosts); err != nil {
			return err
		}
	}
	return options.writeLogin(keys, tls)
}

// giveAgentLogin puts a login in an agent's folder, unless an earlier Init has. The folder may then be held by a
// running agent, and one that has been revoked, or has joined anew, must stay so.
func (o InitOptions) giveAgentLogin(keys *auth.Keys, name, path string) error {
	identity, err := agent.ReadIdentity(path)
	if err == nil && identity.NATSPassword != "" && keys.Agent(identity.ID) != nil {
		return nil
	}
	folder, err := agent.OpenFolder(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	login, err := keys.AddAgent(o.Home, name, folder.Identity.ID)
	if err != nil {
		return err
	}
	folder.Identity.InvitedFor = keys.FirstUser().Name
	folder.Identity.NATSURL = o.NATSURL
	folder.Identity.NATSUser = auth.Agent{ID: login.ID}.NATSUser()
	folder.Identity.NATSPassword = login.Password
	return folder.SaveIdentity()
}

// writeLogin keeps the credentials of the home's login, which may have been rotated, and the gateway's address,
// which only the gateway knows.
func (o InitOptions) writeLogin(keys *auth.Keys, tls certs.TLS) error {
	config, _ := client.ReadConfig(o.Home)
	if !config.OwnServer {
		config = keys.FirstUser().Config(client.Config{HTTPURL: config.HTTPURL}, true)
	}
	config.NATSURL = o.NATSURL
	if tls.Config != nil {
		config.NATSURL = strings.ReplaceAll(config.NATSURL, "nats://", "tls://")
	}
	config.NATSCA = tls.AuthorityPath
	config.PublicHost = ""
	if len(o.TLS.Names) > 0 {
		config.PublicHost = o.TLS.Names[0]
	}
	return auth.WriteLogin(o.Home, config)
}
