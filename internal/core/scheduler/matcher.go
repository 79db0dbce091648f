// Package scheduler is the matcher's core: it decides who gets which devices, and says why
// a job gets none. Placing, plan and why all run the same round.
package scheduler

import (
	"math"
	"time"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Policy is how a matcher decides. All but the first exist to be compared with it in a simulation.
type Policy string

// The policies.
const (
	Berth   Policy = ""
	BestFit Policy = "best-fit" // berth's queue, with the node that has least left
	FIFO    Policy = "fifo"     // oldest first, and nothing passes a job that must wait
	Greedy  Policy = "greedy"   // oldest first, and whatever fits starts
)

// Scheduler runs rounds on one state as it grows. It remembers only what it could work out
// again, so a new one decides as an old one would. The zero value is ready.
type Scheduler struct {
	Policy Policy
	// NoWaiting is for jobs that leave unless they start at once, so that nothing is held or evicted for them.
	NoWaiting bool

	imagining  bool
	untaught   bool // it packs as if no job had come before
	exhaustive bool // it takes no shortcut, so that tests can hold those against it

	rules   jobspec.KindRules
	packer  *packer
	window  window
	gangs   map[kind]*gang
	layout  *layout
	indexes indexes
	roll    roll
	leads   leads // only so that searches use its memory again
}

// Round goes through the queue in order. It places each job that fits whole, and holds
// nodes or evicts for the first that do not. It returns the facts, and the time by which
// there must be another round even if nothing happens.
func (m *Scheduler) Round(st *state.State, now time.Time) (facts []events.Event, wake time.Time) {
	if st.Queued() == 0 && len(st.Calendar()) == 0 {
		return nil, time.Time{}
	}
	r := m.newRound(st, now)
	r.tellVictims()
	r.clearReserved()
	if st.Queued() > 0 {
		r.wakeAfterRests()
		r.play(newLine(r), nil)
	}
	return r.facts, r.wake
}

// maxRemembered bounds the shapes and fits that a matcher keeps.
const maxRemembered = 500_000

// learn brings the packing up to date with the jobs that have arrived, and the layout with the fleet.
func (m *Scheduler) learn(st *state.State) {
	if m.layout == nil || m.layout.reshaped != st.FleetVersion {
		m.layout = &layout{reshaped: st.FleetVersion, exhaustive: m.exhaustive, listedUsers: map[string]bool{}}
		for _, site := range st.Sites() {
			for _, user := range site.ProcessUsers {
				m.layout.listedUsers[user] = true
			}
			if site.IsOffer {
				m.layout.offers = append(m.layout.offers, site)
			}
		}
		m.trimMemory()
	}
	lesson := lessonOf(st, m.imagining)
	if m.untaught {
		lesson.arrivals = 0
	}
	if m.packer == nil || m.packer.lesson != lesson {
		if m.packer == nil || m.packer.lesson.expired != lesson.expired {
			m.forgetShapes() // the arrivals have moved up in their list
		}
		m.trimMemory()
		m.packer = newPacker(m, st, lesson)
	}
	m.packer.price(st)
}

func (m *Scheduler) trimMemory() {
	entries := 0
	for _, g := range m.gangs {
		entries += g.remembered()
	}
	if entries > maxRemembered {
		m.forgetShapes()
	}
}

func (m *Scheduler) forgetShapes() { m.gangs, m.window = map[kind]*gang{}, window{} }

// kind is equal for jobs that fit in exactly the same places.
type kind struct {
	shape state.Shape
	user  string
}

// anyUser stands for all whom no host names, so that their jobs share what is known of a shape.
const anyUser = "?"

func (m *Scheduler) kindOf(shape state.Shape, user string) kind {
	if m.layout != nil && !m.layout.listedUsers[user] {
		user = anyUser
	}
	return kind{shape, user}
}

// shapeOf returns what all jobs of a kind ask for.
func (m *Scheduler) shapeOf(job *state.Job) *gang {
	key := m.kindOf(job.Shape, job.User)
	g := m.gangs[key]
	if g == nil {
		g = newGangOf(job, key.user, m.rules)
		if m.gangs != nil {
			m.gangs[key] = g
		}
	}
	return g
}

// wholeShapeOf is what the job's gang asks for, however far its stage has come.
func (m *Scheduler) wholeShapeOf(job *state.Job) *gang {
	if job.Spec.Stage != nil {
		if known := m.gangs[m.kindOf(job.GangShape, job.User)]; known != nil {
			return known
		}
		job = withoutStage(job)
	}
	return m.shapeOf(job)
}

func (r *round) gangOf(job *state.Job) *gang { return r.gangIn(r.st, job) }

// gangIn returns what one job asks for, with the nodes where it has met a fault.
func (m *Scheduler) gangIn(st *state.State, job *state.Job) *gang {
	m.rules = st.Rules
	g := *m.shapeOf(job)
	if g.stage {
		if g.known.backends == nil || g.known.backendsAsOf != st.FleetVersion {
			g.known.backends, g.known.backendsAsOf = stageBackends(st, job), st.FleetVersion
		}
		// A gang that fits nowhere is what the job waits for.
		g.backends = g.known.backends
		if len(g.backends) == 0 {
			g = *m.wholeShapeOf(job)
		}
	}
	g.job = job
	for _, attempt := range job.Attempts {
		if ended := attempt.Outcome; ended != nil && ended.Reason.Node != "" && ended.Reason.Code.IsFault() {
			if g.avoid == nil {
				g.avoid = map[string]bool{}
			}
			g.avoid[ended.Reason.Node] = true
		}
	}
	return &g
}

// Imagined is a job with a normalized spec, as if the caller had just submitted it.
func Imagined(st *state.State, caller state.Caller, spec events.JobSpec) *state.Job {
	job := &state.Job{
		JobAccepted: &events.JobAccepted{User: caller.User, Spec: spec},
		Accepted:    events.Event{Sequence: st.Sequence + 1},
		Team:        caller.Team, State: events.Queued,
	}
	if spec.Reservation != "" {
		job.Within, _ = st.FindReservation(caller, spec.Reservation)
		if job.Within != nil {
			job.Reservation = job.Within.ID
		}
		if cloud := st.CloudReservation(spec.Reservation, spec.Backends); cloud != nil && (job.Within == nil || job.Within.Team != caller.Team || job.Within.Over()) {
			job.Within, job.Reservation, job.ReservedOn = nil, "", cloud.Backend
		}
	}
	job.UpdateShape()
	job.Awaits, job.Paused = len(st.Awaited(job, math.MaxInt)), spec.Paused
	if spec.NotBefore != "" {
		job.NotBefore, _ = spec.NotBefore.Resolve(time.Time{}, nil) // admission has made it a fixed time
	}
	return job
}

// CouldEverFit reports whether a caller's normalized spec would fit if the fleet were empty and well.
func CouldEverFit(st *state.State, caller state.Caller, spec *events.JobSpec) bool {
	job := &state.Job{JobAccepted: &events.JobAccepted{User: caller.User, Spec: *spec}, Team: caller.Team, AttemptSpec: spec}
	if spec.Reservation != "" || spec.Stage != nil {
		job = Imagined(st, state.Caller{Team: caller.Team, User: caller.User}, *spec)
	}
	ideal := newFleet(st, true)
	fits := func(job *state.Job) bool {
		g := new(Scheduler).gangIn(st, job)
		in := *g
		in.spills = false // no ceiling or quota keeps it from its own nodes
		return ideal.couldEverFit(g) || (g.within != nil && g.spills && ideal.place(&in) != nil)
	}
	return fits(job) && (spec.Stage == nil || fits(withoutStage(job)))
}
