package gateway

import (
	"context"
	"slices"
	"time"

	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// replyHeadStart lets an answer reach a caller whose own connection the change will cut.
const replyHeadStart = 100 * time.Millisecond

func (g *gateway) accounts(_ context.Context, caller state.Caller, _ struct{}) ([]events.Account, error) {
	current := g.users.Current()
	return current.Accounts(), current.CheckAdmin(caller)
}

func (g *gateway) changeAccount(ctx context.Context, caller state.Caller, change events.AccountChange) (result events.AccountChanged, err error) {
	if change.Agent && !g.users.Closed {
		return result, caller.Refuse(events.CodeUnsupported, "berth does not set this NATS server's accounts, so agents share the services' login; see berth init")
	}
	changed, err := g.users.Change(ctx, func(d *directory.Directory) (err error) {
		isNew := !change.Agent && d.User(change.Name) == nil
		if change.Agent && change.Owner == "" {
			change.Owner = d.DefaultOwner(change.Name, caller.User)
		}
		err = d.CheckAdmin(caller)
		if err == nil {
			result, err = d.Apply(change, time.Now().UTC())
		}
		// On any other server, a name that is not in the directory is a member's already.
		if err == nil && isNew && g.users.Closed {
			err = g.clearName(ctx, change.Name, slices.Contains(d.Removed, change.Name))
		}
		return err
	})
	if err != nil {
		return result, err
	}
	if !g.users.Closed {
		result.NATSUser = ""
	}
	if changed {
		g.Logger.Info("an account has changed", "action", change.Action, result.Kind, result.Name, "by", caller.User)
	}
	if changed && !change.Agent && change.Name == caller.User {
		time.AfterFunc(replyHeadStart, g.users.Nudge)
	} else {
		result.Warnings = g.users.Announce(ctx)
	}
	return result, nil
}

// clearName comes before a user is added, so that they get nothing of one who had that name before.
func (g *gateway) clearName(ctx context.Context, name string, wasRemoved bool) error {
	if err := g.Log.CatchUp(ctx); err != nil {
		return err
	}
	var facts []events.Event
	var secrets []state.SecretKey
	g.Log.Read(func(st *state.State) {
		if wasRemoved || st.HasLeftAnything(name) { // the directory has not always listed the removed
			facts = eventlog.Unled(st, "gateway", events.Event{Team: events.FleetTeam, Subject: name, Data: &events.UserReplaced{Name: name}})
			secrets = st.OwnSecrets(name)
		}
	})
	if len(facts) == 0 {
		return nil
	}
	for _, key := range secrets {
		if err := g.vault.DeleteSecret(ctx, key); err != nil {
			return err
		}
	}
	return eventlog.AppendUnfenced(ctx, g.Conn, facts)
}
