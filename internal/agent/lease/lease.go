// Package lease keeps two attempts of a job from running at once. A host's lease is a time before which
// no probe will declare the host lost. A task that could be placed elsewhere runs only until then.
//
// A lease is unbroken from its beginning, so no node was lost while it lasted. What happened before
// that only the launcher knows, and so each task needs its word once under each lease.
//
// Read lease.go first.
package lease

import (
	"math"
	"time"
)

const forever = math.MaxInt64

// Grant is the probe's answer to a heartbeat. A probe of the first release gives the zero Grant.
type Grant struct {
	// Term is how long the lease lasts from when the heartbeat was sent, less Age.
	Term time.Duration `json:"term"`
	// Age is how long ago the probe last made sure that no other had taken over.
	Age time.Duration `json:"age,omitempty"`
	Log string        `json:"log"`
	// Sequence is a place in the log at which the agent's nodes are not lost, or 0 if they may be.
	Sequence uint64 `json:"sequence,omitempty"`
}

// TermOf leaves a margin for clocks that drift, for a probe that is late to learn of its successor,
// and for the freezing itself.
func TermOf(lost time.Duration) time.Duration { return lost - lost/10 }

// Lease is an agent's, or a supervisor's copy of that. Its times are on the clock of Now. The zero Lease has lapsed.
type Lease struct {
	// Began tells it from the host's other leases.
	Began time.Duration `json:"began"`
	Until time.Duration `json:"until"`
	Term  time.Duration `json:"term"`
	// Log and Sequence are those of the grant with which it began.
	Log      string `json:"log"`
	Sequence uint64 `json:"sequence"`
	// Servers has the address of each NATS server.
	Servers []string `json:"servers"`
}

// Holds reports whether the lease has yet to lapse.
func (l *Lease) Holds(now time.Duration) bool { return now < l.Until }

// Confirm takes the answer to a heartbeat.
func (l *Lease) Confirm(grant Grant, sent, now time.Duration) {
	until := sent + grant.Term - grant.Age
	if grant.Term == 0 {
		until = forever // that probe would never renew it
	}
	switch {
	case l.Holds(now) && l.Log == grant.Log:
		l.renew(grant.Term, until)
	case grant.Sequence > 0 || grant.Term == 0:
		l.Began, l.Log, l.Sequence = now, grant.Log, grant.Sequence
		l.Term, l.Until = grant.Term, until
	}
}

// renew shortens the lease only for a change of timeouts.lost.
func (l *Lease) renew(term, until time.Duration) {
	if term != l.Term || until > l.Until {
		l.Term, l.Until = term, until
	}
}

// WantsEvidence reports whether it is time to find out if berth is down.
func (l *Lease) WantsEvidence(now time.Duration) bool {
	return l.Holds(now) && l.Until-now < l.Term-l.Term/4
}

// Extend takes evidence, sought from a time on, that no probe was listening. The next to listen gives every
// node its full time anew. A lease that has lapsed stays so, since its jobs may have been placed again already.
func (l *Lease) Extend(sought, now time.Duration) {
	if l.Holds(now) {
		l.renew(l.Term, sought+l.Term)
	}
}

// Follow brings a supervisor's copy up to date with the agent's, if they are the same lease.
func (l *Lease) Follow(agents Lease) {
	if agents.Began == l.Began {
		l.renew(agents.Term, agents.Until)
		l.Servers = agents.Servers
	}
}

// Admits reports whether a launcher that has read a log up to a sequence knows of every loss before the lease began.
func (l *Lease) Admits(log string, sequence uint64) bool {
	return l.Until == forever || (log == l.Log && sequence >= l.Sequence)
}
