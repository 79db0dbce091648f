package view

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
)

// Pulse tells the dashboard who is looking and that the log has moved on.
type Pulse struct {
	User     string    `json:"user"`
	Team     string    `json:"team"`
	Admin    bool      `json:"admin"`
	Sequence uint64    `json:"sequence"`
	Now      time.Time `json:"now"`
	Queued   int       `json:"queued"` // of the jobs that the caller may see
	Teams    []string  `json:"teams"`
}

// PulseOf is how things stand for a caller.
func PulseOf(st *state.State, caller state.Caller, now time.Time) Pulse {
	pulse := Pulse{
		User:     caller.User,
		Team:     caller.Team,
		Admin:    caller.Admin,
		Sequence: st.Sequence,
		Now:      now,
		Teams:    []string{caller.Team},
	}
	for run := range st.Classes() {
		team := run.First().Team
		if caller.Sees(team) {
			pulse.Queued += run.Len()
		}
		if !slices.Contains(pulse.Teams, team) {
			pulse.Teams = append(pulse.Teams, team)
		}
	}
	for _, team := range st.Teams() {
		pulse.Teams = append(pulse.Teams, team.Name)
	}
	slices.Sort(pulse.Teams)
	pulse.Teams = slices.Compact(pulse.Teams)
	return pulse
}
