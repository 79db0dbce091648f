package natsserver

import (
	"context"
	"crypto/subtle"
	"errors"
	"math"
	"sync"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/berth/berth/internal/auth"
)

// authenticator decides who may log in to the embedded server, and creates each account when it is first used.
// It spares the server a reload, which would check every connection again and refuse any that is just being opened.
type authenticator struct {
	server          *server.Server
	servicePassword string

	mu        sync.Mutex
	directory *auth.Directory
	users     map[string]account // by NATS user
}

// account returns that of a NATS user, which has no name if there is none. The caller holds the lock.
func (a *authenticator) account(user string) account {
	if agent := a.directory.AgentOfNATSUser(user); agent != nil {
		return agentAccount(*agent)
	}
	return a.users[user]
}

// Check implements server.Authentication.
func (a *authenticator) Check(client server.ClientAuthentication) bool {
	user := client.GetOpts().Username
	known, valid := a.checkPassword(user, client.GetOpts().Password)
	if !valid || client.Kind() != server.CLIENT {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if user != auth.ServiceUser && !known.sameLogin(a.account(user)) {
		return false // it was revoked while its password was checked
	}
	registered, err := a.register(known)
	if err != nil {
		return false
	}
	client.RegisterUser(&server.User{Username: user, Account: registered})
	return true
}

// checkPassword does not hold the lock while it hashes.
func (a *authenticator) checkPassword(user, password string) (known account, valid bool) {
	if user == auth.ServiceUser {
		valid = subtle.ConstantTimeCompare([]byte(password), []byte(a.servicePassword)) == 1
		return account{name: servicesAccount}, valid
	}
	a.mu.Lock()
	known = a.account(user)
	a.mu.Unlock()
	return known, known.name != "" && auth.PasswordMatches(known.passwordHash, password)
}

// register creates the account in the server unless it is there.
func (a *authenticator) register(wanted account) (*server.Account, error) {
	registered, isNew := a.server.LookupOrRegisterAccount(wanted.name)
	if !isNew {
		return registered, nil
	}
	services, err := a.server.LookupAccount(servicesAccount)
	// As for an account in the settings: a client that asks for JetStream is told that it has none.
	err = errors.Join(err, registered.AddServiceImport(a.server.SystemAccount(), "$JS.API.>", "$JS.API.>"))
	for _, subject := range wanted.sends {
		err = errors.Join(err, registered.AddServiceImport(services, subject, subject))
		if alias := wanted.aliases[subject]; alias != "" {
			err = errors.Join(err, registered.AddServiceImport(services, alias, subject))
		}
	}
	for _, subject := range wanted.hears {
		err = errors.Join(err, registered.AddStreamImport(services, subject, ""))
	}
	return registered, err
}

// apply puts a directory in force, and closes the connections of any login that has changed or gone.
func (a *authenticator) apply(_ context.Context, d *auth.Directory) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	former := accountsOf(a.directory.Users, a.directory.AgentsNotIn(d))
	a.directory = d
	a.users = map[string]account{}
	for _, current := range accountsOf(d.Users, nil) {
		a.users[current.user] = current
	}
	for _, old := range former {
		if old.sameLogin(a.account(old.user)) {
			continue
		}
		open, err := a.server.Connz(&server.ConnzOptions{Account: old.name, User: old.user, Limit: math.MaxInt})
		if err != nil {
			return err
		}
		for _, connection := range open.Conns {
			_ = a.server.DisconnectClientByID(connection.Cid) // it may have closed by itself
		}
	}
	return nil
}
