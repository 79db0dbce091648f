package servers

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/certs"
	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/client"
)

func (a *app) initHome() *cobra.Command {
	command := &cobra.Command{
		Use:   "init",
		Short: "Generate credentials, and the settings of a NATS server that runs by itself",
		Long: `Generate credentials in BERTH_HOME, and write settings for a nats-server that give each user and
each agent an account of its own, as berth up does. berth serve with this BERTH_HOME then joins
that server. berth doorkeeper, beside each server, puts later changes of users and agents in force.
Running init again keeps the credentials.`,
		Example: `  berth init --nats nats://127.0.0.1:4222 --server-config nats.conf --agent gpu-7=/srv/gpu-7
  nats-server --config nats.conf --store_dir /srv/nats
  berth init --tls --server-config /etc/nats \
    --server a=10.0.0.1:4222:6222 --server b=10.0.0.2:4222:6222 --server c=10.0.0.3:4222:6222`,
		Args: cobra.NoArgs,
	}
	options := stack.InitOptions{AgentHomes: map[string]string{}}
	flags := command.Flags()
	flags.StringVar(&options.NATSURL, "nats", "", "the `URL` at which clients will reach the server")
	flags.StringVar(&options.ServerConfig, "server-config", "",
		"the `file` to write for nats-server; with --server, the folder for each one's NAME.conf")
	servers := flags.StringArray("server", nil,
		"a server of a cluster, with its ports for clients and for its peers: `NAME=HOST:PORT:ROUTE_PORT`")
	flags.StringVar(&options.Listen, "listen", "",
		"the `address` on which a single server listens (default: that of --nats)")
	flags.StringVar(&options.Monitor, "monitor", "", "the `address` for each server's HTTP monitoring (default: none)")
	tlsFlags(command, &options.TLS)
	agents := flags.StringArray("agent", nil,
		"give an agent an account: its --name and its BERTH_HOME, as `NAME=FOLDER`")
	command.RunE = func(*cobra.Command, []string) (err error) {
		if len(*servers) > 0 {
			options.Cluster, err = natsserver.PlanCluster(*servers, options.ServerConfig)
			if err != nil {
				return console.Usagef("%v", err)
			}
			options.NATSURL = cmp.Or(options.NATSURL, natsserver.URLs(options.Cluster))
		}
		if options.NATSURL == "" || options.ServerConfig == "" {
			return console.Usagef("give --server-config, and either --nats or a --server for each server of a cluster")
		}
		if len(*servers) > 0 && options.Listen != "" {
			return console.Usagef(
				"--listen is for a single server; those of a cluster have their addresses in --server")
		}
		if err := cmp.Or(options.Check(), checkAddress("--monitor", options.Monitor)); err != nil {
			return console.Usagef("%v", err)
		}
		for _, given := range *agents {
			name, home, _ := strings.Cut(given, "=")
			if !jobspec.ValidNodeName(name) || home == "" || options.AgentHomes[name] != "" {
				return console.Usagef("--agent %q is not NAME=FOLDER with a node's name that no other has", given)
			}
			options.AgentHomes[name] = home
		}
		options.Home, options.FirstUser = client.Home(a.Getenv), client.DefaultUser(a.Getenv)
		if err := stack.Init(options); err != nil {
			return err
		}
		return a.Result(map[string]string{"home": options.Home, "server_config": options.ServerConfig}, func() {
			a.Printf("the credentials are in %s, and the server's settings in %s", options.Home, options.ServerConfig)
		})
	}
	return command
}

func (a *app) doorkeeper() *cobra.Command {
	command := &cobra.Command{
		Use:   "doorkeeper",
		Short: "Keep the accounts of a NATS server that runs by itself in step with berth user",
		Long: `Run one beside each nats-server whose settings berth init wrote, with the BERTH_HOME of berth init.
It rewrites the file of accounts that those settings include, has the server reload it, and lets agents join.`,
		Example: "  berth doorkeeper --server-config /etc/nats/a.conf",
		Args:    cobra.NoArgs,
	}
	var options stack.DoorkeeperOptions
	command.Flags().StringVar(&options.ServerConfig, "server-config", "", "the server's `file`")
	command.Flags().
		StringVar(&options.ServerURL, "server", "", "the `URL` of that one server (default: the address in its file)")
	health := healthFlag(command)
	a.untilStopped(command, func(ctx context.Context, process stack.Process, _ []string) error {
		if options.ServerConfig == "" {
			return console.Usagef("give --server-config")
		}
		if err := checkAddress("--health", *health); err != nil {
			return err
		}
		options.Process, options.Health = process, *health
		options.Ready = func() { a.announce("doorkeeper", client.Config{}) }
		return stack.Doorkeeper(ctx, options)
	})
	return command
}

func tlsFlags(command *cobra.Command, options *certs.Options) {
	flags := command.Flags()
	flags.BoolVar(&options.Generate, "tls", false,
		"use TLS, with a certificate from an authority that berth keeps in BERTH_HOME")
	flags.StringVar(&options.Cert, "tls-cert", "", "use TLS, with the certificate in this `file`")
	flags.StringVar(&options.Key, "tls-key", "", "the `file` with the key of --tls-cert")
	flags.StringVar(&options.CA, "tls-ca", "",
		"the `file` with the authority of --tls-cert, unless clients' systems know it")
	flags.BoolVar(&options.Off, "no-tls", false, "listen beyond loopback in the clear")
	flags.StringArrayVar(&options.Names, "public-name", nil,
		"a `host` name or address at which other machines reach this one; the first goes into tokens")
}

// readJoin reads --join, which also settles --name.
func readJoin(token string, name *string) (*auth.Ticket, error) {
	if token == "" {
		return nil, nil
	}
	ticket, err := auth.ParseTicket(token)
	*name = cmp.Or(*name, ticket.Agent)
	switch {
	case err != nil:
		return nil, console.Usagef("--join: %v", err)
	case !ticket.IsForAgent():
		return nil, console.Usagef(
			"--join: that is a user's token; berth user add --agent NAME prints one for an agent")
	case ticket.Agent != "" && ticket.Agent != *name:
		return nil, console.Usagef("--join: the token is for the agent %q, not %q", ticket.Agent, *name)
	}
	return &ticket, nil
}

func healthFlag(command *cobra.Command) *string {
	return command.Flags().
		String("health", "", "answer /healthz, /readyz, /metrics and berth health at this `address`, with no token")
}

func (a *app) health() *cobra.Command {
	return &cobra.Command{
		Use:   "health ADDRESS",
		Short: "Check a service or an agent that was started with --health",
		Long: `Check a service or an agent that was started with --health. A service is well if it is at work or
stands by, and has read the log to its end. An agent is well if its nodes have joined, and NATS answers it.`,
		Example: "  berth health 127.0.0.1:8423",
		Args:    console.OneArgument("address"),
		RunE: func(command *cobra.Command, args []string) error {
			address := strings.TrimPrefix(args[0], "http://") // as the process has logged it
			if err := checkAddress("the argument", address); err != nil {
				return err
			}
			if err := telemetry.CheckHealth(command.Context(), address); err != nil {
				return err
			}
			return a.Result(map[string]string{"status": "well"}, func() { a.Printf("well") })
		},
	}
}
