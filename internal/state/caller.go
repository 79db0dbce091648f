package state

import (
	"fmt"

	"github.com/berth/berth/pkg/events"
)

// Caller is who sent a request or a query, as proved by its subject.
type Caller struct {
	Team, User string
	Admin      bool
}

// Sees reports whether the caller may see a team's facts and act on its jobs.
func (c Caller) Sees(team string) bool {
	return c.Admin || team == c.Team || team == events.FleetTeam
}

// Refuse builds a refusal of the caller's request or query.
func (c Caller) Refuse(code events.Code, format string, args ...any) *events.Refusal {
	return &events.Refusal{User: c.User, Reason: events.Reason{Code: code, Message: fmt.Sprintf(format, args...)}}
}
