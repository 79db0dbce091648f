package auth

import (
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

const (
	// agentIDLength is that of the ID which an agent draws for its folder.
	agentIDLength = 16
	// invitationLife is how long an invitation can be used.
	invitationLife = 24 * time.Hour
)

// changeAgent invites an agent, revokes one, or for a rotation does both. It returns the invitation, or the agent
// as it was before its removal. A repeat of an invitation, as after a lost answer, changes nothing.
func (d *Directory) changeAgent(change events.AccountChange, now time.Time) (Agent, error) {
	invited := Agent{
		Name:        change.Name,
		Owner:       change.Owner,
		OwnNodeOnly: true,
		Invitation:  digest("invitation " + change.Password)[:16],
		Since:       now,
	}
	known := find(d.Agents, isCalled(change.Name))
	switch {
	case change.Action == events.AccountSet || change.Team != "" || change.Admin != nil:
		return Agent{}, refuse(events.CodeInvalid, "an agent has no team, and cannot be an admin")
	case change.Owner != "" && d.User(change.Owner) == nil:
		return Agent{}, refuse(events.CodeNotFound,
			"there is no user %.80q to own it; berth user list shows them", change.Owner)
	case known != nil && known.Name == BuiltInAgent:
		return Agent{}, refuse(events.CodeInUse,
			"that agent is part of berth up; to be rid of it, start that with --without agent")
	case known != nil && known.Invitation == invited.Invitation && change.Action != events.AccountRemove:
		return *known, nil
	case change.Action == events.AccountAdd && known != nil:
		return Agent{}, refuse(events.CodeInUse, "there is an agent %s already; "+
			"berth user rotate --agent revokes it and gives a new command to join with", change.Name)
	case change.Action == events.AccountAdd && !jobspec.ValidNodeName(change.Name):
		return Agent{}, refuse(events.CodeInvalid,
			"%.80q cannot name a node; use letters, digits, ., _ and -", change.Name)
	case change.Action != events.AccountAdd && known == nil:
		return Agent{}, refuse(events.CodeNotFound, "there is no agent %.80q; berth user list shows them", change.Name)
	}
	if known != nil {
		revoked := *known
		d.revoke(isCalled(change.Name))
		if change.Action == events.AccountRemove {
			return revoked, nil
		}
		invited.Name = revoked.Name
		invited.OwnNodeOnly = revoked.OwnNodeOnly
	}
	err := checkSecrets(change.Password)
	if err == nil {
		invited.PasswordHash, err = hashPassword(change.Password)
	}
	d.Agents = append(d.Agents, invited)
	return invited, err
}

// isCalled matches the agents that have a name or an ID, unless they are revoked.
func isCalled(nameOrID string) func(Agent) bool {
	return func(agent Agent) bool {
		return !agent.Revoked() && nameOrID != "" && (agent.Name == nameOrID || agent.ID == nameOrID)
	}
}

// revoke keeps the entry of an agent, and drops that of an invitation, which has no ID to protect.
func (d *Directory) revoke(chosen func(Agent) bool) {
	for i, agent := range d.Agents {
		if chosen(agent) {
			d.Agents[i].PasswordHash = ""
		}
	}
	d.Agents = slices.DeleteFunc(d.Agents, func(agent Agent) bool { return agent.Revoked() && agent.ID == "" })
}

// DefaultOwner returns the owner for an agent's next invitation: the one that it has, else the admin who asks.
func (d *Directory) DefaultOwner(name, admin string) string {
	known := find(d.Agents, isCalled(name))
	if known != nil && d.User(known.Owner) != nil {
		return known.Owner
	}
	return admin
}

// Enrol gives an agent a password, in place of any that it had. The caller has checked that it may have one.
func (d *Directory) Enrol(agent Agent, password string, now time.Time) (err error) {
	if !events.ValidName(agent.ID) || password == "" {
		return refuse(events.CodeInvalid, "an agent needs an ID and a password")
	}
	known := d.Agent(agent.ID)
	if known != nil && PasswordMatches(known.PasswordHash, password) {
		known.Name = agent.Name
		return nil
	}
	agent.Since = now
	agent.PasswordHash, err = hashPassword(password)
	d.Agents = slices.DeleteFunc(d.Agents, func(other Agent) bool {
		// There is only one built-in agent, and in a home that has been restored it has a new ID.
		return other.ID == agent.ID || (other.Name == BuiltInAgent && agent.Name == BuiltInAgent)
	})
	d.Agents = append(d.Agents, agent)
	return err
}

// Join turns an invitation into an agent. An invitation works once, so that two hosts can never share an ID,
// and with it their tasks.
func (d *Directory) Join(invitation, id, password string, now time.Time) error {
	if err := checkSecrets(password); err != nil {
		return err
	}
	invited := find(d.Agents, func(agent Agent) bool { return agent.Invitation == invitation && !agent.Revoked() })
	// A host that has been revoked may join again under its name, with the ID that it had.
	holdsID := func(other Agent) bool { return other.ID == id && (other.Name != invited.Name || !other.Revoked()) }
	switch {
	case invited != nil && invited.ID == id && PasswordMatches(invited.PasswordHash, password):
		return nil
	case invited == nil || invited.ID != "":
		return refuse(events.CodeForbidden,
			"the token has been used or revoked; an admin gets a new one from berth user rotate --agent")
	case now.After(invited.Since.Add(invitationLife)):
		return refuse(events.CodeForbidden,
			"the token has expired; an admin gets a new one from berth user rotate --agent %s", invited.Name)
	case len(id) != agentIDLength, slices.ContainsFunc(d.Agents, holdsID):
		return refuse(events.CodeForbidden, "the ID %.40q is malformed, or that of another agent", id)
	}
	joined := *invited
	joined.ID = id
	d.revoke(func(agent Agent) bool { return agent.Invitation == invitation })
	return d.Enrol(joined, password, now)
}

// ObjectionToNode says why an agent may not offer a node, or nothing if it may. Holder is the
// ID of the agent that offers a node of this name now, if one does.
func (d *Directory) ObjectionToNode(id, node, holder string) string {
	agent := d.Agent(id)
	namedForNode := func(other Agent) bool { return other.OwnNodeOnly && other.Name == node && !other.Revoked() }
	switch {
	case agent == nil:
		return "this agent has been revoked"
	case holder == id, namedForNode(*agent):
		return ""
	case agent.OwnNodeOnly:
		return fmt.Sprintf("this agent may offer only the node %s, not %.80q", agent.Name, node)
	case d.Agent(holder) != nil, slices.ContainsFunc(d.Agents, namedForNode):
		return fmt.Sprintf("another agent has the node %.80q; choose another name, "+
			"or have an admin revoke that agent with berth user remove --agent", node)
	}
	return ""
}
