package booking

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// withNextWindow adds the first start at which the same request would be granted.
func (q *request) withNextWindow(refusal *events.Refusal, w window) *events.Refusal {
	// Only a team's ceiling or another's quota can make a start fail that has enough nodes.
	const maxTries = 64
	starts := q.starts(w)
	for _, start := range starts[:min(len(starts), maxTries)] {
		nodes, _ := q.try(w.from(start))
		if nodes == nil {
			continue
		}
		if beyond := q.checkHours(q.Reservation, nodes, w.from(start), q.ByAdmin); beyond != nil {
			return beyond
		}
		when := events.FormatTime(start)
		remedy := fmt.Sprintf("the next window is --start '%s' --for %s", when, events.Duration(w.length()))
		refusal.NextStart = start
		refusal.Reason.Message += "; the next window starts at " + when
		refusal.Remedies = slices.Insert(refusal.Remedies, 0, remedy)
		return refusal
	}
	if refusal.Reason.Code == events.CodeConflict {
		refusal.Reason.Message += "; no later window is sure"
		refusal.Remedies = append(refusal.Remedies,
			"no later window is sure until jobs without a time limit end, or nodes come back")
	}
	return refusal
}

// timeToReply is allowed for a user to ask again, where a start depends on when evictions begin.
const timeToReply = time.Minute

// starts lists in order the times after a window's start at which enough nodes have a gap of its length.
func (q *request) starts(w window) (starts []time.Time) {
	for _, set := range q.sets {
		firsts, lasts := q.gaps(set.Nodes, w)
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

// gaps finds the nodes' free times that are long enough for a window. It returns the first start that
// each allows, and the last, with both lists sorted.
func (q *request) gaps(nodes []*state.Site, w window) (firsts, lasts []time.Time) {
	for _, site := range nodes {
		o, usable := q.usable[site]
		if !usable || !o.nonPreemptible.Before(never) {
			continue
		}
		from := state.Latest(w.start, state.Earliest(o.unevicted, o.evicted.Add(timeToReply)))
		for _, r := range append(slices.Clip(site.Reservations), &state.Reservation{Start: never}) {
			first, last := wholeSecond(from), r.Start.Add(-w.length())
			if !first.After(last) {
				firsts = append(firsts, first)
				lasts = append(lasts, last)
			}
			from = state.Latest(from, r.End)
		}
	}
	slices.SortFunc(firsts, time.Time.Compare)
	slices.SortFunc(lasts, time.Time.Compare)
	return firsts, lasts
}

// wholeSecond rounds up, so that the time still works as it is shown.
func wholeSecond(t time.Time) time.Time { return t.Add(time.Second - 1).Truncate(time.Second) }
