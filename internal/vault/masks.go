package vault

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/berth/berth/internal/output/mask"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// mostPrints bounds what is remembered of the former values of one user's secrets, or of a team's shared ones.
const mostPrints = 1000

func printsKey(key state.SecretKey) string {
	return "prints." + secretKey(state.SecretKey{Team: key.Team, User: key.User, Name: "all"})
}

// keepPrints comes before a secret is replaced or erased, since jobs may have printed the value that it had.
func (v *Vault) keepPrints(ctx context.Context, key state.SecretKey, next string) error {
	former, found, err := v.find(ctx, secretKey(key), "the secret "+key.Name)
	if errors.Is(err, ErrUnreadable) || (err == nil && (!found || former == next)) {
		return nil
	} else if err != nil {
		return err
	}
	prints, err := v.prints(ctx, key)
	if err != nil && !errors.Is(err, ErrUnreadable) {
		return err
	}
	prints = append(prints, mask.PrintsOf(former)...)
	encoded, _ := json.Marshal(prints[max(0, len(prints)-mostPrints):]) // bytes and numbers always encode
	return v.put(ctx, printsKey(key), string(encoded))
}

func (v *Vault) prints(ctx context.Context, of state.SecretKey) (prints []mask.Print, err error) {
	encoded, found, err := v.find(ctx, printsKey(of), "what is kept of former secrets")
	if found {
		err = json.Unmarshal([]byte(encoded), &prints)
	}
	return prints, err
}

// Mask returns what hides the inherited environment of a job, and every value that its secrets may have had.
func (v *Vault) Mask(ctx context.Context, team string, job *events.JobAccepted) (*mask.Mask, error) {
	m := &mask.Mask{}
	if job.Environment != "" {
		entries, err := v.Environment(ctx, job.Environment)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			m.AddVariable(entry)
		}
	}
	if len(job.Spec.Secrets) == 0 {
		return m, nil
	}
	for _, key := range []state.SecretKey{{Team: team, User: job.User}, {Team: team}} {
		// The values first, or one that is replaced meanwhile would be in neither.
		for _, key.Name = range job.Spec.Secrets {
			value, _, err := v.find(ctx, secretKey(key), "the secret "+key.Name)
			if err != nil {
				return nil, err
			}
			m.AddSecret(key.Name, value)
		}
		prints, err := v.prints(ctx, key)
		if err != nil {
			return nil, err
		}
		m.AddPrints(prints)
	}
	return m, nil
}
