package directory

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// agentIDLength is that of the ID which an agent draws for its folder.
const agentIDLength = 16

// Enrol gives an agent for which an admin or the operator vouches a password, in place of any that it had.
func (d *Directory) Enrol(agent Agent, password string, now time.Time) (err error) {
	if !events.ValidName(agent.ID) || password == "" {
		return refuse(events.CodeInvalid, "an agent needs an ID and a password")
	}
	agent.Name, agent.Since = cmp.Or(agent.Name, agent.ID), now
	if known := d.Agent(agent.ID); known != nil && matches(known.PasswordHash, password) {
		known.Name = agent.Name
		return nil
	}
	agent.PasswordHash, err = hashPassword(password)
	d.Agents = append(slices.DeleteFunc(d.Agents, func(other Agent) bool {
		// There is one built-in agent, which is a new one in a home that has been restored.
		return other.ID == agent.ID || (other.Name == BuiltInAgent && agent.Name == BuiltInAgent)
	}), agent)
	return err
}

// DefaultOwner returns the owner for an agent's next token: the one that it has, else the admin who asks.
func (d *Directory) DefaultOwner(name, admin string) string {
	known := find(d.Agents, func(agent Agent) bool { return !agent.Revoked() && (agent.Name == name || agent.ID == name) })
	if known != nil && d.User(known.Owner) != nil {
		return known.Owner
	}
	return admin
}

// Join uses up an invitation. So two hosts can never share an ID, and with it their tasks.
func (d *Directory) Join(invitation, id, password string, now time.Time) error {
	if err := checkSecrets(password); err != nil {
		return err
	}
	found := find(d.Agents, func(agent Agent) bool { return agent.Invitation == invitation && !agent.Revoked() })
	switch {
	case found != nil && found.ID == id && matches(found.PasswordHash, password):
		return nil
	case found == nil || found.ID != "":
		return refuse(events.CodeForbidden, "the token has been used or revoked; an admin gets a new one from berth user rotate --agent")
	case now.After(found.Since.Add(invitationLife)):
		return refuse(events.CodeForbidden, "the token has expired; an admin gets a new one from berth user rotate --agent %s", found.Name)
	case len(id) != agentIDLength, slices.ContainsFunc(d.Agents, func(other Agent) bool { return other.ID == id && (other.Name != found.Name || !other.Revoked()) }):
		return refuse(events.CodeForbidden, "the ID %.40q is malformed, or that of another agent", id)
	}
	joined := *found
	joined.ID = id
	d.revoke(func(agent Agent) bool { return agent.Invitation == invitation })
	return d.Enrol(joined, password, now)
}

// ImportUser takes in a user of an accounts.json once, unless the name is taken.
func (d *Directory) ImportUser(user User, password, token string, now time.Time) error {
	if !d.isNew("user", user.Name, password) || d.User(user.Name) != nil {
		return nil
	}
	if err := d.setCredentials(&user, password, token, now); err != nil {
		return fmt.Errorf("the user %s: %w", user.Name, err)
	}
	d.Users = append(d.Users, user)
	return nil
}

// ImportAgent takes in an agent of an accounts.json once.
func (d *Directory) ImportAgent(agent Agent, password string, now time.Time) error {
	if !d.isNew("agent", agent.ID, password) {
		return nil
	}
	return d.Enrol(agent, password, now)
}

func (d *Directory) isNew(kind, name, password string) bool {
	mark := digest(kind + " " + name + " " + password)[:32]
	if slices.Contains(d.Imported, mark) {
		return false
	}
	d.Imported = append(d.Imported, mark)
	return true
}
