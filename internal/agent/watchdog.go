package agent

import (
	"context"
	"time"

	"github.com/berth/berth/internal/agent/supervisor"
)

// stoppedCheckEvery is the time between two looks at whether a supervisor has been stopped.
const stoppedCheckEvery = 2 * time.Second

// watchSupervisor continues a supervisor that has had SIGSTOP. Its task can stop it again at once,
// so from then on the agent itself kills the task when the grace period is over.
func (a *agent) watchSupervisor(ctx context.Context, t *task, process *supervisor.Task) {
	ticker := time.NewTicker(stoppedCheckEvery)
	defer ticker.Stop()
	var killAt time.Time
	for distrusted := false; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		distrusted = process.ContinueSupervisor() || distrusted
		if !distrusted {
			continue
		}
		started := process.Status().StartedAt
		a.mu.Lock()
		overdue := t.limit != nil && *t.limit > 0 && !started.IsZero() && time.Since(started) > *t.limit
		a.mu.Unlock()
		switch {
		case !overdue && t.stopped.Err() == nil:
			killAt = time.Time{} // the limit may have been raised
		case killAt.IsZero():
			killAt = time.Now().Add(t.Grace)
		case time.Now().After(killAt):
			t.outlasted.Store(overdue)
			process.Kill(ctx)
		}
	}
}
