package sso

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/time/rate"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/vault"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// Options are what a gateway's process knows about single sign-on.
type Options struct {
	// Settings is nil if there is none. The logins from when there was are then suspended.
	Settings *config.SSO
	// Home has the stack's addresses.
	Home string
	// FirstUser is a name that nobody gets, even once that user is removed.
	FirstUser string
}

// Service signs people in, and renews their logins. Any number may run, since all that they know is stored.
type Service struct {
	Options
	Users  *auth.Store
	Log    *eventlog.Log
	Vault  *vault.Vault
	Logger *slog.Logger

	provider provider
	warnings rate.Sometimes // an outage fails every login alike
}

// Open comes before any other use. It sends nothing.
func (s *Service) Open() (err error) {
	if s.Settings == nil {
		s.provider.SSO = config.DefaultSSO()
		return nil
	}
	if !s.Users.Managed {
		return errors.New("sso in the settings needs a NATS server whose accounts berth sets; see berth init")
	}
	s.provider.SSO = *s.Settings
	s.provider.http, err = newHTTPClient(s.Settings.CA, providerTimeout)
	if err != nil {
		return fmt.Errorf("sso.ca in the settings: %w", err)
	}
	return nil
}

// signIn is a flow that the provider has answered with tokens.
type signIn struct {
	token *oauth2.Token
	nonce string
	// team is the one that the person asks for, if they do.
	team    string
	browser bool
}

// admit gives the person a new login, and returns its credentials.
func (s *Service) admit(ctx context.Context, asked signIn) (_ client.Config, warnings []string, _ error) {
	who, rights, err := s.check(ctx, asked)
	if err != nil {
		s.Logger.Warn("a sign-in is refused", "name", who.name, "cause", err)
		// The code is spent, so no retry can help.
		return client.Config{}, nil, auth.Refuse(events.CodeForbidden, "%v", err)
	}
	credentials := client.Config{Token: rand.Text()}
	if !asked.browser {
		credentials.NATSPassword = rand.Text()
	}
	now := time.Now().UTC()
	login, err := auth.NewLogin(credentials.NATSPassword, credentials.Token, now)
	if err != nil {
		return client.Config{}, nil, err
	}
	due := now.Add(time.Duration(s.provider.Renew))
	renewal := grant{RefreshToken: asked.token.RefreshToken, Renewed: now, Due: due}
	if err := s.Vault.PutGrant(ctx, login.ID, renewal.encode()); err != nil {
		return client.Config{}, nil, err
	}
	_, err = s.Users.Change(ctx, "", func(d *auth.Directory) error {
		user, err := s.findOrAdd(ctx, d, who, now)
		if err != nil {
			return err
		}
		if asked.team != "" {
			user.Team = asked.team
		}
		user.Grant(rights)
		user.AddLogin(login)
		credentials.User = user.Name
		credentials.Team = user.Team
		credentials.NATSUser = login.NATSUser(user.Name)
		return nil
	})
	if err != nil {
		return client.Config{}, nil, err
	}
	s.Logger.Info("a user has signed in", "user", credentials.User, "team", credentials.Team, "login", login.ID)
	if asked.browser {
		s.Users.Notify()
		return credentials, nil, nil
	}
	warnings = s.Users.Announce(ctx)
	if len(rights.Teams) > 1 && asked.team == "" {
		warnings = append(warnings, "your groups give you the teams "+strings.Join(rights.Teams, ", ")+
			"; you are in one at a time, and --team chooses it")
	}
	return credentials, warnings, nil
}

func (s *Service) check(ctx context.Context, asked signIn) (who person, rights auth.Rights, err error) {
	who, err = s.provider.identify(ctx, asked.token, false)
	if err != nil {
		return who, rights, err
	}
	if who.nonce != asked.nonce {
		return who, rights, errors.New("the provider's ID token is for another sign-in")
	}
	rights, err = s.provider.rightsOf(who)
	switch {
	case err != nil:
	case asked.team != "" && !slices.Contains(rights.Teams, asked.team):
		err = fmt.Errorf("your groups do not give you the team %.80q, but %s",
			asked.team, strings.Join(rights.Teams, ", "))
	case asked.token.RefreshToken == "":
		err = errors.New("the provider gives no refresh token, so the login could not be renewed; " +
			"an admin must allow berth's client the grant refresh_token and the scope offline_access")
	}
	return who, rights, err
}

func (s *Service) findOrAdd(ctx context.Context, d *auth.Directory, who person, now time.Time) (*auth.User, error) {
	identity := auth.Identity{Issuer: s.provider.Issuer, Subject: who.subject}
	if user := d.Person(identity); user != nil {
		return user, nil
	}
	user, err := d.AddPerson(identity, who.name, s.FirstUser, now)
	if err != nil {
		return nil, err
	}
	return user, s.Users.ClearName(ctx, s.Log, s.Vault, user.Name)
}

// SignOut ends the login of a browser. A token that the browser has from a link stays, since a machine uses it too.
func (s *Service) SignOut(ctx context.Context, token string) error {
	id := s.Users.Current().BrowserLogin(token)
	if id == "" {
		return nil
	}
	return s.end(ctx, id, "its user has signed out")
}
