package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// directoryPatience covers a cluster that has yet to choose its leaders.
const directoryPatience = time.Minute

// serviceLogin turns the home's own login into that of the services, where berth sets the
// server's accounts. OwnServer in the result says whether it does.
func (w wiring) serviceLogin(target client.Config) client.Config {
	recorded, _ := client.ReadConfig(w.Home) // without it, accounts.json decides
	target.OwnServer = (recorded.OwnServer && recorded.NATSPassword == target.NATSPassword) ||
		slices.ContainsFunc(w.accounts.Users, func(user UserAccount) bool { return user.Password == target.NATSPassword })
	if target.OwnServer {
		target.NATSUser, target.NATSPassword = serviceUser, w.accounts.ServicePassword
	}
	return target
}

// openOwnHome is for what only the holder of a stack's home can do.
func (w *wiring) openOwnHome() (login client.Config, err error) {
	w.accounts, err = readAccounts(w.Home)
	if err != nil {
		return login, fmt.Errorf("this needs the BERTH_HOME of berth up or berth init: %w", err)
	}
	target, err := w.target()
	if recorded, _ := client.ReadConfig(w.Home); recorded.OwnServer {
		target.NATSPassword = recorded.NATSPassword // the environment may have a login that is out of date
	}
	return w.serviceLogin(target), err
}

// ServiceLogin returns how the services of a home reach their server.
func ServiceLogin(home string) (client.Config, error) {
	w := wiring{Process: Process{Home: home, Getenv: func(name string) string { return map[string]string{"BERTH_HOME": home}[name] }}}
	return w.openOwnHome()
}

// openDirectory also takes in what the home's accounts.json has that the directory never had.
func (w *wiring) openDirectory(ctx context.Context, ownServer bool) (err error) {
	open := func() (*directory.Shared, error) {
		users, err := directory.Open(ctx, w.conn)
		if err != nil {
			return nil, err
		}
		users.Closed = ownServer
		changed, err := users.Change(ctx, w.accounts.importInto)
		if changed {
			users.Nudge()
		}
		return users, err
	}
	began := time.Now()
	w.users, err = retry(ctx, open, func(err error) bool {
		_, refused := errors.AsType[*events.Refusal](err)
		return !refused && !errors.Is(err, directory.ErrUnreadable) && time.Since(began) <= directoryPatience
	})
	return err
}

// followDirectory, given a door, also enrols agents.
func (w wiring) followDirectory(r *runner, door *directory.Door) {
	r.start("directory", true, func(ctx context.Context, ready func()) error {
		if door != nil {
			if err := w.serveEnrolment(ctx); err != nil {
				return err
			}
		}
		w.users.Keep = w.keepDirectory
		if err := w.tellTeams(ctx); err != nil {
			return err
		}
		return w.users.Follow(ctx, w.Logger, door, ready)
	})
}

// tellTeams lets the client of a user who has been moved find their subjects again.
func (w wiring) tellTeams(ctx context.Context) error {
	if !w.users.Closed {
		return nil
	}
	subscription, err := w.conn.QueueSubscribe(events.TeamSubject("*"), "directory", func(message *nats.Msg) {
		if user := w.users.Current().User(strings.TrimPrefix(message.Subject, events.TeamSubject(""))); user != nil {
			_ = message.Respond([]byte(user.Team)) // the client asks again
		}
	})
	if err == nil {
		context.AfterFunc(ctx, func() { _ = subscription.Unsubscribe() })
	}
	return err
}

// isStranger is true of an agent that has been revoked, even if a NATS server has yet to hear of that.
func (w wiring) isStranger(agent string) bool {
	return w.users.Closed && w.users.Current().Agent(agent) == nil
}

// objectionToNode keeps an agent to its own nodes, where its subject proves who it is.
func (w wiring) objectionToNode(agent, node string) string {
	if !w.users.Closed {
		return ""
	}
	holder := ""
	w.log.Read(func(st *state.State) {
		if site := st.Node(node); site != nil && (!site.Removed || site.Agent == agent) {
			holder = site.Agent
		}
	})
	return w.users.Current().ObjectionToNode(agent, node, holder)
}

// operator returns the user as whom commands with this home act: as before if that login still
// holds, as after a rotation, and else the first.
func (w wiring) operator(previous client.Config) UserAccount {
	login := w.accounts.Users[0]
	if caller, known := w.users.ByToken(previous.Token); known && (!w.users.Closed || w.users.Current().User(caller.User).HasPassword(previous.NATSPassword)) {
		login = UserAccount{Name: caller.User, Password: previous.NATSPassword, Token: previous.Token}
	}
	if user := w.users.Current().User(login.Name); user != nil && (!w.users.Closed || user.HasPassword(login.Password)) {
		login.Team = user.Team
	} else {
		w.Logger.Warn("this home's own login has been revoked; berth user recover gives it another", "user", login.Name)
	}
	return login
}

// Recover makes a user an admin with new credentials, on the strength of the stack's home
// alone, and makes commands with that home act as them.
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
	change := client.WithNewCredentials(events.AccountChange{Name: cmp.Or(name, login.User), Admin: new(true)})
	_, err = w.users.Change(ctx, func(d *directory.Directory) (err error) {
		change.Action, change.Team = events.AccountRotate, ""
		if d.User(change.Name) == nil {
			change.Action, change.Team = events.AccountAdd, client.DefaultTeam
		}
		result, err = d.Apply(change, time.Now().UTC())
		return err
	})
	if err != nil {
		return result, err
	}
	result.Warnings = w.users.Announce(ctx)
	return result, EditLogin(w.Home, func(config *client.Config) {
		*config = UserAccount{Name: result.Name, Team: result.Team, Password: change.Password, Token: change.Token}.config(*config, login.OwnServer)
	})
}

// EditLogin changes how commands with a home reach their stack.
func EditLogin(home string, edit func(*client.Config)) error {
	unlock, err := lockHome(home)
	if err != nil {
		return err
	}
	defer unlock()
	config, err := client.ReadConfig(home)
	if err != nil {
		return err
	}
	edit(&config)
	return disk.Write(filepath.Join(home, client.ConfigFile), config)
}
