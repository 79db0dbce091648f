package admission

import (
	"reflect"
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

// Answer identifies what a request about a reservation waits for.
type Answer struct{ Reservation, Extension string }

// SettledBy reports whether a fact grants the request, or ends its reservation.
func (a *Answer) SettledBy(fact events.Event) bool {
	switch data := fact.Data.(type) {
	case *events.ReservationExtended:
		return *a == Answer{data.ID, data.Extension}
	case *events.ReservationGranted, *events.ReservationReleased, *events.ReservationClosed:
		return fact.Subject == a.Reservation
	}
	return false
}

// RefusedBy reports whether a fact is the matcher's refusal of that very request.
func (a *Answer) RefusedBy(fact events.Event) bool {
	refused, ok := fact.Data.(*events.ReservationRefused)
	return ok && *a == Answer{refused.ID, refused.Extension}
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
	verdict, refusal, now := Verdict{}, r.Refusal, now.UTC()
	if replaced := st.Replaced(r.Caller.User); replaced > 0 { // the keys of an earlier user of that name are not this one's
		r = new(*r)
		r.id, r.firstMemberKey = deriveID("successor", r.id, strconv.FormatUint(replaced, 10)), ""
	}
	if refusal == nil {
		switch data := r.Data.(type) {
		case *events.JobSpec:
			verdict, refusal = b.submit(st, r, data, now)
		case *events.JobCancel:
			verdict, refusal = cancel(st, r, data, now)
		case *events.JobPause:
			verdict, refusal = pause(st, r, data, now)
		case *events.JobResume:
			verdict, refusal = resume(st, r, data, now)
		case *events.JobRequeue:
			verdict, refusal = requeue(st, r, data, now)
		case *events.JobSignal:
			verdict, refusal = signal(st, r, data, now)
		case *events.JobRerun:
			verdict, refusal = b.rerun(st, r, data, now)
		case *events.SecretSet:
			verdict, refusal = setSecret(st, r, data)
		case *events.SecretRemove:
			verdict, refusal = removeSecret(st, r, data)
		case *events.JobUpdate:
			verdict, refusal = update(st, r, data, now)
		case *events.ReservationSpec:
			verdict, refusal = reserve(st, r, data, now)
		case *events.ReservationExtend:
			verdict, refusal = extend(st, r, data, now)
		case *events.ReservationRelease:
			verdict, refusal = release(st, r, data)
		default:
			verdict, refusal = administer(st, r)
		}
	}
	if refusal != nil {
		return Verdict{Fact: r.Reject(refusal)}
	}
	return verdict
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
	return events.Event{Team: r.Caller.Team, Subject: subject, CausationID: r.ID, TraceParent: r.TraceParent, Data: data}
}

// verdictFor is a fact that belongs to a team other than, perhaps, the caller's.
func (r *Request) verdictFor(team, subject string, data any) Verdict {
	fact := r.fact(subject, data)
	fact.Team = team
	return Verdict{Fact: fact}
}

func (r *Request) secret(name string, shared bool) events.Secret {
	return events.Secret{Name: name, User: r.Caller.User, Shared: shared}
}

// mostSecrets bounds those that one user's jobs can use, since none ever expires.
const mostSecrets = 1000

func setSecret(st *state.State, r *Request, data *events.SecretSet) (Verdict, *events.Refusal) {
	secret := r.secret(data.Name, data.Shared)
	if !st.HasSecret(state.KeyOfSecret(r.Caller.Team, secret)) && len(st.Secrets(r.Caller.Team, r.Caller.User)) >= mostSecrets {
		return Verdict{}, r.Caller.Refuse(events.CodeTooLarge, "you have %d secrets, with those that your team shares, which is the limit; remove some", mostSecrets)
	}
	return Verdict{Fact: r.fact(data.Name, &events.SecretStored{Secret: secret})}, nil
}

func removeSecret(st *state.State, r *Request, data *events.SecretRemove) (Verdict, *events.Refusal) {
	secret := r.secret(data.Name, data.Shared)
	if !st.HasSecret(state.KeyOfSecret(r.Caller.Team, secret)) {
		owner := "you have"
		if data.Shared {
			owner = "your team shares"
		}
		return Verdict{}, r.Caller.Refuse(events.CodeNotFound, "%s no secret %.80q; berth secret list shows them", owner, data.Name)
	}
	return Verdict{Fact: r.fact(data.Name, &events.SecretRemoved{Secret: secret})}, nil
}

// FinishAbandoned ends the jobs that were cancelled with nothing running, or whose dependency
// has failed. It is a second step because a placement may land just before the cancellation,
// and the launcher then has the last word.
func FinishAbandoned(st *state.State) []events.Event {
	var facts []events.Event
	for _, job := range st.Abandoned() {
		facts = append(facts, job.Facts(&events.JobFinished{Name: job.Name, Outcome: job.AbandonedOutcome()})...)
	}
	return facts
}

// ChangeSettings returns the fact that puts a policy in force, unless it already is.
func ChangeSettings(st *state.State, policy events.Policy) []events.Event {
	policy = jobspec.FillPolicy(policy)
	if reflect.DeepEqual(policy, st.Policy) {
		return nil
	}
	return []events.Event{{Team: events.FleetTeam, Subject: "policy", Data: &events.SettingsChanged{Policy: policy}}}
}
