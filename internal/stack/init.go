package stack

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/internal/support/disk"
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
	Cluster []ClusterServer
	TLS     TLSOptions
	// AgentHomes has the BERTH_HOME of each agent that is to have an account, by name.
	AgentHomes map[string]string
}

// Check finds what is wrong with the options, before anything is written.
func (o InitOptions) Check() error {
	_, _, err := o.plan()
	return err
}

// plan returns the servers, and the hosts at which clients reach them.
func (o InitOptions) plan() (servers []ClusterServer, hosts []string, err error) {
	listen := o.Listen
	for text := range strings.SplitSeq(o.NATSURL, ",") {
		parsed, err := url.Parse(strings.TrimSpace(text))
		if err != nil || parsed.Hostname() == "" {
			return nil, nil, fmt.Errorf("--nats %q is not a URL like nats://10.0.0.1:4222", text)
		}
		hosts, listen = append(hosts, parsed.Hostname()), cmp.Or(listen, net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), strconv.Itoa(nats.DefaultPort))))
	}
	servers = slices.Clone(o.Cluster)
	if len(servers) == 0 {
		host, port, err := SplitAddress("--listen", listen)
		if err != nil {
			return nil, nil, err
		}
		servers = []ClusterServer{{ConfigFile: o.ServerConfig, Listen: net.JoinHostPort(host, port)}}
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
	accounts, err := openAccounts(options.Home, options.FirstUser)
	if err != nil {
		return err
	}
	protected, err := options.TLS.open(options.Home)
	if err != nil {
		return err
	}
	for _, server := range servers {
		if err := options.writeServer(server, accounts, protected, hosts); err != nil {
			return err
		}
	}
	unlock, err := lockHome(options.Home)
	if err != nil {
		return err
	}
	defer unlock()
	for name, home := range options.AgentHomes {
		path := agentFolder(home, name)
		if err := errors.Join(options.enrol(accounts, name, path), keepAuthority(path, protected.authority)); err != nil {
			return err
		}
	}
	// The login may have been rotated, and only the gateway knows its own address.
	config, _ := client.ReadConfig(options.Home)
	if !config.OwnServer {
		config = accounts.Users[0].config(client.Config{HTTPURL: config.HTTPURL}, true)
	}
	config.NATSURL, config.NATSCA, config.PublicHost = options.NATSURL, protected.authority, ""
	if protected.config != nil {
		config.NATSURL = strings.ReplaceAll(config.NATSURL, "nats://", "tls://")
	}
	if len(options.TLS.Names) > 0 {
		config.PublicHost = options.TLS.Names[0]
	}
	if err := disk.Write(filepath.Join(options.Home, client.ConfigFile), config); err != nil {
		return err
	}
	return writeFirstAccounts(servers, accounts)
}

// writeFirstAccounts leaves a file that exists to the doorkeeper, which knows who has been revoked since.
func writeFirstAccounts(servers []ClusterServer, accounts *Accounts) error {
	first := &directory.Directory{}
	if err := accounts.importInto(first); err != nil {
		return err
	}
	for _, server := range servers {
		_, err := os.Stat(accountsFileOf(server.ConfigFile))
		if errors.Is(err, fs.ErrNotExist) {
			err = replaceFile(accountsFileOf(server.ConfigFile), accountsConfig(accounts, loginsOf(first)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o InitOptions) writeServer(server ClusterServer, accounts *Accounts, protected protection, hosts []string) error {
	settings := server.settings(accounts)
	if protected.config != nil {
		files, err := o.certificateFiles(server, protected, hosts)
		if err != nil {
			return err
		}
		settings["tls"] = files
		if cluster, isClustered := settings["cluster"].(object); isClustered {
			cluster["tls"] = files
		}
	}
	return replaceFile(server.ConfigFile, serverConfig(settings)+"include "+strconv.Quote(filepath.Base(accountsFileOf(server.ConfigFile)))+"\n")
}

// certificateFiles puts a server's certificate beside its settings.
func (o InitOptions) certificateFiles(server ClusterServer, protected protection, hosts []string) (object, error) {
	base, err := filepath.Abs(strings.TrimSuffix(server.ConfigFile, ".conf"))
	if err != nil {
		return nil, err
	}
	files := object{"cert_file": base + ".cert.pem", "key_file": base + ".key.pem"}
	if o.TLS.Cert != "" {
		// In place, where whatever renews them will find them.
		certificate, certErr := filepath.Abs(o.TLS.Cert)
		key, keyErr := filepath.Abs(o.TLS.Key)
		files = (object{"cert_file": certificate, "key_file": key})
		if protected.authority != "" {
			files["ca_file"] = protected.authority
		}
		return files, errors.Join(certErr, keyErr)
	}
	issuer, err := openAuthority(o.Home)
	if err != nil {
		return nil, err
	}
	names := slices.Concat(hosts, o.TLS.Names, []string{"localhost", "127.0.0.1"})
	for _, address := range []string{server.Listen, server.RouteListen} {
		host, _, _ := net.SplitHostPort(address) // an empty name is left out
		names = append(names, host)
	}
	pair, err := issuer.issue(names)
	if err != nil {
		return nil, err
	}
	certificate, key, err := encodePair(pair)
	trusted, readErr := readCertificates(issuer.path)
	err = errors.Join(err, readErr)
	if err != nil {
		return nil, err
	}
	files["ca_file"] = base + ".ca.pem"
	return files, errors.Join(replaceFile(base+".key.pem", key), replaceFile(base+".cert.pem", certificate), replaceFile(base+".ca.pem", trusted))
}

func (o InitOptions) enrol(accounts *Accounts, name, path string) error {
	// An agent that is running holds its folder. One that has been revoked, or has joined anew, stays so.
	identity, err := agent.ReadIdentity(path)
	if err == nil && identity.NATSPassword != "" && slices.ContainsFunc(accounts.Agents, func(known AgentAccount) bool { return known.ID == identity.ID }) {
		return nil
	}
	folder, err := agent.OpenFolder(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	account, err := accounts.addAgent(o.Home, name, folder.Identity.ID)
	if err != nil {
		return err
	}
	folder.Identity.InvitedFor = accounts.Users[0].Name
	folder.Identity.NATSURL, folder.Identity.NATSUser, folder.Identity.NATSPassword = o.NATSURL, directory.Agent{ID: account.ID}.NATSUser(), account.Password
	return folder.SaveIdentity()
}
