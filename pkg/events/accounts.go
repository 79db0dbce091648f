package events

import "time"

// The queries about accounts, which only an admin may send. A change is a query and no
// request, since it carries credentials, which may not enter the log. Its fact is AccountUpdated.
const (
	QueryAccounts      = "accounts"       // AccountsQuery gives a list of Account
	QueryAccountChange = "account-change" // AccountChange gives AccountChanged
)

// AccountsQuery asks for a part of the list, which has the users and then the agents. The zero value asks for all.
type AccountsQuery struct {
	Skip  int `json:"skip,omitempty"`
	Limit int `json:"limit,omitempty"`
}

// QueryPass trades the caller's Token for a code that signs a browser in to the dashboard, once, within five minutes.
const QueryPass = "pass"

// Token is a bearer token, or a pass.
type Token struct {
	Token string `json:"token"`
}

// The kinds of account.
const (
	AccountUser  = "user"
	AccountAgent = "agent"
)

// Account is a user or an agent that may log in.
type Account struct {
	Name  string `json:"name"`
	Kind  string `json:"kind"`
	Team  string `json:"team,omitempty"`
	Admin bool   `json:"admin"`
	// Node is the one node that an agent may offer. Without it, the agent may offer any that no other has.
	Node string `json:"node,omitempty"`
	// Owner is the user whose plain processes an agent runs if it is not root.
	Owner string `json:"owner,omitempty"`
	// ID is that of an agent that has joined. Until then, JoinBy says when its token expires.
	ID     string    `json:"id,omitempty"`
	JoinBy time.Time `json:"join_by,omitzero"`
	// Since is when it got its credentials.
	Since time.Time `json:"since"`
	// Issuer and Subject identify a user of single sign-on. Logins is on how many machines and in how many
	// browsers they are signed in.
	Issuer  string `json:"sso_issuer,omitempty"`
	Subject string `json:"sso_subject,omitempty"`
	Logins  int    `json:"logins,omitempty"`
}

// What can be done to an account.
const (
	AccountAdd    = "add"
	AccountSet    = "set"
	AccountRotate = "rotate"
	AccountRemove = "remove"
)

// AccountChange asks to change one account. The caller makes up the credentials, so a
// repeat changes nothing and no answer has to carry them.
type AccountChange struct {
	Action string `json:"action"`
	Name   string `json:"name"`
	Agent  bool   `json:"agent,omitempty"`
	Team   string `json:"team,omitempty"`
	Admin  *bool  `json:"admin,omitempty"`
	// Owner is for an agent. The default is the one that it has, else the caller.
	Owner string `json:"owner,omitempty"`
	// Password, and for a user Token, come with add and rotate: 26 to 72 random characters each.
	Password string `json:"password,omitempty"`
	Token    string `json:"token,omitempty"`
}

// AccountChanged answers AccountChange.
type AccountChanged struct {
	Account
	// NATSUser goes with the password. It is absent on a server whose accounts berth does not set.
	NATSUser string `json:"nats_user,omitempty"`
	// Warnings name the NATS servers on which the change may not be in force yet.
	Warnings []string `json:"warnings,omitempty"`
}

// AccountJoin is the action of an AccountUpdated about an agent that has used its token. Nobody can ask for it.
const AccountJoin = "join"

// AccountUpdated says that a user or an agent has been added, changed, given new credentials or removed.
// It has no credential and no hash of one, and only admins see it.
type AccountUpdated struct {
	Action string `json:"action" jsonschema:"add, set, rotate, remove or join"`
	// Account is as it is after the change, or as it was before its removal.
	Account
	By string `json:"by,omitempty" jsonschema:"the admin who asked; absent if the change came by a join token, by single sign-on or from the stack's home"`
}

// UserReplaced says that a name goes to a new user. The secrets of the one who had it are erased, and
// that one's jobs and keys are not the newcomer's.
type UserReplaced struct {
	Name string `json:"name"`
}
