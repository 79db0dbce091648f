package agent

import (
	"context"
	"sync"
	"time"

	"github.com/berth/berth/internal/agent/docker"
	"github.com/berth/berth/internal/agent/supervisor"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/core/attempts"
)

// stopBy has a task stopped. The agent's lock is held.
func (t *task) stopBy(mode attempts.StopMode) {
	t.stopMode = mode
	if mode == attempts.Kill {
		t.kill()
	}
	t.stop()
}

// control passes stops and signals on to a spawned task until end is called. That waits, since
// nothing that is meant for this task may reach its supervisor's next one.
func (a *agent) control(ctx context.Context, t *task, process *supervisor.Task) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	var working sync.WaitGroup
	working.Go(func() { a.passStops(ctx, t, process) })
	working.Go(func() { a.passSignals(ctx, t, process) })
	working.Go(func() { a.watchSupervisor(ctx, t, process) })
	return func() {
		cancel()
		working.Wait()
	}
}

func (a *agent) passStops(ctx context.Context, t *task, process *supervisor.Task) {
	select {
	case <-t.stopped.Done():
	case <-ctx.Done():
		return
	}
	a.mu.Lock()
	mode := t.stopMode
	a.mu.Unlock()
	switch {
	case t.killed.Err() != nil:
	case mode == attempts.WarnFirst:
		process.WarnAndStop()
	default:
		process.Stop()
	}
	select {
	case <-t.killed.Done():
		// Of a container this kills the keeper, and the container is then removed by force.
		process.Kill(ctx)
	case <-ctx.Done():
	}
}

func (a *agent) passSignals(ctx context.Context, t *task, process *supervisor.Task) {
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case <-t.signalsDue:
		case <-retry:
		case <-ctx.Done():
			return
		}
		a.mu.Lock()
		signals := t.signals
		a.mu.Unlock()
		err := process.Signal(ctx, signals, a.containerOf(t))
		if err == nil {
			retry = nil
			continue
		}
		if retry == nil && ctx.Err() == nil {
			a.Logger.Warn("a signal could not be delivered for now", "task", t.ID, "cause", err)
		}
		retry = time.After(docker.RetryPause)
	}
}

// containerOf is nil for a plain process.
func (a *agent) containerOf(t *task) *docker.Processes {
	if t.Needs.Container == nil {
		return nil
	}
	return &docker.Processes{Address: t.Docker, Container: a.containerName(t)}
}

// warningOf is nil for a task that gets no warning.
func (a *agent) warningOf(t *task, how *wire.Launch) *supervisor.Warning {
	if how.WarnSignal == "" {
		return nil
	}
	return &supervisor.Warning{
		Signal: how.WarnSignal, Before: how.WarnBefore, Container: a.containerOf(t),
		// The other half of the grace period is for what the task does on SIGTERM.
		BeforeStop: min(how.WarnBefore, how.Grace/2),
	}
}
