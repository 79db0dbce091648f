package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/agent/docker"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/client"
)

func (a *app) logger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if a.json {
		return slog.New(slog.NewJSONHandler(printableJSON{a.Err}, options))
	}
	return slog.New(slog.NewTextHandler(a.Err, options))
}

// untilStopped makes a command's body out of a function that runs until a signal comes.
func (a *app) untilStopped(command *cobra.Command, body func(context.Context, stack.Process, []string) error) {
	run := a.asServices(command)
	profile := command.Flags().String("profile", "", "on stopping, write profiles for go tool pprof to this `folder`")
	levelName := command.Flags().String("log-level", "info", "log from this `level` up: debug, info, warn or error")
	command.RunE = func(_ *cobra.Command, args []string) error {
		var level slog.Level
		if level.UnmarshalText([]byte(*levelName)) != nil {
			return usagef("--log-level %q is not debug, info, warn or error", *levelName)
		}
		// A log reader that has gone must not take the scheduler with it.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		return run(func(ctx context.Context, process stack.Process) (err error) {
			process.Logger = a.logger(level)
			process.Tracing, err = telemetry.OpenTracing(process.Logger)
			if err != nil {
				return usagef("%v", err)
			}
			defer process.Tracing.Close()
			return profiled(ctx, *profile, func(ctx context.Context) error { return body(ctx, process, args) })
		})
	}
}

// announce prints the line that says that a process is ready.
func (a *app) announce(what string, config client.Config) {
	details := []string{}
	line := map[string]any{"status": "ready", "what": what}
	if config.NATSURL != "" {
		details, line["nats"] = append(details, "NATS at "+config.Servers()), config.Servers()
	}
	if config.HTTPURL != "" {
		details, line["http"] = append(details, "HTTP at "+config.HTTPURL), config.HTTPURL
	}
	if a.json {
		_ = newEncoder(a.Out).Encode(line) // as in printLines
	} else {
		a.printf("%s", strings.Join(append([]string{what + " is ready"}, details...), ", "))
	}
}

// checkAddress makes a slip in an address bad usage, before anything has started.
func checkAddress(flag, address string) error {
	if _, _, err := stack.SplitAddress(flag, address); err != nil && address != "" {
		return usagef("%v", err)
	}
	return nil
}

// offerFlags say what an agent offers.
type offerFlags struct {
	*app
	fleet, name, advertise, scratch, docker string
	labels                                  []string
}

func (a *app) offerFlags(command *cobra.Command) *offerFlags {
	o, flags := &offerFlags{app: a}, command.Flags()
	flags.StringVar(&o.fleet, "fleet", "", "offer the simulated nodes of this `file` instead of this machine")
	flags.StringVar(&o.name, "name", "", "the node's `name` (default: the host's)")
	flags.StringArrayVar(&o.labels, "label", nil, "a label for the node: `KEY=VALUE`")
	flags.StringVar(&o.advertise, "advertise", "", "the `IP` address at which other nodes reach this one (default: the one towards NATS)")
	flags.StringVar(&o.scratch, "scratch", "", "the `folder` for tasks' scratch space (default: inside BERTH_HOME)")
	flags.StringVar(&o.docker, "docker", "", dockerUsage)
	return o
}

const dockerUsage = "the `address` of the Docker that runs images, or off (default: DOCKER_HOST, else " + docker.DefaultAddress + ")"

// dockerToUse leaves a bad DOCKER_HOST to the node's report, since plain processes need none.
func (o *offerFlags) dockerToUse() (agent.Docker, error) {
	if o.docker == "off" {
		return agent.Docker{}, nil
	}
	if err := docker.CheckAddress(o.docker); err != nil && o.docker != "" {
		return agent.Docker{}, usagef("--docker %v, or off", err)
	}
	use := agent.Docker{Address: cmp.Or(o.docker, o.getenv("DOCKER_HOST"), docker.DefaultAddress), Logins: o.getenv("DOCKER_CONFIG"), RDMA: "/dev/infiniband"}
	if home := o.getenv("HOME"); use.Logins == "" && home != "" {
		use.Logins = filepath.Join(home, ".docker")
	}
	return use, nil
}

func (o *offerFlags) offer() (offer stack.Offer, err error) {
	offer = stack.Offer{Name: o.name, Scratch: o.scratch, Labels: map[string]string{}}
	if offer.Name == "" {
		offer.Name, _ = os.Hostname()
		if !jobspec.ValidNodeName(offer.Name) {
			offer.Name = "localhost"
		}
	} else if !jobspec.ValidNodeName(offer.Name) {
		return offer, usagef("--name %q cannot name a node; use letters, digits, ., _ and -", offer.Name)
	}
	if ip := net.ParseIP(o.advertise); ip != nil && !ip.IsUnspecified() {
		offer.Advertise = ip.String()
	} else if o.advertise != "" {
		return offer, usagef("--advertise %q is not an IP address that others can reach; names are not taken, since nodes may share no DNS", o.advertise)
	}
	for _, label := range o.labels {
		key, value, found := strings.Cut(label, "=")
		if !found || key == "" || printable(label) != label {
			return offer, usagef("--label %q is not KEY=VALUE", label)
		}
		offer.Labels[key] = value
	}
	if o.fleet != "" && len(o.labels) > 0 {
		return offer, usagef("--label is for this machine; simulated nodes get their labels in the fleet file")
	}
	offer.Docker, err = o.dockerToUse()
	if err != nil {
		return offer, err
	}
	offer.Fleet, err = o.readFleet(o.fleet)
	return offer, err
}

func (a *app) up() *cobra.Command {
	command := &cobra.Command{
		Use:   "up",
		Short: "Run NATS, every service and this machine's agent in one process",
		Long: `Run NATS, every service and this machine's agent in one process, with its data in BERTH_HOME
(default ~/.berth). Jobs run on when it stops, and it takes them up again when it is back.`,
		Example: `  berth up
  berth up --fleet examples/fleet.yaml --listen 127.0.0.1:0 --http 127.0.0.1:0`,
		Args: cobra.NoArgs,
	}
	var options stack.UpOptions
	flags := command.Flags()
	flags.StringVar(&options.Listen, "listen", stack.DefaultListen, "the `address` for NATS; port 0 takes any that is free")
	flags.StringVar(&options.HTTP, "http", stack.DefaultHTTP, "the `address` for HTTP; port 0 takes any that is free")
	flags.StringSliceVar(&options.Without, "without", nil, "leave out a `service`, or the agent")
	tlsFlags(command, &options.TLS)
	offered, health := a.offerFlags(command), healthFlag(command)
	a.untilStopped(command, func(ctx context.Context, process stack.Process, _ []string) (err error) {
		parts := append(stack.Services(), stack.Agent)
		for _, name := range options.Without {
			if !slices.Contains(parts, name) {
				return usagef("--without %q: there is no such part; they are %s", name, strings.Join(parts, ", "))
			}
		}
		if options.Listen == "" {
			return usagef("--listen is empty; give an address like %s", stack.DefaultListen)
		}
		if err := cmp.Or(checkAddress("--listen", options.Listen), checkAddress("--http", options.HTTP), checkAddress("--health", *health)); err != nil {
			return err
		}
		listening := []string{options.HTTP}
		if process.NATSURL == "" && process.Settings.NATS.URL == "" {
			listening = append(listening, options.Listen)
		}
		if err := options.TLS.Check(listening...); err != nil {
			return usagef("%v", err)
		}
		options.Offer, err = offered.offer()
		if err != nil {
			return err
		}
		options.Process, options.Health = process, *health
		options.Ready = func(running stack.Running) {
			a.announce("berth", running.Config)
			if options.HTTP != "" && !slices.Contains(options.Without, stack.Gateway) && !a.json {
				a.printf("the dashboard is at %s; berth dashboard prints a link that signs you in", running.Config.HTTPURL)
			}
		}
		return stack.Up(ctx, options)
	})
	return command
}

func (a *app) serve() *cobra.Command {
	command := &cobra.Command{
		Use:   "serve SERVICE...",
		Short: "Run one service against a NATS server",
		Long: `Run one of ` + strings.Join(stack.Services(), ", ") + ` against a NATS server: the one that --nats,
the settings or NATS_URL name, else that of the berth up with the same BERTH_HOME. A second
instance of a service stands by.`,
		Example: `  berth serve matcher
  berth serve gateway --nats nats://127.0.0.1:4222 --http 127.0.0.1:8422`,
		ValidArgs: stack.Services(),
	}
	http := command.Flags().String("http", "", "the gateway's `address` for HTTP (default: a free port on loopback)")
	health := healthFlag(command)
	var tls stack.TLSOptions
	tlsFlags(command, &tls)
	a.untilStopped(command, func(ctx context.Context, process stack.Process, names []string) error {
		if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(stack.Services(), name) }) {
			return usagef("name a service: %s", strings.Join(stack.Services(), ", "))
		}
		if *http != "" && !slices.Contains(names, stack.Gateway) {
			return usagef("--http is for the gateway")
		}
		if err := cmp.Or(checkAddress("--http", *http), checkAddress("--health", *health)); err != nil {
			return err
		}
		if err := tls.Check(*http); err != nil {
			return usagef("%v", err)
		}
		return stack.Serve(ctx, stack.ServeOptions{
			Process: process, Services: slices.Compact(slices.Sorted(slices.Values(names))), HTTP: *http, TLS: tls, Health: *health,
			Ready: func(running stack.Running) { a.announce(strings.Join(names, " with "), running.Config) },
		})
	})
	return command
}

func (a *app) agent() *cobra.Command {
	command := &cobra.Command{
		Use:   "agent",
		Short: "Offer this machine to a stack, and run its tasks",
		Long: `Offer this machine to a stack, and run its tasks. The first start gets the agent an account of its
own: with the --join that berth user add --agent prints, or else with an admin's login.
Tasks run on when the agent stops, and it takes them up again when it is back.`,
		Example: "  berth agent --name gpu-7 --label rack=r1 --advertise 10.0.0.7 --scratch /nvme/berth",
		Args:    cobra.NoArgs,
	}
	offered, health := a.offerFlags(command), healthFlag(command)
	token := command.Flags().String("join", "", "the `token` that berth user add --agent has printed")
	a.untilStopped(command, func(ctx context.Context, process stack.Process, _ []string) error {
		ticket, joinErr := readJoin(*token, &offered.name)
		offer, err := offered.offer()
		offer.Join = ticket
		err = cmp.Or(joinErr, err, checkAddress("--health", *health))
		if err != nil {
			return err
		}
		err = stack.RunAgent(ctx, process, offer, *health, func() { a.announce("agent "+offer.Name, client.Config{}) })
		if errors.Is(err, client.ErrNoStack) {
			return fmt.Errorf("this agent has joined no stack; an admin gets the command that joins it from: berth user add --agent %s", offer.Name)
		}
		return err
	})
	return command
}
