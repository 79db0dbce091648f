package attempts

import (
	"time"

	"github.com/berth/berth/pkg/events"
)

// Goal is what should be true of a task. Telling a backend twice does no harm.
type Goal string

// A gang starts in two steps, so that nothing runs until every task can.
const (
	Prepare Goal = "prepare" // check that it can start, and find it a free port
	Start   Goal = "start"   // start it, unless it has been started before
	Watch   Goal = "watch"   // report on it, and never start it
	Stop    Goal = "stop"
)

// StopMode is how the goal Stop is reached.
type StopMode string

// In each mode, a task is dead by the end of its grace period.
const (
	Terminate StopMode = ""     // SIGTERM, and SIGKILL after the grace period
	WarnFirst StopMode = "warn" // the job's warning comes before those
	Kill      StopMode = "kill" // SIGKILL at once, also for a task that is stopping already
)

// Phase is how far a task has come. It never goes back.
type Phase int

// The phases, in order. They travel as numbers, so add new ones at the end.
const (
	Unheard Phase = iota
	Ready
	Running
	Exited // its result is known, but it may have left processes
	Gone
)

// Observation is what a backend sees of one task.
type Observation struct {
	Phase    Phase     `json:"phase"`
	Port     int       `json:"port,omitempty"`
	Started  bool      `json:"started,omitempty"`
	ExitCode *int      `json:"exit_code,omitempty"`
	ExitedAt time.Time `json:"exited_at,omitzero"`
	// Ports has the number of each of the spec's ports.
	Ports map[string]int `json:"ports,omitempty"`
	// Warned says that it had got the warning signal for its time limit before it exited.
	Warned bool `json:"warned,omitempty"`
	// Failure, if set, says why the task ended other than by its own exit.
	Failure events.Code `json:"failure,omitempty"`
	Detail  string      `json:"detail,omitempty"`
	// GPUFault is what broke on one of its GPUs while it ran, if it did not succeed.
	GPUFault string `json:"gpu_fault,omitempty"`
	// Kept comes with the phase Gone.
	Kept events.Kept `json:"kept,omitzero"`
	// Written comes with the phase Gone.
	Written events.Written `json:"written,omitzero"`
	// Doing is what a task that has not started is busy with, like "pulling example/train:1, 40%". Each change
	// counts as progress, and restarts the gang's start timeout.
	Doing string `json:"doing,omitempty"`
}

// Supersedes reports whether an observation says more than an earlier one.
func (o Observation) Supersedes(earlier Observation) bool {
	return o.Phase > earlier.Phase || (o.Phase == earlier.Phase && o.Phase < Running && o.Doing != earlier.Doing)
}
