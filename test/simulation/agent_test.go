package simulation_test

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/agent/lease"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

// agent is a host with one node, and keeps the rules of internal/agent.
type agent struct {
	*world
	id   string
	skew time.Duration

	// What outlasts the agent's process.
	beat      *heartbeat
	takeover  uint64
	lease     lease.Lease
	processes []*process // those that it has a record of

	life      int
	down      bool
	deafUntil time.Duration
	sequence  uint64
	tasks     []*task
	reportDue bool
}

type heartbeat struct {
	agent    string
	revision int
	node     events.Node
}

// report is lost if the agent restarts meanwhile, with the connection that it was sent on.
type report struct {
	wire.Report
	from *agent
	life int
}

type task struct {
	id                         output.TaskID
	seen                       attempts.Observation
	leftovers                  []*task // that must be gone before it is prepared
	launch                     *wire.Launch
	process                    *process
	signals                    []string
	leaseBegan                 time.Duration
	stopped, killed, dismissed bool
}

func (w *world) agentOf(node string) *agent {
	return w.agents[slices.IndexFunc(w.agents, func(a *agent) bool { return a.beat.node.Name == node })]
}

func (a *agent) connected() bool { return !a.down && a.deafUntil <= a.elapsed }

func (a *agent) later(delay time.Duration, do func()) {
	life := a.life
	a.after(delay, func() {
		if a.life == life {
			do()
		}
	})
}

func (a *agent) cutOff(length time.Duration) {
	a.tracef("%s is cut off for %s", a.id, length)
	a.deafUntil = max(a.deafUntil, a.elapsed+length)
}

func (a *agent) restart(after time.Duration) {
	a.tracef("%s is down for %s", a.id, after)
	a.life++
	a.down, a.sequence, a.tasks, a.reportDue = true, 0, nil, false
	a.later(after, a.start)
}

func (a *agent) start() {
	a.down = false
	for _, p := range a.processes {
		a.tasks = append(a.tasks, &task{id: p.id, process: p})
	}
	a.advance()
	a.pulse()
}

func (a *agent) pulse() {
	if a.connected() {
		a.sendHeartbeat()
		a.report()
	}
	a.later(unreachableAfter/5, a.pulse)
}

func (a *agent) report() {
	report := &report{wire.Report{Node: a.beat.node.Name}, a, a.life}
	for _, t := range a.tasks {
		if !t.dismissed {
			report.Tasks = append(report.Tasks, wire.TaskReport{ID: t.id, Observation: t.seen, Signals: len(t.signals)})
		}
	}
	a.reportDue = false
	if len(report.Tasks) > 0 && a.connected() {
		a.tell("launcher", report)
	}
}

// post loses an order if the agent restarts meanwhile.
func (a *agent) post(order wire.Order) {
	life := a.life
	a.send(func() {
		if a.life == life && a.connected() {
			a.obey(order)
		}
	})
}

func (a *agent) obey(order wire.Order) {
	if order.Takeover > a.takeover {
		a.takeover, a.sequence = order.Takeover, 0
	}
	if order.Takeover < a.takeover || order.Sequence < a.sequence {
		a.counts["stale orders ignored"]++
		return
	}
	if order.Amends > a.sequence {
		a.counts["orders that amend a missed one"]++
		a.tell("launcher", &report{wire.Report{Node: order.Node, Behind: true}, a, a.life})
		return
	}
	a.sequence = order.Sequence
	var leftovers []*task
	drops := order.Drops()
	for _, t := range a.tasks {
		if t.dismissed || drops(t.id) {
			t.stopped, t.dismissed, leftovers = true, true, append(leftovers, t)
		}
	}
	for _, ordered := range order.Tasks {
		at := slices.IndexFunc(a.tasks, func(t *task) bool { return t.id == ordered.ID })
		if at < 0 {
			at, a.tasks = len(a.tasks), append(a.tasks, &task{id: ordered.ID, leftovers: leftovers})
			if ordered.Goal != attempts.Prepare && ordered.Goal != attempts.Start {
				a.observe(a.tasks[at], attempts.Observation{Phase: attempts.Gone, Failure: events.CodeTaskLost})
			}
		}
		t := a.tasks[at]
		a.vouch(t, order, ordered.Goal)
		if t.process != nil {
			t.process.setLimit(*ordered.TimeLimit)
		}
		if len(ordered.Signals) > len(t.signals) {
			t.signals, a.reportDue = ordered.Signals, true
		}
		t.killed = t.killed || (ordered.Goal == attempts.Stop && ordered.StopMode == attempts.Kill)
		t.stopped = t.stopped || ordered.Goal == attempts.Stop
		if t.launch == nil && a.mayStart(t, ordered.Launch) {
			t.launch = ordered.Launch
		}
	}
	a.reportDue = a.reportDue || order.Report
	a.advance()
}

// advance takes each task as far as it can go.
func (a *agent) advance() {
	for _, t := range a.tasks {
		switch {
		case t.seen.Phase == attempts.Gone:
		case t.process != nil:
			t.process.deliver(t.signals)
			if t.killed {
				t.process.kill()
			} else if t.stopped {
				t.process.stop()
			}
			if t.dismissed && t.process.leased {
				t.process.exit(137)
			}
			a.observe(t, t.process.seen)
		case t.stopped:
			a.observe(t, attempts.Observation{Phase: attempts.Gone, Failure: events.CodeCancelled})
		case slices.ContainsFunc(t.leftovers, func(left *task) bool { return left.seen.Phase != attempts.Gone }):
			a.counts["waits for leftovers"]++
		case t.seen.Phase == attempts.Unheard && a.strikes(failedLaunch):
			a.observe(t, attempts.Observation{Phase: attempts.Gone, Failure: events.CodeLaunchFailed})
		case !a.mayStart(t, t.launch):
			a.observe(t, attempts.Observation{Phase: attempts.Gone, Failure: events.CodeTaskLost})
		case t.launch == nil:
			a.observe(t, attempts.Observation{Phase: attempts.Ready})
		default:
			t.process = a.spawn(t.id, t.launch)
			a.observe(t, t.process.seen)
		}
	}
	a.tasks = slices.DeleteFunc(a.tasks, func(t *task) bool {
		forgotten := t.dismissed && t.seen.Phase == attempts.Gone
		if forgotten {
			a.processes = slices.DeleteFunc(a.processes, func(p *process) bool { return p == t.process })
		}
		return forgotten
	})
	if a.reportDue {
		a.report()
	}
}

func (a *agent) observe(t *task, seen attempts.Observation) {
	if seen.Supersedes(t.seen) {
		t.seen, a.reportDue = seen, true
	}
}
