package agent

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/agent/supervisor"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/pkg/events"
)

const (
	// Accounts below firstPersonUID are the system's, and a berth user of the same name does not get one.
	firstPersonUID = 1000
	// Neither useradd, nor systemd, nor container runtimes hand these IDs out.
	firstOwnUID, ownUIDs = 0x7000_0000, 0x0800_0000
)

func isRoot() bool { return os.Geteuid() == 0 }

// accountOf returns the account for a berth user's tasks, or nil for the agent's own.
func (a *agent) accountOf(needs wire.Needs) (*supervisor.Account, error) {
	name := needs.User
	if mapped := a.Rules.Accounts[name]; mapped != "" {
		return lookUpAccount(mapped)
	}
	if name != "" && name == a.owner && a.predatesAgent(needs) {
		return nil, nil
	}
	if a.Rules.SameName {
		found, err := user.Lookup(name)
		if err == nil {
			if account, err := accountFrom(found); err != nil || account.UID >= firstPersonUID {
				return account, err
			}
		} else if _, unknown := errors.AsType[user.UnknownUserError](err); !unknown {
			return nil, err
		}
	}
	if a.Rules.Fallback != "" {
		return lookUpAccount(a.Rules.Fallback)
	}
	// Users who shared one account could read each other's secrets in /proc.
	sum := sha256.Sum256([]byte(userKey(needs)))
	id := firstOwnUID + binary.BigEndian.Uint32(sum[:])%ownUIDs
	return &supervisor.Account{Name: name, UID: id, GID: id}, nil
}

// userKey differs for a new user who has got the name of one who was removed.
func userKey(needs wire.Needs) string {
	if needs.UserSince.IsZero() {
		return needs.User
	}
	return fmt.Sprint(needs.User, " ", needs.UserSince.UnixNano())
}

// predatesAgent reports whether a task's user had their name when this agent was set up, and so can be its owner.
func (a *agent) predatesAgent(needs wire.Needs) bool { return !needs.UserSince.After(a.since) }

// servesWithoutRoot is the last word on processUsers.
func (a *agent) servesWithoutRoot(needs wire.Needs) bool {
	return slices.Contains(a.Rules.ShareWith, needs.User) ||
		(slices.Contains(a.processUsers(), needs.User) && a.predatesAgent(needs))
}

// lookUpAccount takes a name, or UID:GID.
func lookUpAccount(name string) (*supervisor.Account, error) {
	if uid, gid, numeric := strings.Cut(name, ":"); numeric {
		ids, err := parseIDs(uid, gid)
		if err != nil {
			return nil, fmt.Errorf("%q is not UID:GID", name)
		}
		return &supervisor.Account{Name: uid, UID: ids[0], GID: ids[1]}, nil
	}
	found, err := user.Lookup(name)
	if err != nil {
		return nil, fmt.Errorf("this host has no Unix account %q: %w", name, err)
	}
	return accountFrom(found)
}

func accountFrom(found *user.User) (*supervisor.Account, error) {
	groups, err := found.GroupIds()
	if err != nil {
		return nil, fmt.Errorf("list the groups of %s: %w", found.Username, err)
	}
	ids, err := parseIDs(append([]string{found.Uid, found.Gid}, groups...)...)
	if err != nil {
		return nil, err
	}
	account := &supervisor.Account{Name: found.Username, UID: ids[0], GID: ids[1], Groups: ids[2:]}
	if _, err := os.Stat(found.HomeDir); !errors.Is(err, os.ErrNotExist) {
		account.Home = found.HomeDir
	}
	return account, nil
}

func parseIDs(texts ...string) (ids []uint32, _ error) {
	for _, text := range texts {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, err
		}
		ids = append(ids, uint32(id))
	}
	return ids, nil
}

// announceAccounts finds a slip in the settings before a job does, and says whom tasks will run as.
func (a *agent) announceAccounts() error {
	for _, name := range slices.Sorted(maps.Keys(a.Rules.Accounts)) {
		if _, err := lookUpAccount(a.Rules.Accounts[name]); err != nil {
			return fmt.Errorf("hosts.accounts.%s in the settings: %w", name, err)
		}
	}
	if a.Rules.Fallback != "" {
		if _, err := lookUpAccount(a.Rules.Fallback); err != nil {
			return fmt.Errorf("hosts.fallback in the settings: %w", err)
		}
	}
	switch {
	case !isRoot():
		a.Logger.Info(
			"this agent is not root, so it runs plain processes only for its owner and those of hosts.share_with",
			"users", strings.Join(a.processUsers(), ","))
	case a.owner != "" && a.Rules.Accounts[a.owner] == "":
		a.Logger.Info(
			"tasks of the user who set this agent up run as root; hosts.accounts in the settings changes that", "user",
			a.owner)
	}
	return nil
}

// accountVariables describe an account to its task.
func accountVariables(account *supervisor.Account, home string) []string {
	return []string{"HOME=" + home, "USER=" + account.Name, "LOGNAME=" + account.Name}
}

// hasHome reports whether the account of a plain process has a home folder.
func hasHome(t *task) bool {
	if t.account != nil {
		return t.account.Home != ""
	}
	return os.Getenv("HOME") != ""
}

// processUsers lists whose plain processes an agent without root runs. Those can read its files,
// which under berth up are enough to act as an admin.
func (a *agent) processUsers() []string {
	users := append([]string{a.owner, a.invitedFor}, a.Rules.ShareWith...)
	slices.Sort(users)
	return slices.DeleteFunc(slices.Compact(users), func(name string) bool { return name == "" })
}

const whyNoProcesses = "its agent is not root, so it runs plain processes only for its owner; " +
	"give the job an image, run the agent as root, or name the user under hosts.share_with in the agent's settings"

// restrictProcesses keeps the plain processes of other users from being placed on a node.
func (a *agent) restrictProcesses(node *events.Node) {
	if isRoot() {
		return
	}
	node.ProcessUsers = a.processUsers()
	if len(node.ProcessUsers) == 0 {
		node.ProcessUsers = nil
		node.Supports = slices.DeleteFunc(node.Supports,
			func(name string) bool { return name == events.FeatureProcess })
	}
	if node.Lacks == nil {
		node.Lacks = map[string]string{}
	}
	node.Lacks[events.FeatureProcess] = whyNoProcesses
}

// checkWorkdir looks with the rights that the task will have.
func checkWorkdir(t *task) error {
	err := t.account.CheckFolder(t.Needs.Workdir)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrPermission) && t.account != nil:
		return fmt.Errorf("the workdir %s is closed to user ID %d, which the tasks of %s run as there; "+
			"send your folder with --files, give another --workdir, "+
			"or have an admin name an account under hosts.accounts in the settings",
			t.Needs.Workdir, t.account.UID, cmp.Or(t.Needs.User, "this user"))
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("the workdir %s is closed to the agent's Unix account; "+
			"send your folder with --files, or give another --workdir", t.Needs.Workdir)
	}
	return fmt.Errorf(
		"the workdir %s is not a folder there; give one that exists on the node, or send yours with --files",
		t.Needs.Workdir)
}
