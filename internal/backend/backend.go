// Package backend is what the probe and the launcher need of a place where jobs run.
package backend

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/agent/lease"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/pkg/events"
)

// Prober finds a backend's capacity.
type Prober interface {
	// Probe reports to the registry until ctx ends. It calls ready once it is listening.
	Probe(ctx context.Context, registry Registry, ready func()) error
}

// Registry is the probe service, as a prober sees it. It is safe for concurrent use.
type Registry interface {
	// Heard notes that a source of nodes is alive. It returns whether the report with this
	// revision still stands, and how often the source should make itself heard.
	Heard(source, revision string) (current bool, every time.Duration)
	// Grant says for how long a source that has just been heard will not be lost.
	Grant() lease.Grant
	// Report replaces all the nodes of a source, and returns once that is in the log. The
	// complaints say which nodes were not taken. After an error, Probe must return.
	Report(ctx context.Context, source, revision string, nodes []events.Node) (complaints []string, err error)
	// Amend is Report for a source that is a whole backend, and knows what has changed. While
	// Heard says that the revision does not stand, the next change must be a whole one.
	Amend(ctx context.Context, source, revision string, change capacity.Change) (complaints []string, err error)
}

// Runner starts, watches and stops attempts on a backend. It decides nothing.
type Runner interface {
	// Name is the backend's name in placements.
	Name() string
	// Open begins a launcher's term, which lasts until ctx ends. Observations go to observe,
	// which does not block; repeating one does no harm.
	Open(ctx context.Context, takeover uint64, observe func(Update)) (Session, error)
}

// Session is a runner during one term.
type Session interface {
	// Sync says what has changed as of a sequence of the log, and does not block. The first
	// call lists every attempt that should exist, so anything else is a leftover. An attempt
	// that has ended is listed once more with no goals.
	Sync(sequence uint64, attempts []Attempt)
}

// Attempt is all that a runner needs to know of one attempt.
type Attempt struct {
	attempts.Gang
	Name, Team, User string
	// UserSince tells the user from an earlier one of the same name. It is zero for the first.
	UserSince time.Time
	Goals     []attempts.Goal
	StopMode  attempts.StopMode
	// Signals is all that users have asked for, in order. Each task gets each of them once.
	Signals []string
	// Deadline is when the time limit is reached for the tasks that are now to start. It is zero without a limit.
	Deadline time.Time
	// Machines has, for each task, its node or offer as reported when the attempt was first seen.
	Machines []events.Machine
	// Volumes is those of the settings that this backend has, by name.
	Volumes map[string]events.Volume
	// HostMounts and OutputLimit are from the settings too.
	HostMounts  []events.HostMount
	OutputLimit events.Size
	// Agents has, for each task, who speaks for its node.
	Agents []string
	// Inherited and Secrets are NAME=VALUE, and are set while tasks may still have to start.
	Inherited, Secrets []string
}

// Threads leaves out the variables that the job has as secrets, which some backends give less weight.
func (a *Attempt) Threads(task int) []string {
	return slices.DeleteFunc(a.Gang.Threads(task), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(a.Spec.Secrets, name)
	})
}

// DeadlineVariable returns BERTH_DEADLINE as NAME=VALUE, if there is one, for a task that starts without delay.
func (a *Attempt) DeadlineVariable() []string {
	if a.Deadline.IsZero() {
		return nil
	}
	return []string{fmt.Sprint("BERTH_DEADLINE=", a.Deadline.Unix())}
}

// Update is news of one task.
type Update struct {
	Job           string
	Attempt, Task int
	attempts.Observation
}
