package auth

import (
	"cmp"
	"fmt"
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
	known := cmp.Or(d.called(change.Name)...)
	switch {
	case change.Action == events.AccountSet || change.Team != "" || change.Admin != nil:
		return Agent{}, Refuse(events.CodeInvalid, "an agent has no team, and cannot be an admin")
	case change.Owner != "" && d.User(change.Owner) == nil:
		return Agent{}, Refuse(events.CodeNotFound,
			"there is no user %.80q to own it; berth user list shows them", change.Owner)
	case known != nil && known.Name == BuiltInAgent:
		return Agent{}, Refuse(events.CodeInUse,
			"that agent is part of berth up; to be rid of it, start that with --without agent")
	case known != nil && known.Invitation == invited.Invitation && change.Action != events.AccountRemove:
		return *known, nil
	case change.Action == events.AccountAdd && known != nil:
		return Agent{}, Refuse(events.CodeInUse, "there is an agent %s already; "+
			"berth user rotate --agent revokes it and gives a new command to join with", change.Name)
	case change.Action == events.AccountAdd && !jobspec.ValidNodeName(change.Name):
		return Agent{}, Refuse(events.CodeInvalid,
			"%.80q cannot name a node; use letters, digits, ., _ and -", change.Name)
	case change.Action != events.AccountAdd && known == nil:
		return Agent{}, Refuse(events.CodeNotFound, "there is no agent %.80q; berth user list shows them", change.Name)
	}
	if known != nil {
		revoked := *known
		d.revoke(d.called(change.Name)...)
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
	d.put(invited)
	return invited, err
}

// called returns the agents that have a name or an ID, unless they are revoked.
func (d *Directory) called(nameOrID string) []*Agent {
	agents := d.named(nameOrID, func(agent *Agent) bool { return agent.Name == nameOrID })
	if agent := d.Agent(nameOrID); agent != nil {
		agents = append(agents, agent)
	}
	return agents
}

func (d *Directory) revoke(agents ...*Agent) {
	for _, agent := range agents {
		revoked := *agent
		revoked.PasswordHash = ""
		d.put(revoked)
	}
}

// DefaultOwner returns the owner for an agent's next invitation: the one that it has, else the admin who asks.
func (d *Directory) DefaultOwner(name, admin string) string {
	known := cmp.Or(d.called(name)...)
	if known != nil && d.User(known.Owner) != nil {
		return known.Owner
	}
	return admin
}

// Enrol gives an agent a password, in place of any that it had. The caller has checked that it may have one.
// After an error, the directory is as it was.
func (d *Directory) Enrol(agent Agent, password string, now time.Time) (err error) {
	if !events.ValidName(agent.ID) || password == "" {
		return Refuse(events.CodeInvalid, "an agent needs an ID and a password")
	}
	known := d.Agent(agent.ID)
	if known != nil && PasswordMatches(known.PasswordHash, password) {
		if renamed := *known; renamed.Name != agent.Name {
			renamed.Name = agent.Name
			d.put(renamed)
		}
		return nil
	}
	agent.Since = now
	if agent.PasswordHash, err = hashPassword(password); err != nil {
		return err
	}
	if agent.Name == BuiltInAgent { // there is only one, and in a home that has been restored it has a new ID
		d.revoke(d.called(BuiltInAgent)...)
	}
	d.put(agent)
	return nil
}

// Join turns an invitation into an agent. An invitation works once, so that two hosts can never share an ID,
// and with it their tasks. After an error, the directory is as it was.
func (d *Directory) Join(invitation, id, password string, now time.Time) error {
	if err := checkSecrets(password); err != nil {
		return err
	}
	invited := cmp.Or(d.named(invitation, func(agent *Agent) bool { return agent.Invitation == invitation })...)
	holder := d.entry(id)
	switch {
	case invited != nil && invited.ID == id && PasswordMatches(invited.PasswordHash, password):
		return nil
	case invited == nil || invited.ID != "":
		return Refuse(events.CodeForbidden,
			"the token has been used or revoked; an admin gets a new one from berth user rotate --agent")
	case now.After(invited.Since.Add(invitationLife)):
		return Refuse(events.CodeForbidden,
			"the token has expired; an admin gets a new one from berth user rotate --agent %s", invited.Name)
	// A host that has been revoked may join again under its name, with the ID that it had.
	case len(id) != agentIDLength, holder != nil && (holder.Name != invited.Name || !holder.Revoked()):
		return Refuse(events.CodeForbidden, "the ID %.40q is malformed, or that of another agent", id)
	}
	joined := *invited
	joined.ID = id
	err := d.Enrol(joined, password, now)
	if err == nil {
		d.revoke(invited)
	}
	return err
}

// ObjectionToNode says why an agent may not offer a node, or nothing if it may. Holder is the
// ID of the agent that offers a node of this name now, if one does.
func (d *Directory) ObjectionToNode(id, node, holder string) string {
	agent := d.Agent(id)
	namedForNode := func(other *Agent) bool { return other.OwnNodeOnly && other.Name == node }
	switch {
	case agent == nil:
		return "this agent has been revoked"
	case holder == id, namedForNode(agent):
		return ""
	case agent.OwnNodeOnly:
		return fmt.Sprintf("this agent may offer only the node %s, not %.80q", agent.Name, node)
	case d.Agent(holder) != nil, len(d.named(node, namedForNode)) > 0:
		return fmt.Sprintf("another agent has the node %.80q; choose another name, "+
			"or have an admin revoke that agent with berth user remove --agent", node)
	}
	return ""
}
