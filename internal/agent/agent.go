// Package agent offers a host's capacity and runs its tasks. It reads no log: the launcher
// says what should be running, and the agent reports what is.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/support/json"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/agent/cgroup"
	"github.com/berth/berth/internal/agent/docker"
	"github.com/berth/berth/internal/agent/supervisor"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

// Config is what an agent needs.
type Config struct {
	Folder *Folder
	Conn   *nats.Conn
	Logger *slog.Logger
	// The agent offers either the simulated nodes of Fleet, or else Host.
	Fleet  []events.Node
	Host   Host
	Docker Docker
	// Scratch holds the tasks' scratch folders. The default is inside Folder.
	Scratch string
	Rules   config.HostSettings
	// DiskReserve is the free space that tasks' output leaves on the disk of Folder.
	DiskReserve events.Size
	// Private is more paths with credentials in them, which no job may mount.
	Private []string
	// Executable is the berth binary, which supervises each task.
	Executable string
	// Patient has the agent wait for nodes that are refused at its start, rather than end.
	Patient bool
	// Unleased says that the agent shares its process with the only NATS server, so that it cannot be cut off.
	Unleased bool
	// Ready is called once the log has the agent's nodes.
	Ready func()
}

type agent struct {
	Config
	id          string
	spares      spares
	lifecycles  sync.WaitGroup
	supervisors *supervisor.Pool
	reportsDue  chan struct{}
	outputSlots chan struct{}
	drainSlots  chan struct{}
	sweepsDue   chan struct{}
	surveysDue  chan struct{}
	since       time.Time // its first start
	owner       string
	invitedFor  string
	// keptBytes is what kept results can free of the scratch disk, and unwrittenBytes what bookings may yet take.
	keptBytes, unwrittenBytes atomic.Int64
	openFiles                 atomic.Pointer[uint64] // what Docker may grant, once that is known
	cgroups                   *cgroup.Tree           // nil if they are off
	scratchIsGiven            bool
	warnOfXIDs                sync.Once
	warnOfCgroups             sync.Once
	engine                    *docker.Client // nil if Docker is off
	images                    docker.Images
	daemon                    daemonState          // the surveys own it
	idleSince                 map[string]time.Time // likewise, by GPU

	leaseholder

	mu      sync.Mutex
	offered map[string]events.Node
	nodes   map[string]*node
	ports   map[int]bool
	// unreported is the tasks that the next reports tell of.
	unreported map[*task]bool
	// strays are the ends of adopted tasks on nodes that are no longer offered, as after a change of name.
	strays    []<-chan struct{}
	lastUsed  map[string]time.Time // when a task last let go of each GPU
	newlyKept []*keptResults       // on their way to expireResults
}

// node is the tasks on one of the agent's nodes.
type node struct {
	tasks    map[output.TaskID]*task
	sequence uint64 // of the newest order
}

// Run works until ctx ends. The tasks run on after that, and the next Run adopts them.
func Run(ctx context.Context, config Config) (err error) {
	a := &agent{
		Config: config, id: config.Folder.Identity.ID, reportsDue: make(chan struct{}, 1), outputSlots: make(chan struct{}, outputInFlight),
		nodes: map[string]*node{}, ports: map[int]bool{}, unreported: map[*task]bool{}, lastUsed: map[string]time.Time{},
		surveysDue: make(chan struct{}, 1), since: config.Folder.Identity.Since, owner: config.Folder.Identity.Owner,
		scratchIsGiven: config.Scratch != "", invitedFor: config.Folder.Identity.InvitedFor,
		drainSlots: make(chan struct{}, mostDraining),
	}
	a.sweepsDue = make(chan struct{}, 1)
	if a.Docker.Address != "" {
		a.engine = docker.NewClient(a.Docker.Address)
		a.images.Client, a.images.Logins = a.engine, a.Docker.Logins
	}
	if a.Scratch == "" {
		a.Scratch = filepath.Join(a.Folder.path, "scratch")
	}
	a.Scratch, err = filepath.Abs(a.Scratch)
	if err == nil {
		err = os.MkdirAll(a.Scratch, 0o755)
	}
	if err != nil {
		return fmt.Errorf("make the scratch folder: %w", err)
	}
	if err := a.announceAccounts(); err != nil {
		return err
	}
	if err := a.openLease(); err != nil {
		return err
	}
	defer func() { _ = a.leaseFile.Close() }()
	a.openCgroups()
	a.supervisors = supervisor.NewPool(a.Executable, a.Folder.tasksPath())
	defer a.supervisors.Close()
	defer a.lifecycles.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := a.adopt(ctx); err != nil {
		return err
	}
	inventories := make(chan []events.Node, 1)
	a.probeDocker(ctx)
	if err := a.survey(ctx, inventories); err != nil {
		return err
	}
	a.findStrays()
	orders, err := a.Conn.SubscribeSync(wire.OrderSubject(a.id))
	if err != nil {
		return err
	}
	defer func() { _ = orders.Unsubscribe() }()

	group, working := errgroup.WithContext(ctx)
	group.Go(func() error { return a.takeOrders(working, orders) })
	group.Go(func() error { return a.sendReports(working) })
	group.Go(func() error { return a.watchSimulatedErrors(working) })
	group.Go(func() error { return a.keepSweeping(working) })
	group.Go(func() error { return a.expireResults(working) })
	group.Go(func() error { return a.keepSurveying(working, inventories) })
	group.Go(func() error { return a.sendHeartbeats(working, inventories) })
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// adopt takes up the tasks of an earlier agent. It starts nothing: a record with neither a
// process nor an exit code is a lost task, unless it is certain that its command was never run.
// Then it is dropped, so that the next order starts the task, and its gang runs on.
func (a *agent) adopt(ctx context.Context) error {
	records, err := a.Folder.records()
	if err != nil {
		return err
	}
	deciding, cancel := context.WithTimeout(ctx, 10*time.Second) // a supervisor may be frozen
	defer cancel()
	a.mu.Lock()
	defer a.mu.Unlock()
	for dir, r := range records {
		process, err := supervisor.Adopt(dir)
		if err != nil {
			return err
		}
		if process.NeverLaunched(deciding) && errors.Join(r.Cgroup.Remove(), RemoveTree(r.Scratch), os.RemoveAll(dir)) == nil {
			process.Close()
			_ = os.Remove(r.Results) // it is empty, if there is one
			continue
		}
		t := a.addTask(r)
		a.ports[r.Port], t.dir, t.hasContainer = true, dir, r.Needs.Container != nil
		a.lifecycles.Go(func() { a.finish(ctx, t, a.follow(ctx, t, process)) })
	}
	return nil
}

func (a *agent) findStrays() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, n := range a.nodes {
		if _, offered := a.offered[name]; !offered {
			for _, t := range n.tasks {
				a.strays = append(a.strays, t.gone)
			}
		}
	}
}

func (a *agent) node(name string) *node {
	if a.nodes[name] == nil {
		a.nodes[name] = &node{tasks: map[output.TaskID]*task{}}
	}
	return a.nodes[name]
}

func (a *agent) takeOrders(ctx context.Context, orders *nats.Subscription) error {
	for {
		message, err := orders.NextMsgWithContext(ctx)
		if ctx.Err() != nil || !orders.IsValid() {
			return err
		}
		var order wire.Order
		if err == nil {
			err = json.Unmarshal(message.Data, &order)
		}
		if err != nil {
			a.Logger.Warn("an order was missed; it will come again", "cause", err)
		} else if a.obeys(order) {
			a.carryOut(ctx, order)
		}
	}
}

// obeys turns away a launcher that has been replaced.
func (a *agent) obeys(order wire.Order) bool {
	identity := &a.Folder.Identity
	if order.Log == identity.Log && order.Takeover <= identity.Takeover {
		return order.Takeover == identity.Takeover
	}
	identity.Log, identity.Takeover = order.Log, order.Takeover
	// With a full disk the order is still obeyed, since it may be the one that frees space.
	if err := a.Folder.SaveIdentity(); err != nil {
		a.Logger.Warn("the new launcher could not be noted on disk", "cause", err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, n := range a.nodes {
		n.sequence = 0
	}
	return true
}

func (a *agent) carryOut(ctx context.Context, order wire.Order) {
	a.mu.Lock()
	defer a.mu.Unlock()
	n := a.node(order.Node)
	if order.Sequence < n.sequence || a.Folder.obeyedAtStart.isAfter(order) {
		return
	}
	if order.Amends > n.sequence {
		a.tell(wire.TopicTasks, wire.Report{Node: order.Node, Behind: true})
		return
	}
	n.sequence = order.Sequence
	a.Folder.noteOrder(order)
	drops := order.Drops()
	// A task that is no longer wanted may still hold GPUs that a new one has been given.
	leftovers := slices.Clone(a.strays)
	for id, t := range n.tasks {
		if drops(id) {
			if t.Leased {
				t.kill() // its next attempt does not wait for a grace period
			}
			t.stop()
			t.dismiss()
		}
		if t.dismissed.Err() != nil || t.misplaced {
			leftovers = append(leftovers, t.gone)
		}
	}
	// After a restore, an attempt that runs here may have been placed anew, on other GPUs.
	for _, ordered := range order.Tasks {
		if t := n.tasks[ordered.ID]; t != nil && ordered.Needs != nil && len(t.Needs.GPUs) > 0 && !slices.Equal(t.Needs.GPUs, ordered.Needs.GPUs) {
			t.misplaced = true
			t.stop()
			leftovers = append(leftovers, t.gone)
		}
	}
	for _, ordered := range order.Tasks {
		t := n.tasks[ordered.ID]
		if t == nil {
			t = a.addTask(record{ID: ordered.ID, Node: order.Node})
			if ordered.Needs != nil {
				t.Needs = *ordered.Needs
			}
			a.lifecycles.Go(func() { a.finish(ctx, t, a.live(ctx, t, ordered.Goal, leftovers)) })
		}
		a.vouch(t, order, ordered.Goal)
		if ordered.TimeLimit != nil {
			t.setLimit(ordered.TimeLimit)
		}
		if len(ordered.Signals) > len(t.signals) {
			t.signals = ordered.Signals
			nudge(t.signalsDue)
			a.reportSoon(t)
		}
		if ordered.Goal == attempts.Stop {
			t.stopBy(ordered.StopMode)
		} else if ordered.Goal == attempts.Start && ordered.Launch != nil && !t.launched && a.mayStart(t, ordered.Launch) {
			t.launched = true
			t.launch <- ordered.Launch
		}
	}
	if order.Report {
		for _, t := range n.tasks {
			a.reportSoon(t)
		}
	}
}

func nudge(due chan<- struct{}) {
	select {
	case due <- struct{}{}:
	default:
	}
}
