package agent

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/berth/berth/internal/agent/supervisor"
)

// adopt takes up the tasks of an earlier agent. It starts nothing: a record with neither a
// process nor an exit code is a lost task, unless it is certain that its command was never run.
// Then it is dropped, so that the next order starts the task, and its gang runs on.
func (a *agent) adopt(ctx context.Context) error {
	records, err := a.Folder.records()
	if err != nil {
		return err
	}
	a.removeUnstarted(records)
	deciding, cancel := context.WithTimeout(ctx, 10*time.Second) // a supervisor may be frozen
	defer cancel()
	a.mu.Lock()
	defer a.mu.Unlock()
	for dir, r := range records {
		process, err := supervisor.Adopt(dir)
		if err != nil {
			return err
		}
		if process.NeverLaunched(deciding) &&
			errors.Join(r.Cgroup.Remove(), RemoveTree(r.Scratch), os.RemoveAll(dir)) == nil {
			process.Close()
			_ = RemoveTree(r.Results) // if there is one, it has only what the agent has put there
			continue
		}
		t := a.addTask(r)
		a.ports[r.Port] = true
		if r.OwnPort != 0 {
			a.ports[r.OwnPort] = true
		}
		for _, port := range r.Ports {
			a.ports[port] = true
		}
		t.dir = dir
		t.hasContainer = r.Needs.Container != nil
		a.lifecycles.Go(func() { a.finish(ctx, t, a.follow(ctx, t, process)) })
	}
	return nil
}

func (a *agent) findOrphans() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, n := range a.nodes {
		if _, offered := a.offered[name]; !offered {
			for _, t := range n.tasks {
				a.orphans = append(a.orphans, t.gone)
			}
		}
	}
}
