package attempts

import (
	"time"
)

// Progress is a launcher's memory of one attempt. It can always be rebuilt by asking the backend.
type Progress struct {
	Attempt int
	// Unlaunchable is why the attempt's tasks cannot be started, such as a missing secret.
	Unlaunchable string

	seen  []Observation
	since time.Time
	// advanced says that a task has made progress since the last step, and loggedAt when that was last logged.
	advanced bool
	loggedAt time.Time
	// mayRun marks the tasks that have been told to start. The others can be given up without waiting for their nodes.
	mayRun []bool
}

// NewProgress starts to track an attempt. An inherited attempt was placed before this launcher took over, so
// any of its tasks may be running.
func NewProgress(attempt, tasks int, inherited bool, now time.Time) *Progress {
	p := &Progress{Attempt: attempt, seen: make([]Observation, tasks), since: now, mayRun: make([]bool, tasks)}
	for i := range p.mayRun {
		p.mayRun[i] = inherited
	}
	return p
}

// Observe records a backend's observation of a task, unless it is older than the last.
func (p *Progress) Observe(task int, seen Observation) {
	if task >= 0 && task < len(p.seen) && seen.Supersedes(p.seen[task]) {
		p.seen[task] = seen
		p.advanced = p.advanced || seen.Doing != ""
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

// specPorts returns the ports of each task that the spec has asked for, or nil if it has asked for none.
func (p *Progress) specPorts() (ports []map[string]int) {
	if len(p.seen[0].Ports) == 0 {
		return nil
	}
	for _, seen := range p.seen {
		ports = append(ports, seen.Ports)
	}
	return ports
}
