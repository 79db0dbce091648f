package scheduler

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// calendar says what the reservations, and the rests of offers, allow in one round. A nil one allows all.
type calendar struct {
	now time.Time
	// wanted is the reservations that lend nothing, since their own jobs would be next.
	wanted map[*state.Reservation]bool
	// overdue says that one has ended and is yet to be closed.
	overdue bool
}

// access is the terms on which a job may start on a site, best first.
type access uint8

const (
	inside   access = iota // its own reservation
	fillsGap               // it ends before the next reservation
	unbooked
	borrows // it may be evicted for a reservation
	denied
)

func newCalendar(st *state.State, now time.Time) *calendar {
	c := &calendar{now: now, wanted: map[*state.Reservation]bool{}}
	if len(st.Calendar()) == 0 {
		return c
	}
	for _, r := range st.Calendar() {
		if r.Start.After(now) {
			break
		}
		c.overdue = c.overdue || !r.End.After(now)
	}
	for run := range st.Classes() {
		// In an open reservation, jobs that cannot spill go first in line, so what they leave is idle.
		if job := run.First(); job.Within != nil && !job.IsGated(now) && !job.NeedsStage() && (job.Spec.Spill || !c.isOpen(job.Within)) {
			c.wanted[job.Within] = true
		}
	}
	return c
}

func (c *calendar) isOpen(r *state.Reservation) bool {
	return r.Opened && !r.Over() && c.now.Before(r.End)
}

// longestLoanGrace bounds how long a borrower can keep a reservation's own jobs waiting.
const longestLoanGrace = 5 * time.Minute

func mayBorrow(job *state.Job, r *state.Reservation) bool {
	return r.Spec.LendIdle && job.Spec.Preemptible && job.Grace() <= longestLoanGrace
}

// admits reports whether a job may start inside its reservation now. One that has nowhere
// else to go may do so even within its grace period of the end.
func (c *calendar) admits(g *gang) bool {
	left := g.within.End.Sub(c.now) - punctuality
	return c.isOpen(g.within) && left > 0 && (!g.spec.Spill || left > g.job.Grace())
}

func (c *calendar) access(g *gang, site *state.Site) access {
	if len(site.Reservations) == 0 && !g.confined() && !site.IsOffer {
		return unbooked
	}
	terms, _ := c.terms(g, site)
	return terms
}

// terms also returns the reservation that denies access, if it is not the gang's own.
func (c *calendar) terms(g *gang, site *state.Site) (access, *state.Reservation) {
	switch {
	case c == nil:
		return unbooked, nil
	case g.within != nil && g.within.Has(site) && c.admits(g):
		return inside, nil
	case g.confined() || c.rests(site):
		return denied, nil
	case site.Terms.Reservation != nil && site.Terms.Requires != events.FeatureSpill:
		return inside, nil // only the jobs that name it get this far
	}
	terms := unbooked
	for _, r := range site.Reservations {
		switch {
		case !r.End.After(c.now):
		case endsBefore(g.job, c.now, r):
			if terms == unbooked {
				terms = fillsGap
			}
			return terms, nil
		case leavesBefore(g.job, c.now, r):
			return borrows, nil
		case mayBorrow(g.job, r) && !g.stage && r != g.job.Within && !c.wanted[r]:
			terms = borrows
		default:
			return denied, r
		}
	}
	return terms, nil
}

// endsBefore reports whether a job that starts at a time is gone by itself when a reservation opens.
func endsBefore(job *state.Job, start time.Time, r *state.Reservation) bool {
	return job.Spec.Time > 0 && r.Start.Sub(start) >= time.Duration(job.Spec.Time)+job.Grace()
}

// farOff is how far ahead a reservation must be for a job without a time limit to start on its nodes.
// Otherwise an hour that is booked next year would keep all such jobs waiting until then.
const farOff = 24 * time.Hour

// leavesBefore reports whether it can be evicted in time.
func leavesBefore(job *state.Job, start time.Time, r *state.Reservation) bool {
	gap := r.Start.Sub(start)
	return (job.Spec.Preemptible || (job.Spec.Time == 0 && gap > farOff)) && gap > job.Grace()+punctuality
}

// earliest is the first time from one on at which the reservations let a gang start on a
// site without borrowing from one that is open.
func (c *calendar) earliest(g *gang, site *state.Site, from time.Time) time.Time {
	return c.earliestBeside(site.Reservations, g, site, from)
}

// nextDelays reports whether a site's next reservation keeps a gang from starting there now.
func (c *calendar) nextDelays(g *gang, site *state.Site) bool {
	return len(site.Reservations) > 0 && c.earliestBeside(site.Reservations[:1], g, site, c.now).After(c.now)
}

func (c *calendar) earliestBeside(reservations []*state.Reservation, g *gang, site *state.Site, from time.Time) time.Time {
	if own := g.within; own != nil && own.Has(site) && !own.Over() && (g.confined() || c.admits(g)) {
		return state.Latest(from, own.Start)
	}
	for _, r := range reservations {
		if r.End.After(from) {
			if endsBefore(g.job, from, r) || leavesBefore(g.job, from, r) {
				break
			}
			if opens := state.Latest(from, r.Start); r == g.within && !r.Opened && r.End.Sub(opens) > g.job.Grace()+punctuality {
				return opens
			}
			from = r.End
		}
	}
	return from
}

// endOn is the tenant's end, or that which a reservation puts to it first. A gang's own
// reservation is no help with the jobs inside it.
func (t *tenant) endOn(site *state.Site, own *state.Reservation) time.Time {
	end := t.end
	if t.within != nil && t.within != own {
		end = state.Earliest(end, t.within.End)
	}
	for _, r := range site.Reservations {
		if (t.preemptible || (t.Job.Spec.Time == 0 && !slices.Contains(r.Clearing, site.Name))) && r != t.within && !mayBorrow(t.Job, r) && !r.Start.Before(t.since) {
			return state.Earliest(end, r.Start)
		}
	}
	return end
}

// ways lists the gangs that a job tries in turn. One that may spill first tries to stay in
// its reservation, unless it would outlast that.
func (r *round) ways(g *gang) []*gang {
	if g.within == nil || g.confined() || !r.calendar.admits(g) {
		return []*gang{g}
	}
	in, out := *g, *g
	in.spills, in.ledger, in.barred, out.within = false, nil, nil, nil
	if g.job.Spec.Time > 0 && g.within.End.Sub(r.now) < time.Duration(g.job.Spec.Time)+g.job.Grace() {
		return []*gang{&out, &in, g}
	}
	return []*gang{&in, g}
}

// placeNow finds where a gang can start at once, and the reservation that it would then be in.
func (r *round) placeNow(g *gang) *placement {
	for _, way := range r.ways(g) {
		if found := r.present.place(way); found != nil {
			if way.within != nil && slices.ContainsFunc(found.tasks, func(task events.Task) bool { return r.calendar.access(way, r.st.SiteOf(task)) == inside }) {
				found.within = way.within
			}
			return found
		}
	}
	return nil
}

// clearReserved evicts the jobs that would otherwise be on a reservation's nodes at its start.
func (r *round) clearReserved() {
	for _, booked := range r.st.Calendar() {
		if first := booked.Start.Add(-r.st.LongestGrace); first.After(r.now) {
			r.wakeBy(first)
			return
		}
		if !booked.End.After(r.now) {
			continue
		}
		for _, site := range booked.Nodes {
			for _, tenant := range site.Tasks {
				if job := tenant.Job; r.overstays(job, site, booked) {
					r.evictFor(job, booked)
				}
			}
		}
	}
}

// overstays can be true of a job that is not preemptible: one without a time limit, or one that started late.
func (r *round) overstays(job *state.Job, site *state.Site, booked *state.Reservation) bool {
	attempt, gone := job.Last(), job.GoneBy(r.now)
	switch {
	case attempt.Reservation == booked || job.State == events.Stopping || r.evicted[job]:
		return false
	case !gone.IsZero() && gone.Sub(booked.Start) <= punctuality:
		if due := booked.Start.Add(-job.Grace()); attempt.StartedAt.IsZero() && due.After(r.now) {
			r.wakeBy(due)
		}
		return false
	case !job.Spec.Preemptible:
		return !slices.Contains(booked.Clearing, site.Name)
	}
	return attempt.Stage || !mayBorrow(job, booked) || (r.calendar.wanted[booked] && !r.calendar.isOpen(booked))
}

func (r *round) evictFor(job *state.Job, booked *state.Reservation) {
	if due := booked.Start.Add(-job.Grace()); due.After(r.now) {
		r.wakeBy(due)
		return
	}
	r.evict(job)
	r.facts = append(r.facts, job.Fact(&events.JobPreempted{
		Name: job.Name, Attempt: len(job.Attempts), By: booked.ID,
		Reason: events.Reason{Code: events.CodePreempted, Message: "evicted for the reservation " + booked.Name + " of team " + booked.Team},
	}))
}

// wakeToClear asks for a round by the time that a job which has just been placed may have to go.
func (r *round) wakeToClear(job *state.Job, tasks []events.Task) {
	for _, task := range tasks {
		for _, booked := range r.st.SiteOf(task).Reservations {
			if due := booked.Start.Add(-job.Grace()); due.After(r.now) {
				r.wakeBy(due)
				break
			}
		}
	}
}

// awaitsOpening is the reason of a job whose reservation takes none yet, or none any more.
func (r *round) awaitsOpening(job *state.Job) events.Reason {
	own := job.Within
	if own == nil || job.Spec.Spill || job.NeedsStage() || r.calendar.admits(r.gangOf(job)) {
		return events.Reason{}
	}
	message := "waits for its reservation " + own.Name + " to open at " + events.FormatTime(own.Start)
	if own.Opened {
		message = "its reservation " + own.Name + " is ending"
	} else if !own.Start.After(r.now) {
		message = "waits for the reservations service to open " + own.Name
	}
	return events.Reason{Code: events.CodeNotOpen, Message: message}
}
