package launcher

import (
	"context"
	"errors"
	"slices"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/vault"
)

// fetch gives an attempt its secrets and inherited environment for as long as a task may
// have to start. Environments holds those that this pass has already read. An attempt first
// has only the goal Prepare, so one whose secret is gone fails before any task starts.
func (l *launcher) fetch(ctx context.Context, a *attempts.Tracked, environments map[string][]string) error {
	if !slices.Contains(a.Goals, attempts.Prepare) && !slices.Contains(a.Goals, attempts.Start) {
		a.Inherited, a.Secrets = nil, nil
		return nil
	}
	if a.Fetched {
		return nil
	}
	a.Fetched = true
	err := l.read(ctx, a, environments)
	if errors.Is(err, vault.ErrUnreadable) {
		a.Progress.Unlaunchable = err.Error()
		l.tracker.Revisit(a.Job)
		backend.Notify(l.news)
		return nil
	}
	return err
}

func (l *launcher) read(ctx context.Context, a *attempts.Tracked, environments map[string][]string) error {
	if a.EnvironmentName != "" && environments[a.EnvironmentName] == nil {
		entries, err := l.vault.Environment(ctx, a.EnvironmentName)
		if err != nil {
			return err
		}
		environments[a.EnvironmentName] = entries
	}
	a.Inherited = environments[a.EnvironmentName]
	for _, key := range a.SecretKeys {
		value, err := l.vault.Secret(ctx, key)
		if err != nil {
			return err
		}
		a.Secrets = append(a.Secrets, key.Name+"="+value)
	}
	return nil
}
