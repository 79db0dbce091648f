// Package directory knows who may log in: the users and the agents, with hashes of their
// credentials. Every process of a stack shares one directory through NATS.
package directory

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Version is the format of a stored directory.
const Version = 1

// BuiltInAgent is the name of the agent inside berth up. No node can have it.
const BuiltInAgent = "_up"

// Directory is one value, so that a rule about all of it, such as keeping an admin, holds
// under concurrent changes.
type Directory struct {
	Version int     `json:"version"`
	Users   []User  `json:"users"`
	Agents  []Agent `json:"agents"`
	// Imported has a digest of each entry of an accounts.json that has been taken in, so
	// that one which is revoked does not come back from there.
	Imported []string `json:"imported,omitempty"`
	// Removed is the names of former users.
	Removed []string `json:"removed,omitempty"`
}

// User is one person. The name is also the NATS user.
type User struct {
	Name         string    `json:"name"`
	Team         string    `json:"team"`
	Admin        bool      `json:"admin,omitempty"`
	PasswordHash string    `json:"password_hash"`
	TokenDigest  string    `json:"token_digest,omitempty"`
	Since        time.Time `json:"since"`
	// Added tells the user from an earlier one of the same name.
	Added time.Time `json:"added,omitzero"`
}

// Agent is an agent, or before it has an ID the invitation to become one.
type Agent struct {
	Name string `json:"name"`
	ID   string `json:"id,omitempty"`
	// Owner is the user whom its token names as that.
	Owner string `json:"owner,omitempty"`
	// OwnNodeOnly keeps it to the node of its name. Otherwise it may offer a simulated fleet.
	OwnNodeOnly bool `json:"own_node_only,omitempty"`
	// PasswordHash is empty once it is revoked. The entry stays, so that no other takes its ID.
	PasswordHash string    `json:"password_hash,omitempty"`
	Invitation   string    `json:"invitation,omitempty"`
	Since        time.Time `json:"since"`
}

// InvitationUser begins the NATS user of an invitation.
const InvitationUser = "join."

// invitationLife is how long a join token can be used.
const invitationLife = 24 * time.Hour

// Revoked reports whether it can log in no more.
func (a Agent) Revoked() bool { return a.PasswordHash == "" }

// NATSUser is the name under which it logs in.
func (a Agent) NATSUser() string {
	if a.ID == "" {
		return InvitationUser + a.Invitation
	}
	return "agent." + a.ID
}

// Caller is the user as the services see them.
func (u User) Caller() state.Caller { return state.Caller{Team: u.Team, User: u.Name, Admin: u.Admin} }

// HasPassword reports whether the user logs in with this password.
func (u User) HasPassword(password string) bool { return matches(u.PasswordHash, password) }

// hashPassword uses bcrypt, the one hash that NATS checks, at its lowest cost: generated
// passwords are too long to guess, and a server checks every connection again at each reload.
func hashPassword(password string) (string, error) {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	return string(hash), err
}

func matches(hash, password string) bool {
	return bcrypt.CompareHashAndPassword([]byte(hash), []byte(password)) == nil
}

func digest(secret string) string {
	if secret == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// User returns the user of a name, or nil.
func (d *Directory) User(name string) *User {
	return find(d.Users, func(user User) bool { return user.Name == name })
}

// Agent returns the agent with an ID, or nil if there is none or it is revoked.
func (d *Directory) Agent(id string) *Agent {
	return find(d.Agents, func(agent Agent) bool { return id != "" && agent.ID == id && !agent.Revoked() })
}

func find[Entry any](entries []Entry, wanted func(Entry) bool) *Entry {
	if i := slices.IndexFunc(entries, wanted); i >= 0 {
		return &entries[i]
	}
	return nil
}

// Accounts lists who can log in, users first.
func (d *Directory) Accounts() []events.Account {
	accounts := []events.Account{}
	for _, user := range d.Users {
		accounts = append(accounts, user.account())
	}
	for _, agent := range d.Agents {
		if !agent.Revoked() {
			accounts = append(accounts, agent.account())
		}
	}
	return accounts
}

func (u User) account() events.Account {
	return events.Account{Name: u.Name, Kind: events.AccountUser, Team: u.Team, Admin: u.Admin, Since: u.Since}
}

func (a Agent) account() events.Account {
	account := events.Account{Name: a.Name, Kind: events.AccountAgent, ID: a.ID, Owner: a.Owner, Since: a.Since}
	if a.OwnNodeOnly {
		account.Node = a.Name
	}
	if a.ID == "" {
		account.JoinBy = a.Since.Add(invitationLife)
	}
	return account
}

// ObjectionToNode says why an agent may not offer a node, or nothing if it may. Holder is the
// ID of the agent that offers a node of this name now, if one does.
func (d *Directory) ObjectionToNode(id, node, holder string) string {
	agent := d.Agent(id)
	namedFor := func(other Agent) bool { return other.OwnNodeOnly && other.Name == node && !other.Revoked() }
	switch {
	case agent == nil:
		return "this agent has been revoked"
	case holder == id, namedFor(*agent):
		return ""
	case agent.OwnNodeOnly:
		return fmt.Sprintf("this agent may offer only the node %s, not %.80q", agent.Name, node)
	case d.Agent(holder) != nil, slices.ContainsFunc(d.Agents, namedFor):
		return fmt.Sprintf("another agent has the node %.80q; choose another name, or have an admin revoke that agent with berth user remove --agent", node)
	}
	return ""
}
