package jobspec

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// Arrival is one line of a simulation's jobs.
type Arrival struct {
	At       *Seconds        `json:"at"`
	Duration *Seconds        `json:"duration,omitempty"` // absent: it never ends
	Team     string          `json:"team,omitempty"`
	User     string          `json:"user,omitempty"`
	Spec     *events.JobSpec `json:"spec,omitempty"`
	// StageDuration is how long the spec's stage takes. Absent, it takes no time.
	StageDuration Seconds `json:"stage_duration,omitempty"`
	// Reservation, instead of a spec, asks for one.
	Reservation *events.ReservationSpec `json:"reservation,omitempty"`
}

// Seconds is a time as a number of seconds.
type Seconds time.Duration

// maxSeconds leaves room for Unix times, and for a duration on top of one.
const maxSeconds = 4e9

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Seconds) UnmarshalText(text []byte) error {
	seconds, err := strconv.ParseFloat(string(text), 64)
	if err != nil || !(seconds >= 0 && seconds <= maxSeconds) {
		return fmt.Errorf("%q is not a number of seconds from 0 to %.0f", text, maxSeconds)
	}
	*s = Seconds(time.Duration(seconds*1e6+0.5) * time.Microsecond)
	return nil
}

// ReadArrival reads one JSON line. Its spec needs no command, since nothing is run. An error is Problems.
func ReadArrival(at document.Position, line []byte) (Arrival, error) {
	var arrival Arrival
	err := document.DecodeData(line, &arrival)
	ps, _ := errors.AsType[document.Problems](err)
	if err == nil {
		ps = arrival.check()
	}
	for i := range ps {
		ps[i].Position = at
	}
	return arrival, document.Positions{}.Locate(ps)
}

func (a *Arrival) check() (ps document.Problems) {
	if a.At == nil {
		ps.Add("at", `it is missing; give the second at which the job arrives, like "at": 0`)
	}
	if a.Team != "" && (!events.ValidName(a.Team) || a.Team == events.FleetTeam) {
		ps.Add("team", "%q cannot name a team; use a-z, 0-9, _ and -, and not fleet", a.Team)
	}
	if a.User != "" && !events.ValidName(a.User) {
		ps.Add("user", "%q cannot name a user; use a-z, 0-9, _ and -", a.User)
	}
	if a.Reservation != nil {
		if a.Spec != nil || a.Duration != nil {
			ps.Add("reservation", "a line is either a reservation or a job; a job names its reservation inside its spec")
		}
		for _, problem := range ValidateReservation(a.Reservation) {
			ps.Add(document.Child("reservation", problem.Field), "%s", problem.Message)
		}
		return ps
	}
	if a.Spec == nil {
		ps.Add("spec", `it is missing; write each line like {"at": 0, "duration": 60, "spec": {"resources": {"gpu": 1}}}`)
		return ps
	}
	if a.Spec.Command.IsZero() {
		a.Spec.Command.Script = "true"
	}
	for _, problem := range validateJob(a.Spec) {
		ps.Add(document.Child("spec", problem.Field), "%s", problem.Message)
	}
	return ps
}

// Text returns a file's text as UTF-8 with LF line ends, however an editor has saved it. An error is Problems.
func Text(name string, data []byte) ([]byte, error) { return document.ToUTF8(name, data) }
