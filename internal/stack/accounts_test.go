package stack

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/support/disk"
)

func TestASlipInTheAccountsOpensNoDoor(t *testing.T) {
	home := t.TempDir()
	accounts, err := openAccounts(home, "user-a")
	if err != nil {
		t.Fatal(err)
	}
	admin := accounts.Users[0]
	with := func(user UserAccount) (*Accounts, error) {
		edited := *accounts
		edited.Users = append(slices.Clip(accounts.Users), user)
		if err := disk.Write(accountsPath(home), edited); err != nil {
			t.Fatal(err)
		}
		return openAccounts(home, "user-a")
	}
	for want, user := range map[string]UserAccount{
		"needs a name and a team": {Name: "user-b", Team: "*", Password: "p"},
		"fleet is reserved":       {Name: "user-b", Team: "fleet", Password: "p"},
		"made of a-z":             {Name: serviceUser, Team: "team-b", Password: "p"},
		"has no password":         {Name: "user-b", Team: "team-b"},
		"is listed twice":         {Name: admin.Name, Team: "team-b", Password: "p"},
		"the token of another":    {Name: "user-b", Team: "team-b", Password: "p", Token: admin.Token},
	} {
		if _, err := with(user); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", user, err, want)
		}
	}
}
