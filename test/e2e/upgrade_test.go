//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/support/loopback"
	"github.com/berth/berth/pkg/events"
)

// upgrade is one user's work across an upgrade from the release's binary to this build.
type upgrade struct {
	t       *testing.T
	release string
	// old and next are one home, with the release's binary and with this build's.
	old, next *berthtest.Home

	gang   string
	shards []string
	// watcher is the release's berth run, which follows a job from before the upgrade to after it.
	watcher *berthtest.Process
	// ledger is the lines that the tasks must have written in the end, each once.
	ledger []string
}

func newUpgrade(t *testing.T) *upgrade {
	t.Parallel()
	u := &upgrade{t: t, release: need(t, "berth-release"), next: berthtest.New(t)}
	u.old = u.next.Using(u.release)
	return u
}

func upgradeFleet(name string, count int) string {
	return fmt.Sprintf("nodes: [{name: %s, count: %d, gpus: [{name: NVIDIA L4, count: 8}], cpu: 32, memory: 64GB}]",
		name, count)
}

// noted is a task that only writes its name to the ledger. The name may have variables.
func noted(name string) string { return fmt.Sprintf(`echo "ran %s" >>ledger`, name) }

// lasting is a task that runs until the file NAME.go exists, and writes to the ledger how it fares.
func lasting(name string, code int) string {
	return fmt.Sprintf(`
name=%s
trap 'echo "stopped $name" >>ledger; exit 143' TERM
echo "before $name"
echo "started $name" >>ledger
until [ -e "$name.go" ]; do sleep 0.1; done
echo "after $name"
echo "ended $name" >>ledger
exit %d`, name, code)
}

func (u *upgrade) awaitLedger(verb string, names ...string) {
	u.t.Helper()
	for _, name := range names {
		line := verb + " " + name
		berthtest.Await(u.t, "the ledger to have "+line, func() bool {
			return strings.Contains(u.next.Read("ledger"), line+"\n")
		})
	}
}

// end lets lasting tasks end, and waits until they have. It needs no berth.
func (u *upgrade) end(names ...string) {
	u.t.Helper()
	for _, name := range names {
		u.next.Write(name+".go", "")
		u.ledger = append(u.ledger, "started "+name, "ended "+name)
	}
	u.awaitLedger("ended", names...)
}

func (u *upgrade) expect(what string, got, want any) {
	u.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		u.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// stop ends a process of the release, which must have lasted until its turn.
func (u *upgrade) stop(process *berthtest.Process) {
	u.t.Helper()
	if !process.Running() {
		u.t.Fatalf("a process of the release has ended before its turn: %s", process.Wait())
	}
	if result := process.Kill(syscall.SIGTERM); result.Code != 0 {
		u.t.Fatalf("a process of the release did not stop cleanly: %s", result)
	}
}

var shardsCommand = []string{
	"submit", "--name", "shards", "--key", "shards", "--array", "0-5%2", "--gpu", "1",
	"--command", lasting("shard-$BERTH_ARRAY_INDEX", 0),
}

// begin starts the work that the upgrade must not disturb. Of the array, two have ended, two run and two wait.
func (u *upgrade) begin() {
	u.watcher = u.old.Start("run", "--name", "single", "--gpu", "1", "--command", lasting("single", 3))
	u.gang = u.old.Submit("--name", "gang", "--nodes", "2", "--gpu", "2", "--command", lasting("rank-$NODE_RANK", 0))
	u.old.Submit("--name", "doomed", "--gpu", "1", "--command", lasting("doomed", 0))
	u.old.Submit("--name", "unseen", "--gpu", "1", "--command", lasting("unseen", 5))
	u.shards = strings.Fields(u.old.OK(shardsCommand...))
	u.old.Submit("--name", "follower", "--after", "shards",
		"--command", noted("follower")+"; grep -c 'ended shard' ledger")
	u.ledger = append(u.ledger, "ran follower")
	u.end("shard-0", "shard-1")
	u.awaitLedger("started", "single", "rank-0", "rank-1", "doomed", "unseen", "shard-2", "shard-3")
}

// work has a client run an array, and then a gang that depends on it and so needs every agent.
func (u *upgrade) work(client *berthtest.Home, name string) {
	u.t.Helper()
	client.OK("submit", "--name", name, "--array", "0-1", "--gpu", "1", "--command", noted(name+"-$BERTH_ARRAY_INDEX"))
	output := client.OK("run", "--name", "after-"+name, "--after", name, "--nodes", "2",
		"--command", noted(name+"-rank-$NODE_RANK")+"; echo done")
	expectOutput(u.t, output, "[0] done", "[1] done")
	for _, task := range []string{"0", "1", "rank-0", "rank-1"} {
		u.ledger = append(u.ledger, "ran "+name+"-"+task)
	}
}

// advance moves the old array on by one job.
func (u *upgrade) advance() {
	u.t.Helper()
	u.end("shard-2")
	u.awaitLedger("started", "shard-4")
}

// finish is the last step, in which the client is replaced. It then checks all that has happened.
func (u *upgrade) finish() {
	u.work(u.next, "new-client")
	u.expect("a repeat of the old array", strings.Fields(u.next.OK(shardsCommand...)), u.shards)
	u.next.OK("cancel", "doomed")
	u.next.Exits(125, "wait", "doomed")
	u.ledger = append(u.ledger, "started doomed", "stopped doomed")
	// Not every user replaces their client at once.
	u.work(u.old, "late-client")

	waiter := u.next.Start("wait", "shards")
	u.end("single", "rank-0", "rank-1", "shard-3", "shard-4", "shard-5")
	waited := waiter.Wait()
	u.expect("the exit code of the wait for the array", waited.Code, 0)
	expectOutput(u.t, waited.Stdout, u.shards...)
	for index, id := range u.shards {
		u.expectPrinted(fmt.Sprint("shard-", index), u.next.OK("logs", id))
	}
	u.next.OK("wait", "follower", u.gang)
	u.expect("the shards that had ended before their follower", u.next.OK("logs", "follower"), "6\n")
	u.expectPrinted("rank-0", u.next.OK("logs", "--rank", "0", u.gang))
	u.expectPrinted("rank-1", u.next.OK("logs", "--rank", "1", u.gang))
	u.next.Exits(5, "wait", "unseen")
	u.expectPrinted("unseen", u.next.OK("logs", "unseen"))
	watched := u.watcher.Wait()
	u.expect("the exit code of the old berth run", watched.Code, 3)
	u.expectPrinted("single", watched.Stdout)

	written := strings.Split(strings.TrimSpace(u.next.Read("ledger")), "\n")
	slices.Sort(written)
	slices.Sort(u.ledger)
	u.expect("the ledger", written, u.ledger)
	for _, job := range berthtest.JSON[[]events.Job](u.next, "jobs", "--all") {
		u.expect("the attempts of "+job.Name, len(job.Attempts), 1)
	}
	if faults := audit.Check(u.next.Facts("--all")).Faults; len(faults) > 0 {
		u.t.Errorf("the audit found %v", faults)
	}
}

func (u *upgrade) expectPrinted(name, output string) {
	u.t.Helper()
	u.expect("the output of "+name, output, "before "+name+"\nafter "+name+"\n")
}

// takeovers is how often an instance of any service of the release has become the active one.
func (u *upgrade) takeovers() (count int) {
	for _, fact := range u.next.Facts("--all") {
		if fact.Type() == events.TypeServiceStarted && fact.Subject != "publisher" {
			count++
		}
	}
	return count
}

func TestAnUpgradeOfBerthUpDisturbsNoTask(t *testing.T) {
	u := newUpgrade(t)
	fleet := u.next.Write("fleet.yaml", upgradeFleet("node", 2))
	up := u.old.Up("--fleet", fleet)
	u.begin()
	u.work(u.old, "release")

	u.stop(up)
	u.end("unseen") // while berth is away
	u.next.Up("--fleet", fleet)
	u.advance()
	u.work(u.old, "up")
	u.finish()
}

func TestAnUpgradeOfOneProcessAtATimeDisturbsNoTask(t *testing.T) {
	u := newUpgrade(t)
	ports, err := loopback.FreePorts(1)
	natstest.Must(t, err)
	u.old.OK("init", "--nats", "nats://127.0.0.1:"+ports[0], "--server-config", "nats.conf")
	broker := u.old.NATS("--config", "nats.conf", "--store_dir", u.old.Temp)
	broker.AwaitOutput("Server is ready")
	keeper := u.old.Start("doorkeeper", "--server-config", "nats.conf").AwaitReady()

	services := []string{"probe", "matcher", "reservations", "launcher", "intake"}
	var active, standbys, gateways, agents []*berthtest.Process
	for _, service := range services {
		active = append(active, u.old.Serve(service))
	}
	for range 2 {
		gateways = append(gateways, u.old.Serve("gateway", "--http", "127.0.0.1:0"))
	}
	for _, service := range services {
		standbys = append(standbys, u.old.Serve(service))
	}
	hosts := []*berthtest.Home{berthtest.New(t), berthtest.New(t)}
	for i, host := range hosts {
		name := fmt.Sprint("host-", i)
		host.Write("fleet.yaml", upgradeFleet(name, 1))
		joining := host.Using(u.release).With(u.old.Credentials()...)
		agents = append(agents, joining.Agent("--fleet", "fleet.yaml", "--name", name))
	}
	env := berthtest.JSON[map[string]string](u.old, "env")
	conn, err := nats.Connect(env["NATS_URL"], nats.UserInfo(env["NATS_USER"], env["NATS_PASSWORD"]))
	natstest.Must(t, err)
	defer conn.Close()
	subscriber := natstest.Subscribe(t, conn, "berth.event.*.job.*")
	u.begin()
	u.work(u.old, "release")

	before := u.takeovers()
	for i, service := range services {
		u.stop(standbys[i])
		u.next.Serve(service)
	}
	u.work(u.old, "standbys")
	for i, gateway := range gateways {
		u.stop(gateway)
		u.next.Serve("gateway", "--http", "127.0.0.1:0")
		u.work(u.old, fmt.Sprint("gateway-", i))
	}
	u.stop(keeper)
	u.next.Start("doorkeeper", "--server-config", "nats.conf").AwaitReady()
	u.expect("the takeovers while only standbys were replaced", u.takeovers(), before)

	for i, service := range services {
		before = u.takeovers()
		u.stop(active[i])
		berthtest.Await(t, "the standby of "+service+" to take over", func() bool { return u.takeovers() > before })
		u.next.Serve(service)
		u.work(u.old, service)
	}
	u.advance()

	for i, host := range hosts {
		name := fmt.Sprint("host-", i)
		u.stop(agents[i])
		// This task ends while its agent is away.
		if strings.HasPrefix(u.old.Job("unseen").Attempts[0].Tasks[0].Node, name) {
			u.end("unseen")
		}
		host.Agent("--fleet", "fleet.yaml", "--name", name)
		u.work(u.old, name)
	}
	u.finish()

	// The server has sent the first of these, and the publisher the last.
	heard := map[string]bool{}
	for _, fact := range u.next.Facts("--all") {
		for fact.Noun() == events.NounJob && !heard[fact.ID] {
			heard[natstest.Next[events.Event](t, subscriber).ID] = true
		}
	}
}
