package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// SecretKey identifies a secret. User is empty for one that a team shares.
type SecretKey struct{ Team, User, Name string }

// KeyOfSecret returns the key under which a team's secret is kept.
func KeyOfSecret(team string, secret events.Secret) SecretKey {
	if secret.Shared {
		return SecretKey{Team: team, Name: secret.Name}
	}
	return SecretKey{team, secret.User, secret.Name}
}

// HasSecret reports whether exactly this secret is stored.
func (s *State) HasSecret(key SecretKey) bool {
	_, found := s.secrets[key]
	return found
}

// FindSecret looks for a user's own secret, and then for the team's.
func (s *State) FindSecret(team, user, name string) (SecretKey, bool) {
	key := SecretKey{team, user, name}
	if !s.HasSecret(key) {
		key.User = ""
	}
	return key, s.HasSecret(key)
}

// Secrets lists by name the secrets that a user's jobs can use.
func (s *State) Secrets(team, user string) []events.Secret {
	var keys []SecretKey
	for key := range s.secrets {
		if key.Team == team && (key.User == user || key.User == "") {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b SecretKey) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(b.User, a.User))
	})
	secrets := make([]events.Secret, len(keys))
	for i, key := range keys {
		secrets[i] = s.secrets[key]
	}
	return secrets
}

// SecretsOf returns the keys of the secrets that a job names. One that is gone has a key under which nothing is stored.
func (s *State) SecretsOf(job *Job) (keys []SecretKey) {
	for _, name := range job.Spec.Secrets {
		key, _ := s.FindSecret(job.Team, job.User, name)
		if s.IsPredecessors(job) {
			key.User = ""
		}
		keys = append(keys, key)
	}
	return keys
}

// OwnSecrets lists those of a user in any team, without the shared ones.
func (s *State) OwnSecrets(user string) []SecretKey {
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.secrets)), func(key SecretKey) bool { return key.User != user })
}
