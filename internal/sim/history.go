package sim

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// readEvents folds the output of berth events --all, and turns each job into the arrival that it was.
func readEvents(name string, data []byte) (trace Trace, err error) {
	st := state.New()
	var end time.Time
	var trimmed bool
	resumed := map[string]time.Time{}
	err = eachLine(data, func(number int, line []byte) error {
		var fact events.Event
		if !json.Valid(line) {
			return problem(name, number, "this is not valid JSON; the file may have been cut short")
		}
		if err := fact.UnmarshalJSON(line); err != nil {
			return problem(name, number, "this is not an event as berth events prints it: %.200v", err)
		}
		if fault := faultOf(fact); fault != "" {
			return problem(name, number, "this event %s; use the output of berth events --all as it is", fault)
		} else if _, expiry := fact.Data.(*events.HistoryExpired); expiry {
			return nil // what the stack has forgotten still took place
		}
		if st.Sequence == 0 && fact.Sequence > 1 {
			trimmed = true
			_ = st.Apply(events.Event{Sequence: 1, Data: &events.OfferReported{Offer: events.Offer{Machine: events.Machine{Name: anywhere}, Limit: math.MaxInt}}}) // only a format can fail
		}
		if placed, ok := fact.Data.(*events.JobPlaced); ok && trimmed {
			placeAnywhere(placed)
		}
		noteResumed(resumed, fact)
		fact.Sequence, end = st.Sequence+1, fact.Time
		if err := st.Apply(fact); err != nil {
			return problem(name, number, "%v", err)
		}
		return nil
	})
	if err != nil {
		return trace, err
	}
	trace.Settings = st.Policy
	for _, site := range st.Sites() {
		if !site.IsOffer && !trimmed { // or it would be only those that have changed lately
			trace.Nodes = append(trace.Nodes, healed(site.Node))
		}
	}
	for _, team := range st.Teams() {
		if team.IsSet {
			trace.Teams = append(trace.Teams, team.Team)
		}
	}
	for _, r := range st.Reservations() {
		if end := state.Earliest(r.End, r.ClosedAt); r.Grant != nil && end.After(r.Start) {
			trace.Arrivals = append(trace.Arrivals, bookingOf(r, end))
		}
	}
	typical := typicalDuration(st, end)
	for _, job := range st.AllJobs() {
		arrival := arrivalOf(st, job, end, typical)
		if at, isResumed := resumed[job.ID]; isResumed && job.Spec.Paused {
			due, _ := job.Spec.NotBefore.Resolve(at, nil) // or intake has not written it, and it counts for nothing
			arrival.Spec.Paused, arrival.Spec.NotBefore = false, events.At(state.Latest(at, due))
		}
		trace.Arrivals = append(trace.Arrivals, arrival)
	}
	return trace, nil
}

// noteResumed keeps the time at which each job was first resumed.
func noteResumed(resumed map[string]time.Time, fact events.Event) {
	if changed, ok := fact.Data.(*events.ArrayChanged); ok && changed.Resumed != nil {
		for index := range changed.Indices.All() {
			noteResumed(resumed, fact.ForMember(index))
		}
	}
	if _, ok := fact.Data.(*events.JobResumed); ok && resumed[fact.Subject].IsZero() {
		resumed[fact.Subject] = fact.Time
	}
}

// anywhere stands in for the nodes and reservations whose facts have been trimmed from a log, without which no placement would hold.
const anywhere = "anywhere"

func placeAnywhere(placed *events.JobPlaced) {
	placed.Reservation = ""
	for i := range placed.Tasks {
		placed.Tasks[i].Offer = anywhere
	}
}

// bookingOf asks for a reservation as it turned out, with its extensions or its release.
func bookingOf(r *state.Reservation, end time.Time) Arrival {
	asked := r.Spec
	asked.Team, asked.Start, asked.For, asked.Until = r.Team, events.At(r.Start), 0, events.At(end)
	return Arrival{At: state.Earliest(r.Requested.Time, r.Start), Team: r.Team, User: r.User, Reservation: &asked}
}

// faultOf finds what intake would never have written, and what the cores therefore do not check.
func faultOf(fact events.Event) string {
	accepted := admission.Acceptance(fact)
	array, isArray := fact.Data.(*events.ArrayAccepted)
	switch {
	case fact.Time.IsZero():
		return "lacks its time"
	case accepted == nil:
		return ""
	case accepted.ID == "" || len(accepted.Spec.Pools) == 0:
		return "lacks its job's ID or pools"
	case isArray && (array.Array == "" || array.Tag == "" || strings.Contains(array.ID, "-")):
		return "lacks its array's ID or tag"
	case slices.ContainsFunc(accepted.Spec.Pools, func(pool events.Pool) bool { return pool.Size() < 1 }):
		return "has a pool without nodes"
	case !events.ValidName(fact.Team) || !events.ValidName(accepted.User):
		return "names its team or user with more than a-z, 0-9, _ and -"
	}
	return ""
}

// healed drops what was wrong with a node at the log's end, which says little of the time before.
func healed(node events.Node) events.Node {
	node.GPUs = slices.Clone(node.GPUs)
	for i := range node.GPUs {
		node.GPUs[i].Busy, node.GPUs[i].Fault = false, ""
	}
	return node
}

// ranFor is how long a job's last attempt held its devices, or has by the end of the log.
func ranFor(job *state.Job, end time.Time) time.Duration {
	if last := job.Last(); !last.EndedAt.IsZero() {
		end = last.EndedAt
	}
	return max(0, end.Sub(job.Last().PlacedAt))
}

func typicalDuration(st *state.State, end time.Time) time.Duration {
	var durations []time.Duration
	for _, job := range st.AllJobs() {
		if job.Last() != nil && !job.Last().Stage {
			durations = append(durations, ranFor(job, end))
		}
	}
	if len(durations) == 0 {
		return time.Hour
	}
	slices.Sort(durations)
	return durations[len(durations)/2]
}

// arrivalOf gives a job that never ran the median duration, and lets its owner give up as they did.
func arrivalOf(st *state.State, job *state.Job, end time.Time, typical time.Duration) Arrival {
	arrival := Arrival{At: job.Accepted.Time, Team: job.Team, User: job.User, Key: job.ID, Duration: typical}
	arrival.Spec = withReplayedDependencies(st, job)
	arrival.Spec.Name, arrival.Spec.Retries = cmp.Or(job.Name, job.Spec.Name), 0
	if job.Within != nil {
		arrival.Spec.Reservation = job.Within.Name
	} else if job.Reservation != "" { // its booking has been trimmed from the log
		arrival.Spec.Reservation, arrival.Spec.Spill = "", false
	}
	for _, attempt := range job.Attempts {
		if attempt.Stage {
			arrival.StageDuration = max(0, cmp.Or(attempt.EndedAt, end).Sub(attempt.PlacedAt))
		}
	}
	if job.Last() != nil && !job.Last().Stage {
		arrival.Duration, arrival.Fails = ranFor(job, end), job.State == events.Failed || job.State == events.Cancelled
	} else if job.State == events.Cancelled {
		arrival.CancelAt = job.FinishedAt
	}
	if limit := time.Duration(job.Spec.Time); limit > 0 && !arrival.Fails {
		arrival.Duration = min(arrival.Duration, limit) // starting and stopping took a moment too
	}
	for _, attempt := range job.Attempts[:max(0, len(job.Attempts)-1)] {
		if goesOn(job, attempt) && attempt.Outcome.Reason.Code == events.CodeTimeLimit {
			arrival.Duration += time.Duration(job.Spec.Time)
		}
	}
	return arrival
}
