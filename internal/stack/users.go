package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/enrolment"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// directoryPatience covers a cluster that has yet to choose its leaders.
const directoryPatience = time.Minute

// openOwnHome reads the keys, and returns the services' login. It is for what only the holder of a stack's home
// can do.
func (w *wiring) openOwnHome() (login client.Config, err error) {
	w.keys, err = auth.ReadKeys(w.Home)
	if err != nil {
		return login, fmt.Errorf("this needs the BERTH_HOME of berth up or berth init: %w", err)
	}
	target, err := w.target()
	recorded, _ := client.ReadConfig(w.Home)
	if recorded.OwnServer {
		target.NATSPassword = recorded.NATSPassword // the environment may have a login that is out of date
	}
	return w.keys.ServiceLogin(w.Home, target), err
}

// openDirectory also imports the logins of the home's keys. Managed says whether berth sets the server's accounts.
func (w *wiring) openDirectory(ctx context.Context, managed bool) (err error) {
	open := func() (*auth.Store, error) {
		users, err := auth.Open(ctx, w.conn)
		if err != nil {
			return nil, err
		}
		users.Managed = managed
		changed, err := users.Import(ctx, w.keys)
		if changed {
			users.Notify()
		}
		return users, err
	}
	isTransient := func(err error) bool {
		_, refused := errors.AsType[*events.Refusal](err)
		return !refused && !errors.Is(err, auth.ErrUnreadable)
	}
	w.users, err = retry.While(ctx, isTransient, waitPause, open, backoff.WithMaxElapsedTime(directoryPatience))
	if err != nil {
		return err
	}
	for _, name := range w.keys.Ignored(w.users.Current()) {
		w.Logger.Warn("only the first user of accounts.json counts; add others with berth user add", "user", name)
	}
	return nil
}

// followDirectory keeps this process's directory up to date. Given a server, it does the same for that server's
// accounts, and enrols agents.
func (w wiring) followDirectory(g *group, server *auth.Server) {
	g.start("directory", func(ctx context.Context, ready func()) error {
		if server != nil {
			if err := enrolment.Serve(ctx, w.conn, w.users, w.Logger); err != nil {
				return err
			}
		}
		if err := w.users.AnswerTeamQueries(ctx); err != nil {
			return err
		}
		follower := auth.Follower{Store: w.users, Home: w.Home, Logger: w.Logger, Server: server}
		return follower.Run(ctx, ready)
	})
	g.startInBackground("directory", func(ctx context.Context) error {
		w.users.PublishChanges(ctx, w.Logger)
		return nil
	})
}

// isStranger is true of an agent that has been revoked, even if a NATS server has yet to hear of that.
func (w wiring) isStranger(agent string) bool {
	return w.users.Managed && w.users.Current().Agent(agent) == nil
}

// objectionToNode keeps an agent to its own nodes, on a server where its subject proves who it is.
func (w wiring) objectionToNode(agent, node string) string {
	if !w.users.Managed {
		return ""
	}
	holder := ""
	w.log.Read(func(st *state.State) {
		site := st.Node(node)
		if site != nil && (!site.Removed || site.Agent == agent) {
			holder = site.Agent
		}
	})
	return w.users.Current().ObjectionToNode(agent, node, holder)
}

// Recover makes a user an admin with new credentials, and makes commands with the stack's home act as them.
// It needs nothing but that home.
func Recover(ctx context.Context, p Process, name string) (result events.AccountChanged, err error) {
	w := wiring{Process: p}
	login, err := w.openOwnHome()
	if err != nil {
		return result, err
	}
	w.conn, err = login.Dial()
	if err != nil {
		return result, fmt.Errorf("no stack answers at %s; start it first (%w)", login.Servers(), err)
	}
	defer w.conn.Close()
	if err := w.openDirectory(ctx, login.OwnServer); err != nil {
		return result, err
	}
	return w.users.Recover(ctx, w.Home, cmp.Or(name, login.User))
}
