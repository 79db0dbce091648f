package auth

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pkg/events"
)

// mostLogins is how many logins a person has at once on machines, and how many in browsers.
const mostLogins = 20

// loginSeparator stands between the user and the login in a NATS user. No name has it.
const loginSeparator = "+"

// Identity is a person at a provider of single sign-on. Unlike their name there, it never goes to another.
type Identity struct {
	Issuer  string `json:"issuer"`
	Subject string `json:"subject"`
}

// FormerPerson keeps a removed user's name from the others at their provider, since hosts give rights to names.
type FormerPerson struct {
	Name string `json:"name"`
	Identity
}

// Login is the credentials that one machine or one browser has got by single sign-on. They never change: package
// sso renews the login at the provider, and ends or suspends it here.
type Login struct {
	ID string `json:"id"`
	// PasswordHash is empty for a browser, which has no use for NATS.
	PasswordHash string    `json:"password_hash,omitempty"`
	TokenDigest  string    `json:"token_digest"`
	Since        time.Time `json:"since"`
	// Suspended keeps it out until a renewal succeeds.
	Suspended bool `json:"suspended,omitempty"`
}

// NewLogin takes no password for a browser.
func NewLogin(password, token string, now time.Time) (login Login, err error) {
	login = Login{ID: rand.Text()[:12], TokenDigest: digest(token), Since: now}
	if password != "" {
		login.PasswordHash, err = hashPassword(password)
	}
	return login, err
}

// NATSUser is the name under which a user's login connects.
func (l Login) NATSUser(user string) string { return events.UserToken(user) + loginSeparator + l.ID }

func (l Login) isBrowser() bool { return l.PasswordHash == "" }

// IsLocal reports whether the user has their credentials from an admin, and not by single sign-on.
func (u User) IsLocal() bool { return u.Identity == Identity{} }

// ActiveLogins leaves out those that are suspended.
func (u User) ActiveLogins() []Login {
	return slices.DeleteFunc(slices.Clone(u.Logins), func(login Login) bool { return login.Suspended })
}

// Rights are what a person's groups give them.
type Rights struct {
	// Teams is sorted, and not empty.
	Teams []string
	Admin bool
}

// Grant gives the user these rights. They stay in their team for as long as that is among them.
func (u *User) Grant(rights Rights) {
	u.Admin = rights.Admin
	u.Teams = rights.Teams
	if !slices.Contains(rights.Teams, u.Team) {
		u.Team = rights.Teams[0]
	}
}

// AddLogin ends the oldest of its kind if there are too many.
func (u *User) AddLogin(login Login) {
	u.Logins = append(u.Logins, login)
	isOtherKind := func(other Login) bool { return other.isBrowser() != login.isBrowser() }
	alike := slices.DeleteFunc(slices.Clone(u.Logins), isOtherKind)
	if len(alike) > mostLogins {
		u.EndLogin(alike[0].ID)
	}
}

// EndLogin leaves the user their name, jobs and secrets for when they sign in again.
func (u *User) EndLogin(id string) {
	u.Logins = slices.DeleteFunc(u.Logins, func(login Login) bool { return login.ID == id })
}

// Person returns the user of an identity, or nil.
func (d *Directory) Person(identity Identity) *User {
	return find(d.Users, func(user User) bool { return !user.IsLocal() && user.Identity == identity })
}

// AddPerson adds a user, and names them after what the provider calls them. If that name is reserved, or is or was
// another's, it gets a number.
func (d *Directory) AddPerson(identity Identity, calledThere, reserved string, now time.Time) (*User, error) {
	base := plainName(calledThere)
	if base == "" {
		return nil, Refuse(events.CodeInvalid, "the provider's name for you, %.80q, has none of a-z and 0-9 "+
			"to make a user's name from; an admin can choose another claim with sso.name_claim", calledThere)
	}
	name := base
	wasAnothers := func(former FormerPerson) bool {
		return former.Name == name && former.Issuer == identity.Issuer && former.Subject != identity.Subject
	}
	for number := 2; name == reserved || d.User(name) != nil || slices.ContainsFunc(d.Former, wasAnothers); number++ {
		name = fmt.Sprint(base, "-", number)
	}
	d.Users = append(d.Users, User{Name: name, Identity: identity, Since: now, Added: now})
	return &d.Users[len(d.Users)-1], nil
}

// plainName makes a valid name, with room for a number, or nothing.
func plainName(text string) string {
	const longest = 56
	text, _, _ = strings.Cut(strings.ToLower(text), "@")
	text = strings.Map(func(r rune) rune {
		if r == '.' || events.ValidName(string(r)) {
			return r
		}
		return '-'
	}, text)
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == '.' }), ".")
	return strings.Trim(text[:min(len(text), longest)], ".-_")
}

// Login returns a login and its user, or nil twice.
func (d *Directory) Login(id string) (*User, *Login) {
	for i := range d.Users {
		login := find(d.Users[i].Logins, func(login Login) bool { return login.ID == id })
		if login != nil {
			return &d.Users[i], login
		}
	}
	return nil, nil
}

// BrowserLogin returns the ID of the login with a token, or nothing if the token is also that of a machine.
func (d *Directory) BrowserLogin(token string) string {
	wanted := digest(token)
	for _, user := range d.Users {
		for _, login := range user.Logins {
			if login.TokenDigest == wanted && login.isBrowser() {
				return login.ID
			}
		}
	}
	return ""
}

// changePerson makes an admin's change to a user of single sign-on, other than a removal.
func (u *User) changePerson(change events.AccountChange) error {
	if change.Action != events.AccountRotate || change.Team != "" || change.Admin != nil {
		return Refuse(events.CodeInvalid, "%s signs in through %s, and their groups there decide their team "+
			"and whether they are an admin", u.Name, u.Identity.Issuer)
	}
	u.Logins = nil
	return nil
}
