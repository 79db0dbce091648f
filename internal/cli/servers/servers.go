package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/auth/certs"
	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/internal/support/netaddr"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/client"
)

// untilStopped makes a command's body out of a function that runs until a signal comes.
func (a *app) untilStopped(command *cobra.Command, body func(context.Context, stack.Process, []string) error) {
	run := a.asServices(command)
	profile := command.Flags().String("profile", "", "on stopping, write profiles for go tool pprof to this `folder`")
	levelName := command.Flags().String("log-level", "info", "log from this `level` up: debug, info, warn or error")
	command.RunE = func(_ *cobra.Command, args []string) error {
		var level slog.Level
		if level.UnmarshalText([]byte(*levelName)) != nil {
			return console.Usagef("--log-level %q is not debug, info, warn or error", *levelName)
		}
		// A log reader that has gone must not take the scheduler with it.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		return run(func(ctx context.Context, process stack.Process) (err error) {
			process.Logger = a.Logger(level)
			process.Tracing, err = telemetry.OpenTracing(process.Logger)
			if err != nil {
				return console.Usagef("%v", err)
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
		details = append(details, "NATS at "+config.Servers())
		line["nats"] = config.Servers()
	}
	if config.HTTPURL != "" {
		details = append(details, "HTTP at "+config.HTTPURL)
		line["http"] = config.HTTPURL
	}
	if a.JSON {
		_ = console.WriteJSON(a.Out, line) // as in printLines
	} else {
		a.Printf("%s", strings.Join(append([]string{what + " is ready"}, details...), ", "))
	}
}

// checkAddress makes a slip in an address bad usage, before anything has started.
func checkAddress(flag, address string) error {
	_, _, err := netaddr.Split(flag, address)
	if err != nil && address != "" {
		return console.Usagef("%v", err)
	}
	return nil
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
	flags.StringVar(&options.Listen, "listen", stack.DefaultListen,
		"the `address` for NATS; port 0 takes any that is free")
	flags.StringVar(&options.HTTP, "http", stack.DefaultHTTP, "the `address` for HTTP; port 0 takes any that is free")
	flags.StringSliceVar(&options.Without, "without", nil, "leave out a `service`, or the agent")
	tlsFlags(command, &options.TLS)
	offered := addOfferFlags(a.App, command)
	health := healthFlag(command)
	a.untilStopped(command, func(ctx context.Context, process stack.Process, _ []string) (err error) {
		parts := append(stack.Services(), stack.Agent)
		for _, name := range options.Without {
			if !slices.Contains(parts, name) {
				return console.Usagef("--without %q: there is no such part; they are %s", name,
					strings.Join(parts, ", "))
			}
		}
		if options.Listen == "" {
			return console.Usagef("--listen is empty; give an address like %s", stack.DefaultListen)
		}
		if err := cmp.Or(checkAddress("--listen", options.Listen), checkAddress("--http", options.HTTP),
			checkAddress("--health", *health)); err != nil {
			return err
		}
		listening := []string{options.HTTP}
		if process.NATSURL == "" && process.Settings.NATS.URL == "" {
			listening = append(listening, options.Listen)
		}
		if err := options.TLS.Check(listening...); err != nil {
			return console.Usagef("%v", err)
		}
		options.Offer, err = offered.offer()
		if err != nil {
			return err
		}
		options.Process, options.Health = process, *health
		options.Ready = func(running stack.Running) {
			a.announce("berth", running.Config)
			if options.HTTP != "" && !slices.Contains(options.Without, stack.Gateway) && !a.JSON {
				a.Printf("the dashboard is at %s; berth dashboard prints a link that signs you in",
					running.Config.HTTPURL)
			}
		}
		return stack.Up(ctx, options)
	})
	return command
}

func (a *app) serve() *cobra.Command {
	command := &cobra.Command{
		Use:   "serve SERVICE...",
		Short: "Run one or more services against a NATS server",
		Long: `Run any of ` + strings.Join(stack.Services(), ", ") + ` against a NATS server: the one that --nats,
the settings or NATS_URL name, else that of the berth up with the same BERTH_HOME. A second
instance of a service stands by.`,
		Example: `  berth serve matcher
  berth serve gateway --nats nats://127.0.0.1:4222 --http 127.0.0.1:8422`,
		ValidArgs: stack.Services(),
	}
	http := command.Flags().String("http", "", "the gateway's `address` for HTTP (default: a free port on loopback)")
	health := healthFlag(command)
	var tls certs.Options
	tlsFlags(command, &tls)
	a.untilStopped(command, func(ctx context.Context, process stack.Process, names []string) error {
		if len(names) == 0 ||
			slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(stack.Services(), name) }) {
			return console.Usagef("name a service: %s", strings.Join(stack.Services(), ", "))
		}
		if *http != "" && !slices.Contains(names, stack.Gateway) {
			return console.Usagef("--http is for the gateway")
		}
		if err := cmp.Or(checkAddress("--http", *http), checkAddress("--health", *health)); err != nil {
			return err
		}
		if err := tls.Check(*http); err != nil {
			return console.Usagef("%v", err)
		}
		return stack.Serve(ctx, stack.ServeOptions{
			Process:  process,
			Services: slices.Compact(slices.Sorted(slices.Values(names))),
			HTTP:     *http,
			TLS:      tls,
			Health:   *health,
			Ready:    func(running stack.Running) { a.announce(strings.Join(names, " with "), running.Config) },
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
	offered := addOfferFlags(a.App, command)
	health := healthFlag(command)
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
			return fmt.Errorf(
				"this agent has joined no stack; an admin gets the command that joins it from: berth user "+
					"add --agent %s", offer.Name)
		}
		return err
	})
	return command
}

// asServices adds the flags that name a server, and returns what runs a function as the holder of the stack's home.
func (a *app) asServices(command *cobra.Command) func(func(context.Context, stack.Process) error) error {
	readSettings := a.SettingsFlag(command)
	url := command.Flags().String("nats", "", "the `URL` of an external NATS server")
	return func(body func(context.Context, stack.Process) error) (err error) {
		process := stack.Process{
			Home:    client.Home(a.Getenv),
			NATSURL: *url,
			Getenv:  a.Getenv,
			Logger:  a.Logger(slog.LevelInfo),
		}
		process.Settings, _, err = readSettings()
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // a second signal ends the process at once
		return body(ctx, process)
	}
}
