package stack

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// serviceUser is the NATS user of the services. No user or agent can have a name with a dot.
const serviceUser = "berth.services"

// Accounts is accounts.json in BERTH_HOME: the stack's generated credentials. Its users and
// agents are the first ones. The directory takes each in once, and has the last word from then on.
type Accounts struct {
	Version         int            `json:"version"`
	ServicePassword string         `json:"service_password"`
	SecretKey       string         `json:"secret_key"`
	Users           []UserAccount  `json:"users"`
	Agents          []AgentAccount `json:"agents"`
}

// UserAccount is one person. The name is also the NATS user.
type UserAccount struct {
	Name     string `json:"name"`
	Team     string `json:"team"`
	Admin    bool   `json:"admin"`
	Password string `json:"password"`
	Token    string `json:"token"`
}

// AgentAccount is one agent.
type AgentAccount struct {
	Name     string `json:"name,omitempty"`
	ID       string `json:"id"`
	Password string `json:"password"`
}

// derivedPassword is for a login that only the holders of this home need.
func (a *Accounts) derivedPassword(user string) string {
	mac := hmac.New(sha256.New, []byte(a.ServicePassword))
	mac.Write([]byte(user))
	return base32.StdEncoding.EncodeToString(mac.Sum(nil)[:20])
}

func accountsPath(home string) string { return filepath.Join(home, "accounts.json") }

// lockHome keeps services that start together from each writing the home's files.
func lockHome(home string) (unlock func(), err error) {
	return disk.Lock(filepath.Join(home, "files.lock"), true)
}

// openAccounts generates the credentials of a new home, whose first user is an admin.
func openAccounts(home, firstUser string) (*Accounts, error) {
	unlock, err := lockHome(home)
	if err != nil {
		return nil, err
	}
	defer unlock()
	accounts, err := readAccounts(home)
	if errors.Is(err, fs.ErrNotExist) {
		accounts = &Accounts{
			Version: disk.Version, ServicePassword: rand.Text(), SecretKey: rand.Text() + rand.Text(), Agents: []AgentAccount{},
			Users: []UserAccount{{Name: firstUser, Team: client.DefaultTeam, Admin: true, Password: rand.Text(), Token: rand.Text()}},
		}
		err = disk.Write(accountsPath(home), accounts)
	}
	return accounts, err
}

func readAccounts(home string) (*Accounts, error) {
	accounts := &Accounts{}
	err := disk.Read(accountsPath(home), accounts)
	if err == nil && (len(accounts.Users) == 0 || accounts.ServicePassword == "" || accounts.SecretKey == "") {
		err = errors.New(accountsPath(home) + " is damaged: it lacks a user, the services' password or the secret key")
	}
	if err == nil {
		err = accounts.checkUsers(accountsPath(home))
	}
	return accounts, err
}

// checkUsers guards against a slip in an edit: names become NATS subjects, where * would
// match every team, and an empty password lets anyone in.
func (a *Accounts) checkUsers(path string) error {
	names, tokens := map[string]bool{}, map[string]bool{}
	for _, user := range a.Users {
		var fault string
		switch {
		case !events.ValidName(user.Name) || !events.ValidName(user.Team) || user.Team == events.FleetTeam:
			fault = "needs a name and a team made of a-z, 0-9, _ and -, and the team fleet is reserved"
		case user.Password == "":
			fault = "has no password"
		case names[user.Name]:
			fault = "is listed twice"
		case user.Token != "" && tokens[user.Token]:
			fault = "has the token of another user"
		default:
			names[user.Name], tokens[user.Token] = true, true
			continue
		}
		return fmt.Errorf("%s: the user %q %s", path, user.Name, fault)
	}
	return nil
}

// addAgent returns an agent's account, which it makes if there is none.
func (a *Accounts) addAgent(home, name, id string) (AgentAccount, error) {
	if i := slices.IndexFunc(a.Agents, func(agent AgentAccount) bool { return agent.ID == id }); i >= 0 {
		return a.Agents[i], nil
	}
	account := AgentAccount{Name: name, ID: id, Password: rand.Text()}
	a.Agents = append(a.Agents, account)
	return account, disk.Write(accountsPath(home), a)
}

// importInto adds the users and the agents that a directory has never had.
func (a *Accounts) importInto(d *directory.Directory) (err error) {
	now := time.Now().UTC()
	for _, user := range a.Users {
		err = errors.Join(err, d.ImportUser(directory.User{Name: user.Name, Team: user.Team, Admin: user.Admin}, user.Password, user.Token, now))
	}
	for _, agent := range a.Agents {
		err = errors.Join(err, d.ImportAgent(directory.Agent{Name: agent.Name, ID: agent.ID}, agent.Password, now))
	}
	return err
}

// config is how the user reaches a server. On one whose accounts berth does not set, the login for NATS stays as it is.
func (u UserAccount) config(server client.Config, ownServer bool) client.Config {
	server.OwnServer = ownServer
	if ownServer {
		server.NATSUser, server.NATSPassword = u.Name, u.Password
	}
	server.Version, server.Team, server.User, server.Token = disk.Version, u.Team, u.Name, u.Token
	return server
}
