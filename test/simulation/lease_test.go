package simulation_test

import (
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/agent/lease"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/pkg/events"
)

// question is a heartbeat on its way to a probe.
type question struct {
	*heartbeat
	answer func(lease.Grant)
}

func (a *agent) sendHeartbeat() {
	listens := func(i *instance) bool { return i.service == "probe" && i.term != nil && i.term.receive != nil }
	if !slices.ContainsFunc(a.instances, listens) && a.lease.WantsEvidence(a.elapsed) {
		a.counts["leases extended for lack of a probe"]++
		a.lease.Extend(a.elapsed, a.elapsed)
	}
	sent, life := a.elapsed, a.life
	a.tell("probe", question{a.beat, func(grant lease.Grant) {
		a.send(func() {
			if a.life == life && a.connected() {
				a.confirm(grant, sent)
			}
		})
	}})
}

func (a *agent) confirm(grant lease.Grant, sent time.Duration) {
	a.lease.Confirm(grant, sent, a.elapsed)
	inDoubt := func(t *task) bool {
		return t.process != nil && t.process.leased && t.leaseBegan != a.lease.Began && !t.stopped
	}
	if slices.ContainsFunc(a.tasks, inDoubt) {
		a.tell("launcher", &report{wire.Report{Node: a.beat.node.Name, Behind: true}, a, a.life})
	}
}

func (a *agent) vouch(t *task, order wire.Order, goal attempts.Goal) {
	if goal == attempts.Stop || !a.lease.Admits(order.Log, order.AsOf) {
		return
	}
	t.leaseBegan = a.lease.Began
	if t.process != nil {
		t.process.held.Began = a.lease.Began
		t.process.keepLease()
	}
}

func (a *agent) mayStart(t *task, how *wire.Launch) bool {
	return how == nil || !how.Leased || (t.leaseBegan == a.lease.Began && a.lease.Holds(a.elapsed))
}

// keepLease is the supervisor's part, which goes on while the agent is down.
func (p *process) keepLease() {
	if !p.leased || !p.runs() {
		return
	}
	a := p.host
	p.held.Follow(a.lease)
	switch holds := p.held.Holds(a.elapsed); {
	case !holds && p.signalled != "":
		p.exit(137)
	case !holds && !p.frozen:
		a.tracef("%s is frozen", p.id)
		a.counts["tasks frozen"]++
		p.frozen = true
	case holds && p.frozen:
		a.tracef("%s thaws", p.id)
		a.counts["tasks thawed"]++
		p.frozen = false
		a.checker.checkAlone(p)
	}
	if p.alarm <= a.elapsed && !p.frozen {
		p.alarm = p.held.Until
		a.after(p.alarm-a.elapsed, p.keepLease)
	}
}

// checkAlone excuses only a node that an admin has removed, who thereby answers for its tasks.
func (c *checker) checkAlone(p *process) {
	job := c.jobs[p.id.Job]
	excused := func(q *process) bool { return c.removed[q.placed.Node] > job.placements[q.id.Attempt].Sequence }
	for _, a := range c.agents {
		for _, other := range a.processes {
			switch {
			case other.id.Job != p.id.Job || other.id.Attempt == p.id.Attempt || !other.runs() || excused(other) || excused(p):
			case other.frozen:
				c.counts["attempts beside a frozen one"]++
			default:
				c.fail(twoAttempts, "%s and %s", other.id, p.id)
			}
		}
	}
}

func TestWithoutTheLeaseItFails(t *testing.T) {
	for seed := range uint64(spareSeeds) {
		w := newWorld(seed, nil)
		w.unleased = true
		if found := w.run(); found != nil && found.invariant == twoAttempts {
			t.Logf("seed %d: %s: %s", seed, found.invariant, found.detail)
			return
		}
	}
	t.Error("no seed had two attempts at once")
}

func TestAnHourWithoutBerthStopsNoTask(t *testing.T) {
	survivors := 0
	for seed := range uint64(5) {
		w := newWorld(seed, nil)
		w.mix.rates, w.mix.longestTask = [faultKinds]float64{}, 90*time.Second
		w.after(stormLength*2/3, func() {
			w.outage = true
			for _, i := range w.instances {
				i.crash()
			}
		})
		w.after(stormLength+time.Hour, func() {
			w.outage = false
			for _, p := range w.checker.processes {
				if p.runs() && p.leased {
					survivors++
				}
			}
		})
		if found := w.run(); found != nil {
			t.Errorf("seed %d: %s: %s", seed, found.invariant, found.detail)
		}
		if frozen, silent := w.counts["tasks frozen"], w.counts[events.TypeNodeSilent]; frozen+silent > 0 {
			t.Errorf("seed %d: %d tasks were frozen, and %d nodes fell silent", seed, frozen, silent)
		}
	}
	if survivors == 0 {
		t.Error("no task ran through the hour")
	}
}
