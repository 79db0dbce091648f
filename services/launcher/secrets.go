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
func (l *launcher) fetch(ctx context.Context, f *backend.Followed, environments map[string][]string) error {
	if !slices.Contains(f.Goals, attempts.Prepare) && !slices.Contains(f.Goals, attempts.Start) {
		f.Inherited, f.Secrets = nil, nil
		return nil
	}
	if f.Fetched {
		return nil
	}
	f.Fetched = true
	err := l.read(ctx, f, environments)
	if errors.Is(err, vault.ErrUnreadable) {
		f.Progress.Unlaunchable = err.Error()
		l.follower.Revisit(f.Job)
		l.nudge()
		return nil
	}
	return err
}

func (l *launcher) read(ctx context.Context, f *backend.Followed, environments map[string][]string) error {
	if f.EnvironmentName != "" && environments[f.EnvironmentName] == nil {
		entries, err := l.vault.Environment(ctx, f.EnvironmentName)
		if err != nil {
			return err
		}
		environments[f.EnvironmentName] = entries
	}
	f.Inherited = environments[f.EnvironmentName]
	for _, key := range f.SecretKeys {
		value, err := l.vault.Secret(ctx, key)
		if err != nil {
			return err
		}
		f.Secrets = append(f.Secrets, key.Name+"="+value)
	}
	return nil
}
