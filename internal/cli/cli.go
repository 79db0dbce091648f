// Package cli is the berth command. Results go to standard output and progress to standard
// error, and it reaches a stack only through pkg/client.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/support/version"
	"github.com/berth/berth/pkg/client"
)

// System is the process that the command runs in.
type System struct {
	In       io.Reader
	Out, Err io.Writer
	Environ  []string
}

type app struct {
	System
	json bool
	// zone is nil if TZ cannot be read.
	zone *time.Location
	// stdout is Out as the process has it.
	stdout io.Writer
}

// Main runs a command line and returns its exit code.
func Main(ctx context.Context, args []string, system System) int {
	a, out := &app{System: system, stdout: system.Out}, &watchedWriter{Writer: system.Out}
	a.Out, a.zone = out, useZone(a.getenv("TZ"))
	root := a.root()
	root.SetArgs(append([]string{}, args...))
	// Cobra's own errors, such as an unknown flag, all come before any command has begun.
	began := false
	root.PersistentPreRun = func(*cobra.Command, []string) {
		began = true
		if a.zone == nil {
			a.notef("warning: TZ=%s names no zone, so times are shown in UTC and need an offset; write it like Asia/Tokyo", a.getenv("TZ"))
		}
	}
	command, err := root.ExecuteContextC(ctx)
	if failed := out.failed.Load(); err == nil && failed != nil {
		began, err = true, fmt.Errorf("the command has taken effect, but what it printed is lost: %w", *failed)
	}
	if err == nil {
		return exitDone
	}
	if !began {
		err = usageOf(command, err)
	}
	a.report(err)
	return exitCodeOf(err, command.Annotations[mirrorsJob] != "")
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "berth",
		Short: "berth puts GPU jobs on devices that really fit, and runs them",
		Example: `  berth up
  berth run --min-vram 40GB -- python train.py`,
		Version: version.Current().Version, SilenceErrors: true, SilenceUsage: true, DisableSuggestions: true,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Jobs:", a.run(), a.submit(), a.plan(), a.render(), a.jobs(), a.status(), a.why(), a.logs(), a.wait(), a.cancel(), a.update(),
		a.pause(), a.resume(), a.requeue(), a.signal(), a.rerun())
	group("Capacity:", a.gpus(), a.nodes(), a.offers(), a.node(), a.gpu(), a.reserve())
	group("Running berth:", a.up(), a.serve(), a.agent(), a.initHome(), a.doorkeeper(), a.health(), a.doctor(), a.backup(), a.restore(), a.env(), a.dashboardCommand(), a.events(), a.usage(), a.user(), a.login(), a.team(), a.secret())
	group("Study:", a.sim(), a.bench(), a.schema())
	root.AddCommand(a.versionCommand())
	a.addCompletions(root)
	refuseUnknownTopics(root)
	return root
}

// refuseUnknownTopics fails berth help for a command that does not exist, which cobra would let pass.
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"}) // it has just been added
	help.Args = func(_ *cobra.Command, topic []string) error {
		if _, rest, err := root.Find(topic); err != nil || len(rest) > 0 {
			return fmt.Errorf("there is no command %q", strings.Join(topic, " "))
		}
		return nil
	}
}

// parent is a command that only holds others. Unlike cobra's, it refuses an unknown one.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error { return command.Help() }}
	var examples []string
	for _, child := range children {
		command.AddCommand(child)
		examples = append(examples, child.Example)
	}
	command.Example = strings.Join(examples, "\n")
	return command
}

func (a *app) getenv(name string) string {
	for _, entry := range slices.Backward(a.Environ) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// connected makes a command's body out of a function that needs a stack.
func (a *app) connected(body func(ctx context.Context, berth *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		berth, err := a.connect()
		if err != nil {
			return err
		}
		defer berth.Close()
		a.warnOfStrangers(command.Context(), berth, givenText(command.Flags(), "team"), givenText(command.Flags(), "user"))
		return body(command.Context(), berth, args)
	}
}

func (a *app) connect() (*client.Client, error) {
	config, err := client.LoadConfig(a.getenv)
	if errors.Is(err, client.ErrNoStack) {
		err = fmt.Errorf("%w\nTo try one job without a stack: berth run --local -- COMMAND", err)
	}
	if err != nil {
		return nil, err
	}
	berth, err := client.Connect(config)
	if err != nil {
		return nil, err
	}
	berth.Waiting = func(service string) { a.notef("waiting for %s", service) }
	berth.Moved = func(team string) { a.keepTeam(config, team) }
	return berth, nil
}
