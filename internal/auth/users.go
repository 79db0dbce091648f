package auth

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// changeUser returns the user as they are after the change, or as they were before their removal.
// A repeat of a change, as after a lost answer, changes nothing more.
func (d *Directory) changeUser(change events.AccountChange, now time.Time) (User, error) {
	if err := checkNames(change); err != nil {
		return User{}, err
	}
	user := d.User(change.Name)
	switch {
	case change.Action == events.AccountAdd && user == nil:
		d.Users = append(d.Users, User{Name: change.Name, Added: now})
		user = &d.Users[len(d.Users)-1]
	case change.Action == events.AccountAdd && !user.hasPassword(change.Password):
		return User{}, Refuse(events.CodeInUse,
			"there is a user %s already; berth user rotate gives them new credentials", change.Name)
	case user == nil:
		return User{}, Refuse(events.CodeNotFound,
			"there is no user %s; berth user list shows them, and an agent takes --agent", change.Name)
	case change.Action == events.AccountRemove:
		removed := *user
		d.removeUser(removed.Name)
		d.LastRemoval = now
		return removed, nil
	case !user.IsLocal():
		err := user.changePerson(change)
		return *user, err
	}
	user.Team = cmp.Or(change.Team, user.Team)
	if change.Admin != nil {
		user.Admin = *change.Admin
	}
	if change.Action == events.AccountSet {
		return *user, nil
	}
	if err := checkSecrets(change.Password, change.Token); err != nil {
		return User{}, err
	}
	err := d.setCredentials(user, change.Password, change.Token, now)
	return *user, err
}

func checkNames(change events.AccountChange) error {
	if !events.ValidUser(change.Name) {
		return Refuse(events.CodeInvalid,
			"%.80q cannot name a user; use up to 64 of a-z, 0-9, _ and -, with single dots between them", change.Name)
	}
	setsTeam := change.Team != "" || change.Action == events.AccountAdd
	if setsTeam && !isValidTeam(change.Team) {
		return Refuse(events.CodeInvalid,
			"%.80q cannot name a team; use up to 64 of a-z, 0-9, _ and -, "+
				"but not fleet, which is reserved", change.Team)
	}
	return nil
}

func isValidTeam(name string) bool { return events.ValidName(name) && name != events.FleetTeam }

func (d *Directory) removeUser(name string) {
	if !slices.Contains(d.Removed, name) {
		d.Removed = append(d.Removed, name)
	}
	d.Former = slices.DeleteFunc(d.Former, func(former FormerPerson) bool { return former.Name == name })
	if user := d.User(name); !user.IsLocal() {
		d.Former = append(d.Former, FormerPerson{name, user.Identity})
	}
	d.Users = slices.DeleteFunc(d.Users, func(user User) bool { return user.Name == name })
}

func (d *Directory) setCredentials(user *User, password, token string, now time.Time) (err error) {
	tokenDigest := digest(token)
	hasToken := func(other User) bool { return other.Name != user.Name && other.TokenDigest == tokenDigest }
	if token != "" && slices.ContainsFunc(d.Users, hasToken) {
		return Refuse(events.CodeInvalid, "%s cannot have the token of another user", user.Name)
	}
	user.TokenDigest = tokenDigest
	if !user.hasPassword(password) {
		user.Since = now
		user.PasswordHash, err = hashPassword(password)
	}
	return err
}

func (u User) hasPassword(password string) bool { return PasswordMatches(u.PasswordHash, password) }
