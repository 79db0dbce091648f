package natsserver

import (
	"strings"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/pkg/events"
)

// servicesAccount is the NATS account of the services. Only it has JetStream.
const servicesAccount = "BERTH"

// account is a NATS account with one of its logins, of which only a user of single sign-on has several.
// It imports only its user's subjects from the services' account.
// So a subject proves who is calling, and nobody can read another's replies or forge a fact. Permissions within
// one shared account cannot do that, since reply subjects escape them.
type account struct {
	// name determines the imports: a user whose rights change gets an account of another name.
	name         string
	user         string
	passwordHash string
	// sends is the subjects on which the user can reach the services, and hears those that reach the user.
	sends, hears []string
	// aliases has other subjects for some of sends.
	aliases map[string]string
}

func accountsOf(users []auth.User, agents []auth.Agent) (accounts []account) {
	for _, user := range users {
		own := userAccount(user)
		if user.IsLocal() {
			accounts = append(accounts, own)
		}
		for _, login := range user.ActiveLogins() {
			own.user = login.NATSUser(user.Name)
			own.passwordHash = login.PasswordHash
			if own.passwordHash != "" {
				accounts = append(accounts, own)
			}
		}
	}
	for _, agent := range agents {
		accounts = append(accounts, agentAccount(agent))
	}
	return accounts
}

func userAccount(user auth.User) account {
	token := events.UserToken(user.Name)
	a := account{
		name:         "MEMBER_" + token + "_OF_" + user.Team,
		user:         token,
		passwordHash: user.PasswordHash,
		sends: []string{
			events.RequestSubject(user.Team, user.Name),
			events.QuerySubject(user.Team, user.Name, "*"),
			events.TeamSubject(user.Name),
			events.SessionSubject(user.Team, user.Name, "*"),
			wire.EnrolSubject(user.Team, user.Name),
		},
		hears: []string{"berth.event." + user.Team + ".>", "berth.event." + events.FleetTeam + ".>"},
	}
	// A program that puts BERTH_USER into a subject as it is works for a name with dots too.
	if token != user.Name {
		a.aliases = map[string]string{}
		for _, subject := range a.sends {
			a.aliases[subject] = strings.Replace(subject, token, user.Name, 1)
		}
	}
	if user.Admin {
		a.name = "ADMIN_" + token + "_OF_" + user.Team
		a.hears = []string{"berth.event.>"}
	}
	a.hears = append(a.hears, events.SessionReplySubject(user.Team, user.Name, "*"))
	return a
}

func agentAccount(agent auth.Agent) account {
	a := account{user: agent.NATSUser(), passwordHash: agent.PasswordHash}
	if agent.ID == "" {
		a.name = "JOIN_" + agent.Invitation
		a.sends = []string{wire.JoinSubject(agent.Invitation)}
		return a
	}
	a.name = "AGENT_" + agent.ID
	a.sends = []string{"berth.agent." + agent.ID + ".>"}
	a.hears = []string{"berth.order." + agent.ID + ".>"}
	return a
}

// sameLogin reports whether a connection that was made under one account may stay open under the other.
func (a account) sameLogin(other account) bool {
	return a.passwordHash == other.passwordHash && a.name == other.name
}
