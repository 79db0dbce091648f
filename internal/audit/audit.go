// Package audit checks a stream of facts from outside. It shares no code with the fold or
// the matcher, so that a mistake of theirs cannot hide itself. Read audit.go first.
package audit

import (
	"fmt"
	"math"
	"time"

	"github.com/berth/berth/pkg/events"
)

// Kind names a kind of finding.
type Kind string

// The kinds of finding.
const (
	Overbooked    Kind = "overbooked"     // a device or a node was given more than it has
	HalfPlaced    Kind = "half_placed"    // a placement lacks tasks, or gives one less than its spec asks for
	OutOfTurn     Kind = "out_of_turn"    // a fact does not follow from those before it
	Unfinished    Kind = "unfinished"     // a job has no job.finished
	Refinished    Kind = "refinished"     // a job has more than one
	PromisedTwice Kind = "promised_twice" // two reservations have a node at once
	Trespass      Kind = "trespass"       // a job is in a reservation where it may not be, or outside its own
	PastLimit     Kind = "past_limit"     // an array has more jobs placed than its limit
	TooEarly      Kind = "too_early"      // a job was placed before its dependencies were met, or before its not_before
	WrongNode     Kind = "wrong_node"     // a job is on a node that its spec rules out
	Unfenced      Kind = "unfenced"       // an instance wrote after it had been deposed
	Void          Kind = "void"           // a cancellation, a pause or a change to a node overtook a placement
)

// Finding is one thing that the audit has to say about a job or a reservation.
type Finding struct {
	Kind    Kind
	Job     string
	Message string
}

func (f Finding) String() string { return fmt.Sprintf("%s: job %s: %s", f.Kind, f.Job, f.Message) }

// Report is the result of an audit.
type Report struct {
	Jobs       int
	Placements int // that took effect
	// PeakAttempts is the most that held their bookings at one time.
	PeakAttempts int
	Faults       []Finding
	// Voided are no faults, since different services write without waiting for each other.
	Voided []Finding
}

type job struct {
	*events.JobAccepted
	attempts  int  // that took effect
	live      bool // an attempt holds its bookings
	held      []claim
	staged    bool // its stage has succeeded
	staging   bool // its last attempt is its stage
	cancelled bool
	paused    bool
	finishes  int
	outcome   events.State
	array     *array

	// These are positions in the stream.
	acceptedAt     int
	replacedAt     int // by a rerun
	maybeExpiredAt int // from then on, its array may have gone on without it
	metBefore      int // of a rerun of a job that ran: the last expiry, since a dependency that is gone stays met
}

// never is the position of what has not happened.
const never = math.MaxInt

type auditor struct {
	Report
	nodes  map[string]*node
	jobs   map[string]*job
	arrays map[string]*array
	live   int
	// position counts the facts so far, and expiredAt is that of the newest expiry.
	position, expiredAt int

	reservations []*reservation
}

// Check audits a whole stream, from its first fact until every job should have finished.
// That is a raw log, a tail, or what a plain subscriber gets.
func Check(facts []events.Event) Report {
	a := auditor{nodes: map[string]*node{}, jobs: map[string]*job{}, arrays: map[string]*array{}}
	var accepted []*job
	for fact := range eachOnce(facts) {
		a.position++
		switch data := fact.Data.(type) {
		case *events.HistoryExpired:
			a.expiredAt = a.position
		case *events.JobAccepted:
			if a.jobs[data.ID] != nil {
				a.fault(OutOfTurn, data.ID, "it was accepted twice")
				continue
			}
			accepted = append(accepted, a.accept(fact.Team, data))
		case *events.JobPlaced, *events.JobStarted, *events.JobCancelling, *events.AttemptEnded, *events.JobFinished,
			*events.JobPaused, *events.JobResumed:
			j := a.jobs[fact.Subject]
			if j != nil {
				a.follow(j, fact)
			} else {
				a.fault(OutOfTurn, fact.Subject, "it has %s but was never accepted", fact.Type())
			}
		default:
			a.followNode(fact)
			a.followReservation(fact)
		}
	}
	for _, j := range accepted {
		if j.finishes == 0 {
			a.fault(Unfinished, j.ID, "it never finished")
		}
	}
	a.Jobs = len(accepted)
	return a.Report
}

func (a *auditor) accept(team string, data *events.JobAccepted) *job {
	j := &job{
		JobAccepted:    data,
		paused:         data.Spec.Paused,
		acceptedAt:     a.position,
		replacedAt:     never,
		maybeExpiredAt: never,
	}
	if data.Replaces != "" {
		a.replace(a.jobs[data.Replaces], j)
	}
	if data.Spec.Array != nil {
		a.addToArray(team, j)
	}
	a.jobs[data.ID] = j
	return j
}

// follow takes in a fact about a job that has been accepted.
func (a *auditor) follow(j *job, fact events.Event) {
	switch data := fact.Data.(type) {
	case *events.JobCancelling:
		j.cancelled = true
	case *events.JobPaused:
		j.paused = true
	case *events.JobResumed:
		j.paused = false
	case *events.JobPlaced:
		a.place(j, data, fact.Time)
	case *events.JobStarted:
		if !j.live || data.Attempt != j.attempts {
			a.fault(OutOfTurn, j.ID, "attempt %d started without a placement that holds", data.Attempt)
		}
	case *events.AttemptEnded:
		if !j.live || data.Attempt != j.attempts {
			a.fault(OutOfTurn, j.ID, "attempt %d ended without a placement that holds", data.Attempt)
			return
		}
		book(j.held, -1)
		j.staged = j.staged || (j.staging && data.State == events.Succeeded)
		j.live = false
		j.held = nil
		a.countLive(j, -1)
	case *events.JobFinished:
		j.finishes++
		if j.finishes > 1 {
			a.fault(Refinished, j.ID, "it finished %d times", j.finishes)
			return
		}
		if j.live {
			a.fault(OutOfTurn, j.ID, "it finished while attempt %d held its devices", j.attempts)
		}
		if data.Reason.Code == events.CodeDependencyFailed {
			a.checkDependencyFailed(j)
		}
		j.outcome = data.State
		if j.array != nil {
			j.array.unfinished--
			j.array.endedAt = a.position
		}
	}
}

// place checks a placement, and books it unless another fact has overtaken it.
func (a *auditor) place(j *job, placed *events.JobPlaced, at time.Time) {
	spec := gangOf(&j.Spec, placed)
	for _, shortfall := range shortfalls(spec, placed.Tasks) {
		a.fault(HalfPlaced, j.ID, "%s", shortfall)
	}
	a.checkNodeNames(j, placed)
	if j.attempts == 0 {
		a.checkDue(j, at)
	}
	if j.cancelled {
		a.Voided = append(a.Voided, Finding{Void, j.ID, "the job had been cancelled"})
		return
	}
	// The end of its reservation also finishes a job that cannot spill, even one whose stage is next.
	over := j.Reservation != "" && a.reservation(j.Reservation) == nil
	stranded := over && !j.Spec.Spill && (placed.Stage || placed.Reservation != "")
	if j.live || (j.finishes > 0 && !stranded) || placed.Attempt != j.attempts+1 {
		a.fault(OutOfTurn, j.ID, "attempt %d was placed while the job did not wait for it", placed.Attempt)
		return
	}
	if stranded || (placed.Reservation != "" && a.reservation(placed.Reservation) == nil) {
		a.Voided = append(a.Voided, Finding{Void, j.ID, "its reservation was over"})
		return
	}
	if j.paused {
		a.Voided = append(a.Voided, Finding{Void, j.ID, "the job had been paused"})
		return
	}
	if placed.Stage != (j.Spec.Stage != nil && !j.staged) {
		a.fault(OutOfTurn, j.ID, "attempt %d does not follow from how its stage stands", placed.Attempt)
	}
	a.checkReservations(j, placed, at)
	claims := a.claims(spec, placed.Tasks)
	book(claims, +1)
	finding := checkClaims(claims)
	if finding.Kind != "" {
		book(claims, -1)
		finding.Job = j.ID
		if finding.Kind == Void {
			a.Voided = append(a.Voided, finding)
		} else {
			a.Faults = append(a.Faults, finding)
		}
		return
	}
	j.attempts = placed.Attempt
	j.live = true
	j.held = claims
	j.staging = placed.Stage
	a.Placements++
	a.countLive(j, +1)
}

func (a *auditor) fault(kind Kind, job, format string, args ...any) {
	a.Faults = append(a.Faults, Finding{kind, job, fmt.Sprintf(format, args...)})
}
