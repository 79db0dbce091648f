package launcher

import (
	"context"
	"errors"
	"slices"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/vault"
)

// fetchSecrets gives an attempt its secrets and its inherited environment, for as long as a task may have to
// start. Environments caches those that this pass has read. The first goal is always Prepare, so an attempt
// whose secret is missing fails before any task starts.
func (l *launcher) fetchSecrets(ctx context.Context, a *attempts.Tracked, environments map[string][]string) error {
	if !slices.Contains(a.Goals, attempts.Prepare) && !slices.Contains(a.Goals, attempts.Start) {
		a.Inherited = nil
		a.Secrets = nil
		return nil
	}
	if a.Fetched {
		return nil
	}
	a.Fetched = true
	err := l.readVault(ctx, a, environments)
	if errors.Is(err, vault.ErrUnreadable) {
		a.Progress.Unlaunchable = err.Error()
		l.tracker.Revisit(a.Job)
		backend.Notify(l.news)
		return nil
	}
	return err
}

func (l *launcher) readVault(ctx context.Context, a *attempts.Tracked, environments map[string][]string) error {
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
