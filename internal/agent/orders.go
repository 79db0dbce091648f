package agent

import (
	"context"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/support/json"
)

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
		} else if a.acceptsOrder(order) {
			a.applyOrder(ctx, order)
		}
	}
}

// acceptsOrder turns away a launcher that has been replaced.
func (a *agent) acceptsOrder(order wire.Order) bool {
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

// applyOrder makes a node's tasks match an order. It starts a goroutine for each new task.
func (a *agent) applyOrder(ctx context.Context, order wire.Order) {
	a.mu.Lock()
	defer a.mu.Unlock()
	n := a.node(order.Node)
	if order.Sequence < n.sequence || a.Folder.cursorAtStart.isAfter(order) {
		return
	}
	if order.Amends > n.sequence {
		a.publish(wire.TopicTasks, wire.Report{Node: order.Node, Behind: true})
		return
	}
	n.sequence = order.Sequence
	a.Folder.noteOrder(order)
	leftovers := a.stopUnwanted(n, order)
	for _, ordered := range order.Tasks {
		t := n.tasks[ordered.ID]
		if t == nil {
			t = a.addTask(record{ID: ordered.ID, Node: order.Node})
			if ordered.Needs != nil {
				t.Needs = *ordered.Needs
			}
			a.lifecycles.Go(func() { a.finish(ctx, t, a.runTask(ctx, t, ordered.Goal, leftovers)) })
		}
		a.confirmTask(t, order, ordered.Goal)
		a.steer(t, ordered)
	}
	if order.Report {
		for _, t := range n.tasks {
			a.reportSoon(t)
		}
	}
}

// stopUnwanted stops the tasks that an order no longer wants. They may still hold GPUs that a new
// task has been given, so it returns what says that they are gone.
func (a *agent) stopUnwanted(n *node, order wire.Order) (leftovers []<-chan struct{}) {
	leftovers = slices.Clone(a.orphans)
	drops := order.Drops()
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
		t := n.tasks[ordered.ID]
		if t == nil || ordered.Needs == nil || len(t.Needs.GPUs) == 0 {
			continue
		}
		if !slices.Equal(t.Needs.GPUs, ordered.Needs.GPUs) {
			t.misplaced = true
			t.stop()
			leftovers = append(leftovers, t.gone)
		}
	}
	return leftovers
}

// steer passes a task's time limit, signals and goal on to its goroutine.
func (a *agent) steer(t *task, ordered wire.TaskOrder) {
	if ordered.TimeLimit != nil {
		t.setLimit(ordered.TimeLimit)
	}
	if len(ordered.Signals) > len(t.signals) {
		t.signals = ordered.Signals
		wake(t.signalsDue)
		a.reportSoon(t)
	}
	isDue := ordered.Goal == attempts.Start && ordered.Launch != nil && !t.launched
	if ordered.Goal == attempts.Stop {
		t.stopBy(ordered.StopMode)
	} else if isDue && a.mayStart(t, ordered.Launch) {
		t.launched = true
		t.launch <- ordered.Launch
	}
}
