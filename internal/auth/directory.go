package auth

import (
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// A stored directory has the first format for as long as the release that reads only that would understand it.
const (
	firstVersion     = 1
	directoryVersion = 2
)

// Directory is all the users and the agents. One stored value has it all, or names the page that does. So a rule
// about all of it, such as keeping an admin, holds under concurrent changes.
type Directory struct {
	Version int    `json:"version"`
	Users   []User `json:"users"`
	// Recent is the entries of agents that are in none of the Pages yet. See roster.go.
	Recent []*Agent `json:"agents"`
	Pages  []string `json:"pages,omitempty"`
	// Changes counts those to agents since the last page.
	Changes int `json:"changes,omitempty"`
	// Imported has a digest of each login of an accounts.json that has been added, so
	// that one which is revoked does not come back from there.
	Imported []string `json:"imported,omitempty"`
	// Removed is the names of former users.
	Removed []string `json:"removed,omitempty"`
	// LastRemoval is when the newest of them was removed.
	LastRemoval time.Time `json:"last_removal,omitzero"`
	// Former has those of them whose last user was one of single sign-on.
	Former []FormerPerson `json:"former,omitempty"`

	pages         [][]*Agent
	paged, recent index
}

// User is one person. The name, as a token of a subject, is also the NATS user.
type User struct {
	Name         string `json:"name"`
	Team         string `json:"team"`
	Admin        bool   `json:"admin,omitempty"`
	PasswordHash string `json:"password_hash"`
	TokenDigest  string `json:"token_digest,omitempty"`
	// Since is when the user got this password.
	Since time.Time `json:"since"`
	// Added tells the user from an earlier one of the same name.
	Added time.Time `json:"added,omitzero"`
	// A user of single sign-on has an Identity, and Logins in place of the password and the token.
	Identity Identity `json:"identity,omitzero"`
	Logins   []Login  `json:"logins,omitempty"`
	// Teams is all that their groups last gave them, of which they have chosen Team.
	Teams []string `json:"teams,omitempty"`
}

// UserOfNATSUser returns the name of the user who logs in to NATS under a name.
func UserOfNATSUser(name string) string {
	token, _, _ := strings.Cut(name, loginSeparator)
	return events.UserOfToken(token)
}

// Agent is an agent, or before it has an ID the invitation to become one.
type Agent struct {
	Name string `json:"name"`
	ID   string `json:"id,omitempty"`
	// Owner is the user whose plain processes it runs if it is not root.
	Owner string `json:"owner,omitempty"`
	// OwnNodeOnly keeps it to the node of its name. Otherwise it may offer a simulated fleet.
	OwnNodeOnly bool `json:"own_node_only,omitempty"`
	// PasswordHash is empty once it is revoked. The entry stays, so that no other agent takes its ID.
	PasswordHash string `json:"password_hash,omitempty"`
	// Invitation is the ID of the invitation, if it has had one.
	Invitation string `json:"invitation,omitempty"`
	// Since is when the agent got this password.
	Since time.Time `json:"since"`
}

// BuiltInAgent is the name of the agent inside berth up. No node can have it.
const BuiltInAgent = "_up"

// InvitationPrefix begins the NATS user of an invitation.
const InvitationPrefix = "join."

// agentPrefix begins that of an agent.
const agentPrefix = "agent."

// Revoked reports whether the agent can no longer log in.
func (a Agent) Revoked() bool { return a.PasswordHash == "" }

// NATSUser is the name under which the agent logs in.
func (a Agent) NATSUser() string {
	if a.ID == "" {
		return InvitationPrefix + a.Invitation
	}
	return agentPrefix + a.ID
}

func (u User) caller() state.Caller { return state.Caller{Team: u.Team, User: u.Name, Admin: u.Admin} }

func (d *Directory) raiseVersion() {
	isNewer := func(user User) bool { return !events.ValidName(user.Name) || !user.IsLocal() }
	if slices.ContainsFunc(d.Users, isNewer) {
		d.Version = directoryVersion
	}
}

// User returns the user of a name, or nil.
func (d *Directory) User(name string) *User {
	return find(d.Users, func(user User) bool { return user.Name == name })
}

func find[Entry any](entries []Entry, wanted func(Entry) bool) *Entry {
	i := slices.IndexFunc(entries, wanted)
	if i < 0 {
		return nil
	}
	return &entries[i]
}

// Accounts lists who can log in, users first, without credentials.
func (d *Directory) Accounts() []events.Account {
	accounts := []events.Account{}
	for _, login := range loginsOf(d.Users, d.Agents()) {
		accounts = append(accounts, login.account)
	}
	return accounts
}

func (u User) account() events.Account {
	return events.Account{
		Name: u.Name, Kind: events.AccountUser, Team: u.Team, Admin: u.Admin, Since: u.Since,
		Issuer: u.Identity.Issuer, Subject: u.Identity.Subject, Logins: len(u.ActiveLogins()),
	}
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

// CheckAdmin refuses a caller who is no admin in this version of the directory.
func (d *Directory) CheckAdmin(caller state.Caller) error {
	user := d.User(caller.User)
	if user == nil || !user.Admin || user.Team != caller.Team {
		return Refuse(events.CodeForbidden, "only an admin can see or change the users and the agents")
	}
	return nil
}

// Apply makes a change. After an error, which is an *events.Refusal, the directory must not be stored.
func (d *Directory) Apply(change events.AccountChange, now time.Time) (events.AccountChanged, error) {
	switch change.Action {
	case events.AccountAdd, events.AccountSet, events.AccountRotate, events.AccountRemove:
	default:
		const unknown = "the action %.40q is none of add, set, rotate and remove"
		return events.AccountChanged{}, Refuse(events.CodeInvalid, unknown, change.Action)
	}
	if change.Agent {
		agent, err := d.changeAgent(change, now)
		return events.AccountChanged{Account: agent.account(), NATSUser: agent.NATSUser()}, err
	}
	user, err := d.changeUser(change, now)
	// One must stay, so that an outage of the provider locks no admin out.
	isLocalAdmin := func(user User) bool { return user.Admin && user.IsLocal() }
	if err == nil && !slices.ContainsFunc(d.Users, isLocalAdmin) {
		err = Refuse(events.CodeInUse,
			"%s is the last admin, apart from any of single sign-on; make another first", change.Name)
	}
	return events.AccountChanged{Account: user.account(), NATSUser: events.UserToken(user.Name)}, err
}

// Refuse is an *events.Refusal for a caller who is not known yet, or whose name does not matter.
func Refuse(code events.Code, format string, args ...any) error {
	return state.Caller{}.Refuse(code, format, args...)
}
