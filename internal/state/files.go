package state

import (
	"fmt"
	"strings"
)

// Owner is whose files and outputs some are. A user who gets the name of a removed one is another owner.
type Owner struct {
	Team, User string
	Since      uint64
}

// String gives three tokens of a bucket's key, which cannot have a ~.
func (o Owner) String() string {
	return fmt.Sprintf("%s.%s.%d", o.Team, strings.ReplaceAll(o.User, ".", "="), o.Since)
}

// OwnerFor returns the owner of what a caller sends now.
func (s *State) OwnerFor(caller Caller) Owner {
	return Owner{caller.Team, caller.User, s.Replaced(caller.User)}
}

// OwnerOf returns the owner of a job's files and outputs.
func (s *State) OwnerOf(job *Job) Owner {
	owner := Owner{Team: job.Team, User: job.User}
	if entry := s.Entry(job.ID); entry != nil {
		owner.Since = s.replacementBefore(job.User, entry.Sequence).Sequence
	}
	return owner
}

// Snapshots returns the IDs of the snapshots that jobs name.
func (s *State) Snapshots() map[string]bool {
	named := map[string]bool{}
	for _, entry := range s.ordered {
		if entry.Snapshot != "" {
			named[entry.Snapshot] = true
		}
	}
	return named
}

// HasDetails reports whether a job exists, and has not expired down to a summary.
func (s *State) HasDetails(id string) bool {
	entry := s.Entry(id)
	return entry != nil && !entry.Expired
}
