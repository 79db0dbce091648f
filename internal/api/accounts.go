package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// replyHeadStart lets an answer reach a caller whose own connection the change will cut.
const replyHeadStart = 100 * time.Millisecond

func (s *Server) accounts(_ context.Context, caller state.Caller, q events.AccountsQuery) ([]events.Account, error) {
	current := s.Users.Current()
	if err := current.CheckAdmin(caller); err != nil {
		return nil, err
	} else if q.Skip < 0 || q.Limit < 0 {
		return nil, caller.Refuse(events.CodeInvalid, "skip and limit cannot be negative")
	}
	accounts := current.Accounts()
	accounts = accounts[min(q.Skip, len(accounts)):]
	return accounts[:min(cmp.Or(q.Limit, len(accounts)), len(accounts))], nil
}

func (s *Server) changeAccount(
	ctx context.Context,
	caller state.Caller,
	change events.AccountChange,
) (result events.AccountChanged, err error) {
	if change.Agent && !s.Users.Managed {
		return result, caller.Refuse(events.CodeUnsupported,
			"berth does not set this NATS server's accounts, so agents share the services' login; see berth init")
	}
	changed, err := s.Users.Change(ctx, caller.User, func(d *auth.Directory) (err error) {
		isNew := !change.Agent && d.User(change.Name) == nil
		if change.Agent && change.Owner == "" {
			change.Owner = d.DefaultOwner(change.Name, caller.User)
		}
		err = d.CheckAdmin(caller)
		if err == nil {
			result, err = d.Apply(change, time.Now().UTC())
		}
		// On any other server, a name that is not in the directory is a member's already.
		if err == nil && isNew && s.Users.Managed {
			err = s.clearName(ctx, change.Name, slices.Contains(d.Removed, change.Name))
		}
		return err
	})
	if err != nil {
		return result, err
	}
	if !s.Users.Managed {
		result.NATSUser = ""
	}
	if changed {
		s.Logger.Info("an account has changed", "action", change.Action, result.Kind, result.Name, "by", caller.User)
	}
	if changed && !change.Agent && change.Name == caller.User {
		time.AfterFunc(replyHeadStart, s.Users.Notify)
	} else {
		result.Warnings = s.Users.Announce(ctx)
	}
	return result, nil
}

// clearName passes over a name of which nothing is known, since the first release could not read the fact.
func (s *Server) clearName(ctx context.Context, name string, wasRemoved bool) error {
	if err := s.Log.CatchUp(ctx); err != nil {
		return err
	}
	wasUsed := wasRemoved
	s.Log.Read(func(st *state.State) { wasUsed = wasUsed || st.HasLeftAnything(name) })
	if !wasUsed {
		return nil
	}
	return s.Users.ClearName(ctx, s.Log, s.Vault, name)
}

func (s *Server) pass(ctx context.Context, caller state.Caller, own events.Token) (events.Token, error) {
	owner, _ := s.Users.ByToken(own.Token)
	if owner.User != caller.User {
		return events.Token{}, caller.Refuse(events.CodeForbidden,
			"BERTH_TOKEN is not %s's; berth env prints the right one", caller.User)
	}
	pass, err := s.Vault.IssuePass(ctx, own.Token)
	return events.Token{Token: pass}, err
}

func (s *Server) secrets(_ context.Context, caller state.Caller, _ struct{}) (secrets []events.Secret, _ error) {
	s.Log.Read(func(st *state.State) { secrets = st.Secrets(caller.Team, caller.User) })
	return secrets, nil
}
