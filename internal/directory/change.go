package directory

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// A credential has at least the 128 bits of rand.Text, and at most what bcrypt reads.
const (
	shortestSecret = 26
	longestSecret  = 72
)

func refuse(code events.Code, format string, args ...any) error {
	return state.Caller{}.Refuse(code, format, args...)
}

func checkSecrets(secrets ...string) error {
	for _, secret := range secrets {
		if len(secret) < shortestSecret || len(secret) > longestSecret {
			return refuse(events.CodeInvalid, "a password or a token is %d to %d random characters", shortestSecret, longestSecret)
		}
	}
	return nil
}

// CheckAdmin refuses a caller who is no admin in this very directory.
func (d *Directory) CheckAdmin(caller state.Caller) error {
	if user := d.User(caller.User); user == nil || !user.Admin || user.Team != caller.Team {
		return refuse(events.CodeForbidden, "only an admin can see or change the users and the agents")
	}
	return nil
}

// Apply makes a change. After an error, which is an *events.Refusal, the directory is to be dropped.
func (d *Directory) Apply(change events.AccountChange, now time.Time) (events.AccountChanged, error) {
	if !slices.Contains([]string{events.AccountAdd, events.AccountSet, events.AccountRotate, events.AccountRemove}, change.Action) {
		return events.AccountChanged{}, refuse(events.CodeInvalid, "the action %.40q is none of add, set, rotate and remove", change.Action)
	}
	if change.Agent {
		agent, err := d.changeAgent(change, now)
		return events.AccountChanged{Account: agent.account(), NATSUser: agent.NATSUser()}, err
	}
	user, err := d.changeUser(change, now)
	if err == nil && !slices.ContainsFunc(d.Users, func(user User) bool { return user.Admin }) {
		err = refuse(events.CodeInUse, "%s is the last admin; make another first", change.Name)
	}
	return events.AccountChanged{Account: user.account(), NATSUser: user.Name}, err
}

func (d *Directory) changeUser(change events.AccountChange, now time.Time) (User, error) {
	user := d.User(change.Name)
	switch {
	case !events.ValidName(change.Name):
		return User{}, refuse(events.CodeInvalid, "%.80q cannot name a user; use up to 64 of a-z, 0-9, _ and -", change.Name)
	case change.Team == events.FleetTeam, !events.ValidName(change.Team) && (change.Team != "" || change.Action == events.AccountAdd):
		return User{}, refuse(events.CodeInvalid, "%.80q cannot name a team; use up to 64 of a-z, 0-9, _ and -, but not fleet, which is reserved", change.Team)
	case change.Action == events.AccountAdd && user == nil:
		d.Users = append(d.Users, User{Name: change.Name, Added: now})
		user = &d.Users[len(d.Users)-1]
	case change.Action == events.AccountAdd && !user.HasPassword(change.Password):
		return User{}, refuse(events.CodeInUse, "there is a user %s already; berth user rotate gives them new credentials", change.Name)
	case user == nil:
		return User{}, refuse(events.CodeNotFound, "there is no user %s; berth user list shows them, and an agent takes --agent", change.Name)
	case change.Action == events.AccountRemove:
		removed := *user
		if !slices.Contains(d.Removed, removed.Name) {
			d.Removed = append(d.Removed, removed.Name)
		}
		d.Users = slices.DeleteFunc(d.Users, func(other User) bool { return other.Name == removed.Name })
		return removed, nil
	}
	user.Team, user.Admin = cmp.Or(change.Team, user.Team), *cmp.Or(change.Admin, &user.Admin)
	if change.Action == events.AccountSet {
		return *user, nil
	}
	if err := checkSecrets(change.Password, change.Token); err != nil {
		return User{}, err
	}
	err := d.setCredentials(user, change.Password, change.Token, now)
	return *user, err
}

func (d *Directory) setCredentials(user *User, password, token string, now time.Time) (err error) {
	tokenDigest := digest(token)
	if token != "" && slices.ContainsFunc(d.Users, func(other User) bool { return other.Name != user.Name && other.TokenDigest == tokenDigest }) {
		return refuse(events.CodeInvalid, "%s cannot have the token of another user", user.Name)
	}
	user.TokenDigest = tokenDigest
	if !user.HasPassword(password) {
		user.Since = now
		user.PasswordHash, err = hashPassword(password)
	}
	return err
}

func (d *Directory) changeAgent(change events.AccountChange, now time.Time) (Agent, error) {
	named := func(agent Agent) bool {
		return !agent.Revoked() && change.Name != "" && (agent.Name == change.Name || agent.ID == change.Name)
	}
	invited := Agent{Name: change.Name, OwnNodeOnly: true, Invitation: digest("invitation " + change.Password)[:16], Since: now}
	invited.Owner = change.Owner
	known := find(d.Agents, named)
	switch {
	case change.Action == events.AccountSet || change.Team != "" || change.Admin != nil:
		return Agent{}, refuse(events.CodeInvalid, "an agent has no team, and cannot be an admin")
	case change.Owner != "" && d.User(change.Owner) == nil:
		return Agent{}, refuse(events.CodeNotFound, "there is no user %.80q to own it; berth user list shows them", change.Owner)
	case known != nil && known.Name == BuiltInAgent:
		return Agent{}, refuse(events.CodeInUse, "that agent is part of berth up; to be rid of it, start that with --without agent")
	case known != nil && known.Invitation == invited.Invitation && change.Action != events.AccountRemove:
		return *known, nil
	case change.Action == events.AccountAdd && known != nil:
		return Agent{}, refuse(events.CodeInUse, "there is an agent %s already; berth user rotate --agent revokes it and gives a new command to join with", change.Name)
	case change.Action == events.AccountAdd && !jobspec.ValidNodeName(change.Name):
		return Agent{}, refuse(events.CodeInvalid, "%.80q cannot name a node; use letters, digits, ., _ and -", change.Name)
	case change.Action != events.AccountAdd && known == nil:
		return Agent{}, refuse(events.CodeNotFound, "there is no agent %.80q; berth user list shows them", change.Name)
	}
	if known != nil {
		revoked := *known
		d.revoke(named)
		if change.Action == events.AccountRemove {
			return revoked, nil
		}
		invited.Name, invited.OwnNodeOnly = revoked.Name, revoked.OwnNodeOnly
	}
	err := checkSecrets(change.Password)
	if err == nil {
		invited.PasswordHash, err = hashPassword(change.Password)
	}
	d.Agents = append(d.Agents, invited)
	return invited, err
}

func (d *Directory) revoke(chosen func(Agent) bool) {
	for i, agent := range d.Agents {
		if chosen(agent) {
			d.Agents[i].PasswordHash = ""
		}
	}
	d.Agents = slices.DeleteFunc(d.Agents, func(agent Agent) bool { return agent.Revoked() && agent.ID == "" })
}
