// Package attempts is the launcher's core. From what the log says of an attempt and what
// a backend sees of its tasks, it decides what each task should do and how the attempt ends.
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
	// Warned says that it had had the warning of its time limit when it exited.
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
	// Doing is what a task that has not started is busy with, like "pulling example/train:1, 40%".
	// Each change is progress, and gives the gang its whole time to start anew.
	Doing string `json:"doing,omitempty"`
}

// Supersedes reports whether an observation is news after an earlier one.
func (o Observation) Supersedes(earlier Observation) bool {
	return o.Phase > earlier.Phase || (o.Phase == earlier.Phase && o.Phase < Running && o.Doing != earlier.Doing)
}

// Progress is a launcher's memory of one attempt. It can always be rebuilt by asking the backend.
type Progress struct {
	Attempt int
	// Unlaunchable is why the attempt's tasks cannot be started, such as a missing secret.
	Unlaunchable string

	seen  []Observation
	since time.Time
	// advanced says that a task has made progress since the last step, and toldAt when that was last logged.
	advanced bool
	toldAt   time.Time
	// mayRun marks the tasks that have been told to start. The rest can be given up without
	// a word from their nodes.
	mayRun []bool
}

// NewProgress begins to follow an attempt. An inherited one was placed before this
// launcher took over, so any of its tasks may be running.
func NewProgress(attempt, tasks int, inherited bool, now time.Time) *Progress {
	p := &Progress{Attempt: attempt, seen: make([]Observation, tasks), since: now, mayRun: make([]bool, tasks)}
	for i := range p.mayRun {
		p.mayRun[i] = inherited
	}
	return p
}

// Observe takes a backend's word on a task, unless it is old news.
func (p *Progress) Observe(task int, seen Observation) {
	if task >= 0 && task < len(p.seen) && seen.Supersedes(p.seen[task]) {
		p.seen[task], p.advanced = seen, p.advanced || seen.Doing != ""
	}
}

// Ports returns the port of each task, once they are all ready.
func (p *Progress) Ports() []int {
	ports := make([]int, len(p.seen))
	for i, seen := range p.seen {
		ports[i] = seen.Port
	}
	return ports
}

// Decision is what to write and then what to do.
type Decision struct {
	Facts []events.Event
	// Goals has one for each task. It is nil once the attempt has ended.
	Goals    []Goal
	StopMode StopMode
	// Wake is when to decide again even if nothing is heard.
	Wake time.Time
}
