package admission

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/core/booking"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// reserve passes a valid request on to the matcher, whose grant or refusal is the verdict.
func reserve(st *state.State, r *Request, asked *events.ReservationSpec, now time.Time) (Verdict, *events.Refusal) {
	if first := st.Reservation(r.id); first != nil {
		return repeatReserve(r, first, asked)
	}
	team := cmp.Or(asked.Team, r.Caller.Team)
	start, end, problems := time.Time{}, time.Time{}, jobspec.ValidateReservation(asked)
	if len(problems) == 0 {
		start, end, problems = jobspec.Window(asked, now)
	}
	for i, name := range asked.NodeNames {
		if site := st.Node(name); len(problems) == 0 && (site == nil || site.Removed) {
			problems.Add(fmt.Sprintf("node_names[%d]", i), "there is no node %s; berth nodes lists them", name)
		}
	}
	problems = append(problems, unknownBackends(st, asked.Backends)...)
	if len(problems) > 0 {
		return Verdict{}, Refuse(r.Caller, events.CodeInvalid, problems)
	}
	if team != r.Caller.Team && !r.Caller.Admin {
		return Verdict{}, r.Caller.Refuse(events.CodeForbidden, "only an admin can reserve for another team")
	}
	if other := st.NamedReservation(team, asked.Name); other != nil && !other.Over() && (other.End.After(now) || other.Grant == nil) {
		return Verdict{}, r.Caller.Refuse(events.CodeInUse, "team %s has a reservation %s until %s; choose another name, or extend that one",
			team, asked.Name, events.FormatTime(other.End))
	}
	if booked := countBooked(st, team); booked >= mostReservations && !r.Caller.Admin {
		return Verdict{}, r.Caller.Refuse(events.CodeTeamLimit, "team %s has %d reservations to come, and its members can make %d; release some", team, booked, mostReservations)
	}
	verdict := r.verdictFor(team, r.id, &events.ReservationRequested{
		ID: r.id, Name: asked.Name, User: r.Caller.User, ByAdmin: r.Caller.Admin, Spec: *asked, Start: start, End: end,
	})
	verdict.Awaits = &Answer{Reservation: r.id}
	return verdict, nil
}

// mostReservations bounds what short reservations, which hardly count towards a cap on hours, add to the calendar.
const mostReservations = 1000

func countBooked(st *state.State, team string) (count int) {
	for _, r := range slices.Concat(st.Calendar(), st.Undecided()) {
		if r.Team == team {
			count++
		}
	}
	return count
}

func repeatReserve(r *Request, first *state.Reservation, asked *events.ReservationSpec) (Verdict, *events.Refusal) {
	// A request that was read always encodes.
	was, _ := json.Marshal(first.Spec)
	is, _ := json.Marshal(asked)
	switch {
	case string(was) != string(is):
		return Verdict{}, r.Caller.Refuse(events.CodeKeyConflict, "the key %q already belongs to the reservation %s, which asks for something else; use a new key", r.ID, first.Name)
	case first.Grant != nil:
		return Verdict{Fact: *first.Grant, Repeat: true}, nil
	case first.Over():
		return Verdict{}, r.Caller.Refuse(events.CodeAlreadyEnded, "%s %s, before it was granted", first.Name, first.HowItEnded())
	}
	return Verdict{Repeat: true, Awaits: &Answer{Reservation: r.id}}, nil
}

func ownReservation(st *state.State, caller state.Caller, reference string) (*state.Reservation, *events.Refusal) {
	found, refusal := st.FindReservation(caller, reference)
	if cloud := st.CloudReservation(reference, nil); refusal != nil && cloud != nil {
		return nil, caller.Refuse(events.CodeForbidden, "the backend %s keeps the reservation %s; change it there", cloud.Backend, reference)
	}
	if refusal == nil && !caller.Sees(found.Team) {
		return nil, caller.Refuse(events.CodeForbidden, "the reservation %s belongs to team %s; only that team or an admin can change it", found.Name, found.Team)
	}
	return found, refusal
}

func extend(st *state.State, r *Request, asked *events.ReservationExtend, now time.Time) (Verdict, *events.Refusal) {
	own, refusal := ownReservation(st, r.Caller, asked.ID)
	if refusal != nil {
		return Verdict{}, refusal
	}
	answer := &Answer{Reservation: own.ID, Extension: r.id}
	if granted, found := own.Extended[r.id]; found || own.IndexOfExtension(r.id) >= 0 {
		if found {
			answer = nil
		}
		return Verdict{Fact: granted, Repeat: true, Awaits: answer}, nil
	}
	until, problems := jobspec.NewEnd(asked, now)
	switch {
	case len(problems) > 0:
		return Verdict{}, Refuse(r.Caller, events.CodeInvalid, problems)
	case own.Over():
		return Verdict{}, r.Caller.Refuse(events.CodeAlreadyEnded, "%s %s; make a new reservation", own.Name, own.HowItEnded())
	case own.Grant == nil:
		return Verdict{}, r.Caller.Refuse(events.CodeInvalid, "%s has not been granted yet; is the matcher running?", own.Name)
	}
	verdict := r.verdictFor(own.Team, own.ID, &events.ReservationExtending{
		ID: own.ID, Name: own.Name, Extension: r.id, By: r.Caller.User, ByAdmin: r.Caller.Admin, For: asked.For, Until: until,
	})
	verdict.Awaits = answer
	return verdict, nil
}

func release(st *state.State, r *Request, asked *events.ReservationRelease) (Verdict, *events.Refusal) {
	own, refusal := ownReservation(st, r.Caller, asked.ID)
	switch {
	case refusal != nil:
		return Verdict{}, refusal
	case own.Release != nil:
		return Verdict{Fact: *own.Release, Repeat: true}, nil
	case own.Over():
		return Verdict{}, r.Caller.Refuse(events.CodeAlreadyEnded, "%s %s", own.Name, own.HowItEnded())
	}
	return r.verdictFor(own.Team, own.ID, &events.ReservationReleased{ID: own.ID, Name: own.Name, By: r.Caller.User}), nil
}

// PlanReservation returns a copy of a reservation as it would stand after a request.
func PlanReservation(st *state.State, caller state.Caller, query events.ReservationPlanQuery, now time.Time) (*state.Reservation, *events.Refusal) {
	r := &Request{Caller: caller}
	switch {
	case query.Create != nil && query.Extend == nil && query.Release == nil:
		r.Data = query.Create
	case query.Create == nil && query.Extend != nil && query.Release == nil:
		r.Data = query.Extend
	case query.Create == nil && query.Extend == nil && query.Release != nil:
		r.Data = query.Release
	default:
		return nil, caller.Refuse(events.CodeInvalid, "give exactly one of create, extend and release")
	}
	fact := Decide(st, r, now).Fact
	facts, planned := []events.Event{fact}, st.Reservation(fact.Subject)
	switch data := fact.Data.(type) {
	case *events.ReservationRequested:
		planned = state.NewReservation(fact, data)
		facts[0] = booking.Grant(st, planned, now)
	case *events.ReservationExtending:
		facts = booking.Extend(st, planned, fact, now)
	}
	if refusal := facts[len(facts)-1].Refusal(); refusal != nil {
		return nil, new(booking.WithJobsNamed(st, caller, *refusal, now))
	}
	return st.PreviewReservation(planned, facts, now), nil
}

// checkReservation finds the reservation that a job names, and says what is wrong with it or might be.
func checkReservation(st *state.State, caller state.Caller, job events.JobSpec, now time.Time) (own *state.Reservation, warnings []string, fault string) {
	own, refusal := st.FindReservation(caller, job.Reservation)
	switch {
	case refusal != nil:
		return nil, nil, refusal.Reason.Message
	case own.Team != caller.Team:
		return nil, nil, fmt.Sprintf("the reservation %s belongs to team %s, and only that team's jobs can run in it", own.Name, own.Team)
	case own.Over() || !own.End.After(now):
		return nil, nil, "the reservation " + own.Name + " " + own.HowItEnded()
	case own.Grant == nil:
		return nil, nil, own.Name + " has not been granted yet"
	}
	grace, left := time.Duration(*job.Grace), own.End.Sub(state.Latest(own.Start, now))
	then := "it is stopped " + events.Duration(grace).String() + " before that, as its grace period"
	if job.Spill {
		then += ", and queued again"
	} else if left <= grace {
		then = "that is less than its grace period, so it is stopped halfway there"
	}
	switch ends := fmt.Sprintf("the reservation %s ends at %s", own.Name, events.FormatTime(own.End)); {
	case job.Spill && left <= grace:
		warnings = append(warnings, ends+", within the job's grace period, so it runs outside")
	case job.Time == 0:
		warnings = append(warnings, fmt.Sprintf("the job has no time limit, and %s; if it still runs there, %s", ends, then))
	case time.Duration(job.Time)+grace > left:
		warnings = append(warnings, fmt.Sprintf("the job may outlast its reservation: its time limit is %s, and %s, which leaves it %s; if it still runs there, %s",
			job.Time, ends, events.Duration(left.Truncate(time.Second)), then))
	}
	if own.Degraded != nil {
		warnings = append(warnings, "the reservation "+own.Name+" is degraded: "+own.Degraded.Message)
	}
	return own, warnings, ""
}

func cloudReservationWarnings(st *state.State, job events.JobSpec, now time.Time) []string {
	listed := st.CloudReservation(job.Reservation, job.Backends).Terms.Reservation
	if listed == nil || listed.End.IsZero() || (job.Time > 0 && time.Duration(job.Time) <= listed.End.Sub(state.Latest(listed.Start, now))) {
		return nil
	}
	return []string{fmt.Sprintf("the job may outlast the reservation %s, which ends at %s; what then becomes of it is up to its cloud", listed.Name, events.FormatTime(listed.End))}
}

func stageWarnings(st *state.State, caller state.Caller, job events.JobSpec, now time.Time) []string {
	if job.Stage == nil || len(st.Calendar()) == 0 || !scheduler.CouldEverFit(st, caller, &job) || scheduler.StageHasRoom(st, scheduler.Imagined(st, caller, job), now) {
		return nil
	}
	return []string{"the stage takes no reserved node, and every node that could run it is reserved before it would end; give the job a shorter time limit, or leave a node unreserved"}
}

// checkReserved keeps a running job from being given more time than its nodes have before a reservation.
func checkReserved(caller state.Caller, st *state.State, job *state.Job, limit time.Duration, now time.Time) *events.Refusal {
	longer := *job
	longer.JobAccepted = new(*job.JobAccepted)
	longer.Spec.Time = events.Duration(limit)
	was, gone := job.GoneBy(now), longer.GoneBy(now)
	if job.Spec.Preemptible || was.IsZero() || (!gone.IsZero() && !gone.After(was)) {
		return nil
	}
	for _, task := range job.Last().Tasks {
		for _, booked := range st.SiteOf(task).Reservations {
			if booked != job.Last().Reservation && booked.End.After(now) && (gone.IsZero() || gone.After(booked.Start)) {
				return caller.Refuse(events.CodeInUse, "time: %s is reserved for %s (team %s) from %s, and the job must be gone by then",
					task.Node, booked.Name, booked.Team, events.FormatTime(booked.Start))
			}
		}
	}
	return nil
}
