package host

import (
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/output"
)

const ticksPerFullResend = 15

type nodeKey struct{ agent, name string }

// task is a task that should exist.
type task struct {
	attempt    backend.Attempt
	seen       attempts.Observation // the newest that has been reported
	launchSent bool
	signals    int // how many its agent last said that it knows of
}

// Dispatcher is the launcher's half of the protocol of orders and reports, during one term.
// It does no I/O, and is for one goroutine at a time.
type Dispatcher struct {
	log      string
	takeover uint64
	publish  func(agent string, order wire.Order)
	observe  func(backend.Update)

	synced    bool // until the first Sync, no task counts as left over
	sequence  uint64
	asOf      uint64
	ticks     int
	nodes     map[nodeKey]map[output.TaskID]*task
	changedAt map[nodeKey]uint64 // the sequence of each node's last change
	agents    map[output.TaskID]string
}

// NewDispatcher returns a dispatcher that sends its orders to publish, and what has changed to observe.
func NewDispatcher(
	log string, takeover uint64, publish func(agent string, order wire.Order), observe func(backend.Update),
) *Dispatcher {
	return &Dispatcher{
		log: log, takeover: takeover, publish: publish, observe: observe,
		nodes:     map[nodeKey]map[output.TaskID]*task{},
		changedAt: map[nodeKey]uint64{},
		agents:    map[output.TaskID]string{},
	}
}

// Sync implements backend.Session.
func (d *Dispatcher) Sync(sequence uint64, attempts []backend.Attempt) {
	// A placement may be in the log before the pass that takes it up. An order from between the two lacks the
	// task, and would stop it if it arrived late. So every change gets a higher sequence.
	if len(attempts) > 0 {
		d.sequence++
	}
	d.sequence = max(d.sequence, sequence)
	d.asOf = sequence
	changed := map[nodeKey][]output.TaskID{}
	for _, attempt := range attempts {
		for i, placed := range attempt.Tasks {
			id := output.TaskID{Job: attempt.Job, Attempt: attempt.Attempt, Task: i}
			node := nodeKey{attempt.Agents[i], placed.Node}
			known := d.nodes[node][id]
			switch {
			case attempt.Goals == nil:
				delete(d.agents, id)
				delete(d.nodes[node], id)
				if len(d.nodes[node]) == 0 {
					delete(d.nodes, node)
				}
			case known == nil:
				if d.nodes[node] == nil {
					d.nodes[node] = map[output.TaskID]*task{}
				}
				d.nodes[node][id] = &task{attempt: attempt}
				d.agents[id] = node.agent
			default:
				was := known.attempt
				known.attempt = attempt
				if !needsOrder(&was, &attempt, i) {
					continue
				}
			}
			changed[node] = append(changed[node], id)
		}
	}
	for node, ids := range changed {
		last := d.changedAt[node]
		d.changedAt[node] = d.sequence
		if len(d.nodes[node]) == 0 {
			delete(d.changedAt, node)
		}
		if last > 0 && len(ids) < len(d.nodes[node]) {
			d.send(node, wire.Order{Amends: last}, ids)
		} else {
			d.sendWhole(node, !d.synced)
		}
	}
	d.synced = true
}

// needsOrder reports whether a change to an attempt calls for an order to one of its tasks.
func needsOrder(was, is *backend.Attempt, task int) bool {
	// A task that runs is watched without being told.
	newGoal := is.Goals[task] != was.Goals[task] && is.Goals[task] != attempts.Watch
	return newGoal || is.Spec.Time != was.Spec.Time || is.StopMode != was.StopMode ||
		len(is.Signals) != len(was.Signals)
}

// Tick repeats each order that has not been carried out. Every ticksPerFullResend ticks it repeats all of
// them, to find tasks that an agent has lost.
func (d *Dispatcher) Tick() {
	d.ticks++
	for node, tasks := range d.nodes {
		if d.ticks%ticksPerFullResend == 0 || !settled(tasks) {
			d.sendWhole(node, true)
		}
	}
}

// settled reports whether a node's tasks have all reached their goals.
func settled(tasks map[output.TaskID]*task) bool {
	for id, t := range tasks {
		want := attempts.Ready
		switch t.attempt.Goals[id.Task] {
		case attempts.Start:
			want = attempts.Running
		case attempts.Stop:
			want = attempts.Exited
		}
		if t.attempt.StopMode == attempts.Kill {
			want = attempts.Gone // its child processes must not get the grace period either
		}
		if t.seen.Phase < want || t.signals < len(t.attempt.Signals) {
			return false
		}
	}
	return true
}

// TakeReport passes on what is new in a report. It answers with a whole order if the node has leftover tasks
// or has missed an order.
func (d *Dispatcher) TakeReport(agent string, report wire.Report) {
	node := nodeKey{agent, report.Node}
	leftovers := false
	for _, reported := range report.Tasks {
		id := reported.ID
		t := d.nodes[node][id]
		if t == nil {
			leftovers = true
			continue
		}
		t.signals = reported.Signals
		if reported.Supersedes(t.seen) {
			t.seen = reported.Observation
			d.observe(backend.Update{
				Job: id.Job, Attempt: id.Attempt, Task: id.Task, Observation: reported.Observation,
			})
		}
	}
	if (leftovers || report.Behind) && d.synced {
		d.sendWhole(node, report.Behind)
	}
}
