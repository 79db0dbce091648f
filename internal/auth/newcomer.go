package auth

import (
	"context"
	"errors"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/internal/vault"
	"github.com/berth/berth/pkg/events"
)

var errNameTaken = errors.New("the name has a user")

// ClearName is for an edit that adds a user, so that they get nothing of one who had the name before. It stores
// user.replaced even if it knows of none: the first release does not list the removed, who may still own an agent.
//
// However long it stalls, it takes nothing from a user whom another process adds meanwhile. That edit is then
// out of date, and runs again.
func (s *Store) ClearName(ctx context.Context, log *eventlog.Log, secrets *vault.Vault, name string) error {
	err := retry.Do(ctx, retry.On(eventlog.ErrDeposed), 0, func() error { return s.clearName(ctx, log, secrets, name) })
	if errors.Is(err, errNameTaken) {
		return nil
	}
	return err
}

func (s *Store) clearName(ctx context.Context, log *eventlog.Log, secrets *vault.Vault, name string) error {
	writer, err := eventlog.OpenConditional(ctx, s.conn, "gateway")
	if err != nil {
		return err
	}
	if err := log.CatchUp(ctx); err != nil {
		return err
	}
	facts := []events.Event{{Team: events.FleetTeam, Subject: name, Data: &events.UserReplaced{Name: name}}}
	var keys []state.SecretKey
	var lastCleared uint64
	log.Read(func(st *state.State) {
		facts = append(st.Raise(facts), facts...)
		keys = st.OwnSecrets(name)
		if !st.HasLeftAnything(name) {
			lastCleared = st.Replaced(name)
		}
	})
	checkFree := func(ctx context.Context) error {
		current, _, err := s.read(ctx)
		if err == nil && current.directory.User(name) != nil {
			return errNameTaken
		}
		return err
	}
	if err := checkFree(ctx); err != nil {
		return err
	}
	// A process that has cleared the name since it became free may add the user at any moment. One that has yet to
	// clear it fences the write below.
	oldest, err := log.Oldest(ctx)
	if err != nil {
		return err
	}
	if lastCleared > oldest {
		found, _, err := log.History(ctx, lastCleared-1, lastCleared)
		if err != nil || (len(found) > 0 && found[0].Time.After(s.Current().LastRemoval)) {
			return err
		}
	}
	for _, key := range keys {
		if err := secrets.Guarded(checkFree).DeleteSecret(ctx, key); err != nil {
			return err
		}
	}
	return writer.Append(ctx, facts)
}
