// Package backend is what the probe and the launcher need of a place where jobs run.
package backend

import (
	"context"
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

// Attempt is what a runner is told of an attempt, and Update is what it reports of one task.
type (
	Attempt = attempts.Attempt
	Update  = attempts.Update
)
