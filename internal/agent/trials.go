package agent

import (
	"context"

	"github.com/berth/berth/internal/agent/docker"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/support/ulimit"
	"github.com/berth/berth/pkg/events"
)

// findOpenFiles learns how many open files the daemon may grant, which it tells only by refusing.
// Its default can be as low as 1,024, and that stays if this fails.
func (a *agent) findOpenFiles(ctx context.Context, t *task) {
	trial := docker.Container{
		Name: a.containerName(t), Labels: map[string]string{agentLabel: a.id}, Image: t.Needs.Container.Image,
		User: "0", Command: events.Command{Args: []string{"/berth/nothing"}},
	}
	// Each is tried twice, so that a passing error does not lower the limit for good.
	most, own := uint64(ulimit.MostOpenFiles), ulimit.OpenFiles()
	for _, trial.OpenFiles = range []uint64{most, most, own, own, 0} {
		if a.create(ctx, t, trial).Failure != "" {
			return // the trouble shows again at the real start
		}
		err := a.engine.RunToEnd(ctx, trial.Name)
		if a.engine.Remove(ctx, trial.Name) != nil {
			return
		}
		if err == nil {
			a.openFiles.Store(&trial.OpenFiles)
		}
		if !docker.IsRefusal(err) {
			return
		}
	}
}

// tryContainer asks what only the daemon can tell, with a container that runs nothing. The agent
// may have no right to see a path, or be in a container itself.
func (a *agent) tryContainer(ctx context.Context, t *task) attempts.Observation {
	trial := a.describeContainer(t)
	if len(trial.Mounts) == 0 && !trial.UnlimitedMemlock {
		return attempts.Observation{}
	}
	trial.GPUs = nil
	trial.Command.Args = []string{"/berth/nothing"}
	if failed := a.create(ctx, t, trial); failed.Failure != "" {
		return failed
	}
	if trial.UnlimitedMemlock {
		a.tryMemlock(ctx, t, trial)
	}
	if err := a.retryWhileDockerIsAway(ctx, t, func() error { return a.engine.Remove(ctx, trial.Name) }); err != nil {
		return failure(events.CodeLaunchFailed, err.Error())
	}
	return attempts.Observation{}
}

// tryMemlock blames the limit on locked memory if a trial is refused with it, and starts without it.
// Any other trouble shows again at the real start.
func (a *agent) tryMemlock(ctx context.Context, t *task, trial docker.Container) {
	refusal := a.engine.RunToEnd(ctx, trial.Name)
	if !docker.IsRefusal(refusal) {
		return
	}
	trial.UnlimitedMemlock = false
	if a.create(ctx, t, trial).Failure == "" && a.engine.RunToEnd(ctx, trial.Name) == nil {
		a.Logger.Warn("Docker may not lift the limit on locked memory, so InfiniBand works only for a container's root",
			"task", t.ID, "cause", refusal)
		t.memlockStays = true
	}
}
