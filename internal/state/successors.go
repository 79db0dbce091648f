package state

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// replacement is when a name went to a new user.
type replacement struct {
	Sequence uint64    `json:"sequence"`
	At       time.Time `json:"at"`
}

func (s *State) replaceUser(name string, at time.Time) {
	s.replaced[name] = append(slices.Clip(s.replaced[name]), replacement{s.Sequence, at})
	maps.DeleteFunc(s.secrets, func(key SecretKey, _ events.Secret) bool { return key.User != "" && key.User == name })
}

func (s *State) replacementBefore(user string, sequence uint64) (last replacement) {
	for _, next := range s.replaced[user] {
		if next.Sequence < sequence {
			last = next
		}
	}
	return last
}

// Replaced is the sequence at which a name last went to a new user, or 0.
func (s *State) Replaced(user string) uint64 {
	return s.replacementBefore(user, math.MaxUint64).Sequence
}

// IsPredecessors reports whether a job's user has been removed, and their name given to another.
func (s *State) IsPredecessors(job *Job) bool {
	return len(s.replaced[job.User]) > 0 && s.Entry(job.ID).Sequence < s.Replaced(job.User)
}

// NamedSince is when a job's user got a name that another had before, or zero.
func (s *State) NamedSince(job *Job) time.Time {
	if len(s.replaced[job.User]) == 0 {
		return time.Time{}
	}
	return s.replacementBefore(job.User, s.Entry(job.ID).Sequence).At
}

// HasLeftAnything reports whether a user has secrets, or jobs that have not expired.
func (s *State) HasLeftAnything(user string) bool {
	isOwn := func(entry *Entry) bool { return entry.User == user }
	return len(s.OwnSecrets(user)) > 0 || slices.ContainsFunc(s.EntriesAfter(s.Replaced(user)), isOwn)
}
