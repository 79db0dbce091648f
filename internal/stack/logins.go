package stack

import (
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/pkg/events"
)

// login is a NATS user in an account of its own, which imports only its own subjects from that of
// the services. So a subject proves who is calling, and nobody can read another's replies or
// forge a fact. Permissions within one account cannot do that, since reply subjects escape them.
type login struct {
	user, passwordHash string
	// account settles the imports: other rights make another account.
	account           string
	services, streams []string
}

func loginsOf(d *directory.Directory) (logins []login) {
	for _, user := range d.Users {
		l := login{
			user: user.Name, passwordHash: user.PasswordHash, account: "MEMBER_" + user.Name + "_OF_" + user.Team,
			services: []string{
				events.RequestSubject(user.Team, user.Name), events.QuerySubject(user.Team, user.Name, "*"), events.TeamSubject(user.Name), wire.EnrolSubject(user.Team, user.Name),
			},
			streams: []string{"berth.event." + user.Team + ".>", "berth.event." + events.FleetTeam + ".>"},
		}
		if user.Admin {
			l.account, l.streams = "ADMIN_"+user.Name+"_OF_"+user.Team, []string{"berth.event.>"}
		}
		logins = append(logins, l)
	}
	for _, agent := range d.Agents {
		l := login{user: agent.NATSUser(), passwordHash: agent.PasswordHash}
		if agent.ID == "" {
			l.account, l.services = "JOIN_"+agent.Invitation, []string{wire.JoinSubject(agent.Invitation)}
		} else {
			l.account, l.services, l.streams = "AGENT_"+agent.ID, []string{"berth.agent." + agent.ID + ".>"}, []string{"berth.order." + agent.ID + ".>"}
		}
		if !agent.Revoked() {
			logins = append(logins, l)
		}
	}
	return logins
}
