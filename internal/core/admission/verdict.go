package admission

import (
	"strconv"
	"time"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Verdict is the answer to a request.
type Verdict struct {
	Fact events.Event
	// Repeat says that Fact is not to be written: the log has it already, or it sums up Facts.
	Repeat bool
	// Facts is what a request about several jobs writes.
	Facts []events.Event
	// Awaits is set if the last word is the matcher's. The request is then decided again once
	// it is settled, unless it has been refused.
	Awaits *Answer
}

// Writes returns the facts to store before the answer is given.
func (v Verdict) Writes() []events.Event {
	if v.Repeat {
		return v.Facts
	}
	return []events.Event{v.Fact}
}

// Acceptance returns the data of a fact that accepts a job or members of an array, or nil.
func Acceptance(fact events.Event) *events.JobAccepted {
	if array, ok := fact.Data.(*events.ArrayAccepted); ok {
		return &array.JobAccepted
	}
	accepted, _ := fact.Data.(*events.JobAccepted)
	return accepted
}

// Decide gives the verdict on a request. For an accepted job, the caller stores the
// request's environment and fills in its name before it writes the fact.
func Decide(st *state.State, r *Request, now time.Time) Verdict { return new(Batch).Decide(st, r, now) }

// Batch decides requests on one state, and remembers the last job that could fit there.
type Batch struct {
	caller state.Caller
	fits   *events.JobSpec
}

// Decide is as the function of that name.
func (b *Batch) Decide(st *state.State, r *Request, now time.Time) Verdict {
	var verdict Verdict
	refusal := r.Refusal
	// The keys of an earlier user of that name are not this one's.
	if replaced := st.Replaced(r.Caller.User); replaced > 0 {
		r = new(*r)
		r.id = deriveID("successor", r.id, strconv.FormatUint(replaced, 10))
		r.firstMemberKey = ""
	}
	if refusal == nil {
		verdict, refusal = (&decision{Request: r, st: st, now: now.UTC(), batch: b}).decide()
	}
	if refusal != nil {
		return Verdict{Fact: r.Reject(refusal)}
	}
	return verdict
}

// decision is one request, with the state and the time at which it is decided.
type decision struct {
	*Request
	st    *state.State
	now   time.Time
	batch *Batch
}

func (d *decision) decide() (Verdict, *events.Refusal) {
	h := handlers[d.Type]
	if h.adminsOnly && !d.Caller.Admin {
		return d.refuse(events.CodeForbidden, "only an admin can change teams and nodes")
	}
	return h.decide(d)
}

func (d *decision) refuse(code events.Code, format string, args ...any) (Verdict, *events.Refusal) {
	return Verdict{}, d.Caller.Refuse(code, format, args...)
}

// Reject returns the fact that refuses the request.
func (r *Request) Reject(refusal *events.Refusal) events.Event {
	id := deriveID("rejected", r.Caller.Team, r.Caller.User, r.ID, string(r.body))
	if r.Type != events.TypeJobSubmit {
		return r.fact(id, &events.RequestRejected{Request: r.Type, Refusal: *refusal})
	}
	rejected := &events.JobRejected{ID: id, Refusal: *refusal}
	if job, ok := r.Data.(*events.JobSpec); ok {
		rejected.Name = nameOf(jobspec.Normalize(*job))
	}
	return r.fact(id, rejected)
}

func (r *Request) fact(subject string, data any) events.Event {
	return events.Event{
		Team:        r.Caller.Team,
		Subject:     subject,
		CausationID: r.ID,
		TraceParent: r.TraceParent,
		Data:        data,
	}
}

// verdictFor is a fact that belongs to a team other than, perhaps, the caller's.
func (r *Request) verdictFor(team, subject string, data any) Verdict {
	fact := r.fact(subject, data)
	fact.Team = team
	return Verdict{Fact: fact}
}

// fleetVerdict is a fact that everyone may see, since it bears on everyone's place in line.
func (r *Request) fleetVerdict(subject string, data any) Verdict {
	return r.verdictFor(events.FleetTeam, subject, data)
}
