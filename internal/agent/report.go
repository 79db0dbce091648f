package agent

import (
	"context"
	"time"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/support/json"
)

// reportEvery is the time between two reports of all tasks, which make up for any that was lost.
const reportEvery = 2 * time.Second

// reportSoon is called with the agent's lock held.
func (a *agent) reportSoon(t *task) {
	a.unreported[t] = true
	wake(a.reportsDue)
}

func (a *agent) sendReports(ctx context.Context) error {
	ticker := time.NewTicker(reportEvery)
	defer ticker.Stop()
	for all := true; ; {
		for node, tasks := range a.takeReports(all) {
			a.publish(wire.TopicTasks, wire.Report{Node: node, Tasks: tasks})
		}
		select {
		case <-a.reportsDue:
			all = false
		case <-ticker.C:
			all = true
		case <-ctx.Done():
			return nil
		}
	}
}

// publish does nothing while NATS is away, since the next round says the same.
func (a *agent) publish(topic string, message any) {
	data, err := json.Marshal(message)
	if err == nil && a.Conn.IsConnected() {
		_ = a.Conn.Publish(wire.AgentSubject(a.id, topic), data)
	}
}

// takeReports returns, by node, the tasks with news or else all.
func (a *agent) takeReports(all bool) map[string][]wire.TaskReport {
	a.mu.Lock()
	defer a.mu.Unlock()
	if all {
		for _, n := range a.nodes {
			for _, t := range n.tasks {
				a.unreported[t] = true
			}
		}
	}
	reports := map[string][]wire.TaskReport{}
	for t := range a.unreported {
		if t.dismissed.Err() == nil {
			report := wire.TaskReport{ID: t.ID, Observation: t.seen, Signals: len(t.signals)}
			reports[t.Node] = append(reports[t.Node], report)
		}
	}
	a.unreported = map[*task]bool{}
	return reports
}
