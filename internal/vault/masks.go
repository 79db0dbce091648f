package vault

import (
	"context"
	"errors"

	"github.com/berth/berth/internal/output/mask"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// mostFingerprints bounds those of one user's secrets, or of a team's shared ones.
const mostFingerprints = 1000

func fingerprintsKey(key state.SecretKey) string {
	return "prints." + secretKey(state.SecretKey{Team: key.Team, User: key.User, Name: "all"})
}

// keepFingerprints is called before a secret is replaced or erased. Jobs may have printed the value that it
// had, which must stay masked.
func (v *Vault) keepFingerprints(ctx context.Context, key state.SecretKey, next string) error {
	former, found, err := v.find(ctx, secretKey(key), "the secret "+key.Name)
	if errors.Is(err, ErrUnreadable) || (err == nil && (!found || former == next)) {
		return nil
	}
	if err != nil {
		return err
	}
	fingerprints, err := v.fingerprints(ctx, key)
	if err != nil && !errors.Is(err, ErrUnreadable) {
		return err
	}
	fingerprints = append(fingerprints, mask.FingerprintsOf(former)...)
	newest := fingerprints[max(0, len(fingerprints)-mostFingerprints):]
	encoded, _ := json.Marshal(newest) // bytes and numbers always encode
	return v.put(ctx, fingerprintsKey(key), string(encoded))
}

func (v *Vault) fingerprints(ctx context.Context, of state.SecretKey) (fingerprints []mask.Fingerprint, err error) {
	encoded, found, err := v.find(ctx, fingerprintsKey(of), "what is kept of former secrets")
	if found {
		err = json.Unmarshal([]byte(encoded), &fingerprints)
	}
	return fingerprints, err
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
		fingerprints, err := v.fingerprints(ctx, key)
		if err != nil {
			return nil, err
		}
		m.AddFingerprints(fingerprints)
	}
	return m, nil
}
