package test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

func TestAnAgentWithoutRootServesItsOwnerAlone(t *testing.T) {
	admin := newHome(t, 1).WithoutRoot()
	up := admin.Up("--fleet", "fleet.yaml")
	member := logIn(t, changeUser(t, admin, "add", "user-b"))
	job := []string{"run", "--workdir", "/", "--", "true"}
	admin.OK(job...)
	contains(t, "a member's job", member.Exits(125, job...).Stderr, "only for its owner", "hosts.share_with")

	// A host of the member's own takes their jobs, and no others.
	host := berthtest.New(t).WithoutRoot()
	join(host, changeUser(t, admin, "add", "--agent", "desk", "--owner", "user-b"), "desk").AwaitReady()
	place := []string{"run", "--workdir", "/", "--command", "echo $BERTH_NODE"}
	equal(t, "the member's node", member.OK(place...), "desk\n")
	contains(t, "the admin's job there", admin.Exits(125, "run", "--node-names", "desk", "--", "true").Stderr, "only for its owner")
	contains(t, "an unknown owner", admin.Exits(1, "user", "add", "--agent", "other", "--owner", "nobody").Stderr, "no user")
	contains(t, "a new token", admin.OK("--json", "user", "rotate", "--agent", "desk"), `"owner": "user-b"`)

	up.Kill(syscall.SIGTERM)
	admin.Settings("hosts: {share_with: [user-b]}")
	admin.Up("--fleet", "fleet.yaml")
	member.OK("run", "--node-names", "node-1", "--workdir", "/", "--", "true")
}

func TestATokensOwnerIsNeverRoot(t *testing.T) {
	admin := newHome(t, 1)
	admin.Up("--without", "agent")
	join(berthtest.New(t), changeUser(t, admin, "add", "--agent", "desk"), "desk").AwaitReady()
	if id := strings.TrimSpace(admin.OK("run", "--workdir", "/", "--", "id", "-u")); id == "0" {
		t.Errorf("under an agent with the user ID %d, the task ran as root", os.Geteuid())
	}
}
