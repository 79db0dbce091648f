// Package console has what all commands share: the process's streams, the connection to a stack,
// safe printing, reading files, and exit codes. Read console.go first.
package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/pkg/client"
)

// System is the process that the command runs in.
type System struct {
	In       io.Reader
	Out, Err io.Writer
	Environ  []string
}

type App struct {
	System
	JSON bool
	// Zone is nil if TZ cannot be read.
	Zone *time.Location
	// Stdout is Out as the process has it.
	Stdout  io.Writer
	watched *watchedWriter
}

func (a *App) Getenv(name string) string {
	for _, entry := range slices.Backward(a.Environ) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// Connected makes a command's body out of a function that needs a stack.
func (a *App) Connected(
	body func(ctx context.Context, berth *client.Client, args []string) error,
) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		berth, err := a.connect()
		if err != nil {
			return err
		}
		defer berth.Close()
		a.WarnOfUnknownNames(command, berth, givenText(command.Flags(), "team"), givenText(command.Flags(), "user"))
		return body(command.Context(), berth, args)
	}
}

// ConnectIfKnown returns nil where no stack is known.
func (a *App) ConnectIfKnown() (*client.Client, error) {
	berth, err := a.connect()
	if errors.Is(err, client.ErrNoStack) {
		return nil, nil
	}
	return berth, err
}

func (a *App) connect() (*client.Client, error) {
	config, err := client.LoadConfig(a.Getenv)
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
	berth.Waiting = func(service string) { a.Notef("waiting for %s", service) }
	berth.Moved = func(team string) { a.keepTeam(config, team) }
	return berth, nil
}

// keepTeam has later commands, and berth env, use the team to which an admin has moved the user.
func (a *App) keepTeam(old client.Config, team string) {
	a.Notef("%s is in the team %s, not %s", old.User, team, old.Team)
	home := client.Home(a.Getenv)
	kept, err := client.ReadConfig(home)
	if err == nil && kept.Token == old.Token && kept.User == old.User && kept.Team != team {
		_ = auth.EditLogin(home,
			func(config *client.Config) { config.Team = team }) // otherwise the next command asks again
	}
}

// New reads the time zone from the environment, and watches standard output for a failed write.
func New(system System) *App {
	a := &App{System: system, Stdout: system.Out, watched: &watchedWriter{Writer: system.Out}}
	a.Out = a.watched
	a.Zone = useZone(a.Getenv("TZ"))
	return a
}

// OutputError is the error of the first write to standard output that failed, or nil.
func (a *App) OutputError() error {
	if failed := a.watched.failed.Load(); failed != nil {
		return *failed
	}
	return nil
}
