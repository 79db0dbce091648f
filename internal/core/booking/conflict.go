package booking

import (
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/berth/berth/internal/core/scheduler/placement"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// maxConflicts bounds the lines of a refusal.
const maxConflicts = 10

// conflict says who has the nodes of the choice that misses by least.
func (q *request) conflict(w window) *events.Refusal {
	nearest := slices.MaxFunc(q.choices, func(a, b placement.NodeSet) int {
		return len(q.free(a, w, onceEvicted)) - len(q.free(b, w, onceEvicted))
	})
	var causes []events.Reason
	nodes, busyUntil := map[events.Reason][]string{}, time.Time{}
	for _, site := range nearest.Nodes {
		cause := q.obstacle(site, w)
		if cause.Code == events.CodeBusy && q.usable[site].evicting.Before(never) {
			busyUntil = state.Latest(busyUntil, q.usable[site].evicting)
		}
		nodes[cause] = append(nodes[cause], site.Name)
		if cause.Code != "" && len(nodes[cause]) == 1 {
			causes = append(causes, cause)
		}
	}
	slices.SortStableFunc(causes, func(a, b events.Reason) int { return len(nodes[b]) - len(nodes[a]) })
	free := len(nodes[events.Reason{}])
	refusal := q.refuse(events.CodeConflict, "the reservation needs %s %s, and %d would be free then", q.need, w, free)
	refusal.Reason.Need, refusal.Reason.Have, refusal.Reason.Unit = int64(q.Spec.Size()), int64(free), "nodes"
	refusal.Reasons = []events.Reason{refusal.Reason}
	for _, cause := range causes[:min(len(causes), maxConflicts)] {
		names := nodes[cause]
		if cause.Message == "" {
			cause.Message = "running jobs, the last of which may take until " + events.FormatTime(busyUntil)
		}
		cause.Message, cause.Nodes, cause.Node = list(names)+": "+cause.Message, len(names), names[0]
		refusal.Reasons = append(refusal.Reasons, cause)
	}
	refusal.Reason.Message += " (" + refusal.Reasons[1].Message + ")"
	if free > 0 && len(q.Spec.NodeNames) == 0 {
		fewer := *q
		fewer.Reservation = withSize(q.Reservation, free)
		if nodes, _ := fewer.try(w); nodes != nil && q.checkHours(q.Reservation, nodes, w, q.ByAdmin) == nil {
			refusal.Remedies = []string{fmt.Sprintf("it would be granted with --nodes %d", free)}
		}
	}
	return refusal
}

func withSize(r *state.Reservation, nodes int) *state.Reservation {
	requested := *r.ReservationRequested
	requested.Spec.Nodes = &nodes
	return state.NewReservation(r.Requested, &requested)
}

// obstacle is equal for nodes that are in the way alike. Those with timed jobs get their message later.
func (q *request) obstacle(site *state.Site, w window) events.Reason {
	o, usable := q.usable[site]
	switch others := conflicts(site, w); {
	case len(others) > 0:
		return events.Reason{Code: events.CodeReserved, Message: reservedFor(others[0])}
	case !usable:
		return events.Reason{Code: events.CodeUnavailable, Message: "out of service, faulty or busy outside berth"}
	case !o.evicting.Before(never):
		return events.Reason{Code: events.CodeBusy, Message: "running jobs that have no time limit"}
	case o.evicting.After(w.start):
		return events.Reason{Code: events.CodeBusy}
	}
	return events.Reason{}
}

// WithJobsNamed adds to a refusal the jobs that are in the way, as far as its caller may see them. The
// stored refusal names none, since the whole of the reservation's team can read it.
func WithJobsNamed(st *state.State, caller state.Caller, refusal events.Refusal, now time.Time) events.Refusal {
	refusal.Reasons = slices.Clone(refusal.Reasons)
	for i, cause := range refusal.Reasons {
		site := st.Node(cause.Node)
		if cause.Code != events.CodeBusy || site == nil {
			continue
		}
		var last *state.Job
		for _, tenant := range site.Tasks {
			if job := tenant.Job; last == nil || goneIfEvicted(job, now).After(goneIfEvicted(last, now)) {
				last = job
			}
		}
		if last != nil && caller.Sees(last.Team) {
			refusal.Reasons[i].Message += fmt.Sprintf(", such as %s's job %s (%s)", last.User, last.ID, last.Name)
			refusal.Reason.Message = strings.Replace(refusal.Reason.Message, cause.Message, refusal.Reasons[i].Message, 1)
		}
	}
	return refusal
}

func reservedFor(r *state.Reservation) string {
	return fmt.Sprintf("reserved for %s (team %s) %s", r.Name, r.Team, windowOf(r))
}

// withNextWindow adds the first start at which the same request would be granted.
func (q *request) withNextWindow(refusal *events.Refusal, w window) *events.Refusal {
	// Only a team's ceiling or another's quota can make a start fail that has enough nodes.
	const maxTries = 64
	starts := q.starts(w)
	for _, start := range starts[:min(len(starts), maxTries)] {
		if nodes, _ := q.try(w.from(start)); nodes != nil {
			if beyond := q.checkHours(q.Reservation, nodes, w.from(start), q.ByAdmin); beyond != nil {
				return beyond
			}
			refusal.NextStart = start
			refusal.Reason.Message += "; the next window starts at " + events.FormatTime(start)
			refusal.Remedies = slices.Insert(refusal.Remedies, 0, fmt.Sprintf("the next window is --start '%s' --for %s", events.FormatTime(start), events.Duration(w.length())))
			return refusal
		}
	}
	if refusal.Reason.Code == events.CodeConflict {
		refusal.Reason.Message += "; no later window is sure"
		refusal.Remedies = append(refusal.Remedies, "no later window is sure until jobs without a time limit end, or nodes come back")
	}
	return refusal
}

// timeToReply is allowed for a user to ask again, where a start depends on when evictions begin.
const timeToReply = time.Minute

// starts lists in order the times after a window's start at which enough nodes have a gap of its length.
func (q *request) starts(w window) (starts []time.Time) {
	for _, choice := range q.choices {
		var firsts, lasts []time.Time // of each gap: the first and the last start that it allows
		for _, site := range choice.Nodes {
			o, usable := q.usable[site]
			if !usable || !o.firm.Before(never) {
				continue
			}
			from := state.Latest(w.start, state.Earliest(o.unaided, o.evicting.Add(timeToReply)))
			for _, r := range append(slices.Clip(site.Reservations), &state.Reservation{Start: never}) {
				if first, last := wholeSecond(from), r.Start.Add(-w.length()); !first.After(last) {
					firsts, lasts = append(firsts, first), append(lasts, last)
				}
				from = state.Latest(from, r.End)
			}
		}
		slices.SortFunc(firsts, time.Time.Compare)
		slices.SortFunc(lasts, time.Time.Compare)
		candidates := slices.Clone(firsts)
		if len(q.st.LimitedTeams()) > 0 {
			for _, r := range q.st.Calendar() {
				candidates = append(candidates, wholeSecond(r.End))
			}
		}
		for _, start := range candidates {
			begun := sort.Search(len(firsts), func(i int) bool { return firsts[i].After(start) })
			over := sort.Search(len(lasts), func(i int) bool { return !lasts[i].Before(start) })
			if begun-over >= q.Spec.Size() && start.After(w.start) {
				starts = append(starts, start)
			}
		}
	}
	slices.SortFunc(starts, time.Time.Compare)
	return slices.CompactFunc(starts, time.Time.Equal)
}

// wholeSecond rounds up, so that the time still works as it is shown.
func wholeSecond(t time.Time) time.Time { return t.Add(time.Second - 1).Truncate(time.Second) }
