package scheduler

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// reducerCores is what a reduction server gets on a machine that is made for it, unless the job
// says otherwise. With fewer, a cloud gives it less bandwidth.
const reducerCores = 16 * int64(events.Core)

// quotaLeft is how much of an offer's quota the other offers and other people leave.
func (f *fleet) quotaLeft(offer *state.Site) int {
	left := offer.Terms.Quota.Limit
	if !f.ideal {
		left -= offer.Terms.Quota.Taken
	}
	for _, other := range f.st.SharingQuota(offer) {
		left -= f.useOf(other).Tasks * other.Terms.Quota.Each
	}
	return left
}

// slots is how many tasks of one gang the room takes: a node one, an offer a machine each.
func (r room) slots() int {
	if !r.IsOffer {
		return 1
	}
	limit := r.Limit
	if !r.ideal {
		limit -= r.Terms.Taken
	}
	if quota := r.Terms.Quota; quota != nil && quota.Each > 0 {
		limit = min(limit, r.quotaLeft/quota.Each)
	}
	return max(0, limit-r.use.Tasks)
}

// keepsTerms checks what only a whole gang on offers can break: a shared quota, and one machine for each pool.
func (f *fleet) keepsTerms(tasks []events.Task) bool {
	if !slices.ContainsFunc(tasks, func(task events.Task) bool { return task.Offer != "" }) {
		return true
	}
	after := f.fork()
	for i, task := range tasks {
		site := f.st.SiteOf(task)
		if (site.Terms.Uniform && i > 0 && tasks[i-1].Pool == task.Pool && tasks[i-1].Offer != task.Offer) ||
			(f.search == nil && site.Terms.Quota != nil && after.room(site).slots() == 0) {
			return false
		}
		after.book(tasks[i : i+1])
	}
	return true
}

// checkTerms finds what would make a cloud's machine refuse the pool whatever its size.
func (d *demand) checkTerms(r room) refusal {
	if r.BackendKind != events.HostsBackend {
		if objections := d.objections(r.BackendKind); len(objections) > 0 {
			return refusal{code: events.CodeObjection, detail: objections[0].Field + ": " + objections[0].Message}
		}
	}
	var unmet string
	for key, allowed := range r.Terms.Pins {
		if value, pinned := d.pins()[key]; pinned && !slices.Contains(allowed, value) && (unmet == "" || key < unmet) {
			unmet = key
		}
	}
	switch requires := r.Terms.Requires; {
	case unmet != "":
		return refusal{code: events.CodePinned, detail: unmet}
	case requires == events.FeaturePreemptible && !d.known.rules.CountsAsPreemptible(r.BackendKind, d.spec) &&
		(!d.spec.Preemptible || d.reservedAt(r.Site)),
		requires == events.FeatureReservation && !d.reservedAt(r.Site),
		requires == events.FeatureSpill && !d.spec.Spill:
		return refusal{code: events.CodeRequires, detail: requires}
	}
	return refusal{}
}

// reservedAt reports whether a site's backend would send the job's reservation, and so not ask for Spot.
// It goes by the name, as the backend does, since two backends in one region both take it.
func (d *demand) reservedAt(site *state.Site) bool {
	if listed := site.Terms.Reservation; listed != nil {
		return listed.IsCalled(d.spec.Reservation)
	} else if d.spec.Reservation == "" || site.Terms.Accepts == "" {
		return false
	}
	accepted, known := d.known.accepted[site.Terms.Accepts]
	if !known {
		accepted, _ = regexp.MatchString(site.Terms.Accepts, d.spec.Reservation) // a bad pattern accepts nothing
		d.known.accepted[site.Terms.Accepts] = accepted
	}
	return accepted
}

func (d *demand) objections(kind string) document.Problems {
	objections, known := d.known.objections[kind]
	if !known {
		objections = d.known.rules.Objections(kind, d.spec)
		d.known.objections[kind] = objections
	}
	return objections
}

// mayPayFor reports whether a site's backend lets the gang's team use it.
func (g *gang) mayPayFor(site *state.Site) bool {
	return len(site.Terms.Teams) == 0 || slices.Contains(site.Terms.Teams, g.team)
}

// inCloudReservation reports whether a site would run the gang in the reservation that a cloud keeps for it.
func (g *gang) inCloudReservation(site *state.Site) bool {
	if site.Backend != g.reservedOn {
		return false
	}
	if listed := site.Terms.Reservation; listed != nil {
		return listed.IsCalled(g.spec.Reservation)
	}
	return site.Terms.Accepts != ""
}

// priceOf is what the gang pays an hour for one task on a site.
func (g *gang) priceOf(site *state.Site) events.Price {
	// A reservation is never Spot.
	if g.spec.Preemptible && site.Terms.SpotPrice > 0 && g.reservedOn == "" {
		return site.Terms.SpotPrice
	}
	return site.Price
}

// mayAfford is false where one task alone is too dear, or where max_price cannot be checked.
func (g *gang) mayAfford(site *state.Site) bool {
	// A reservation is paid for already, but the nodes that a job spills to are not.
	prepaid := site.Terms.Reservation != nil && site.Terms.Requires != events.FeatureSpill
	return g.spec.MaxPrice == nil || (g.affords(g.priceOf(site)) && (!site.Paid || site.Price > 0 || prepaid))
}

func (c *calendar) rests(site *state.Site) bool {
	return c != nil && site.IsOffer && site.Backoff.Until.After(c.now)
}

func (r *round) wakeAfterRests() {
	for _, site := range r.layout.offers {
		if r.calendar.rests(site) {
			r.wakeBy(site.Backoff.Until)
		}
	}
}

// restsUntil is when the last of the offers that a gang would take is tried again, if only their rests keep it waiting.
func (r *round) restsUntil(g *gang) (until time.Time, cause string) {
	rested := *r.present
	rested.calendar = nil
	if len(r.layout.offers) > 0 {
		if found := rested.place(g); found != nil {
			for _, task := range found.tasks {
				if site := r.st.SiteOf(task); r.calendar.rests(site) && site.Backoff.Until.After(until) {
					until, cause = site.Backoff.Until, site.Backoff.Cause
				}
			}
		}
	}
	return until, cause
}

// maxResizes bounds the search for a count of reducers that suits the machines which it leads to.
const maxResizes = 3

// placeWithReducers sizes the pool for reducers: auto, so that it has the bandwidth of all the workers together.
func (f *fleet) placeWithReducers(g *gang) *placement {
	sized := *g
	sized.auto, sized.pools = false, slices.Clone(g.pools)
	last := len(g.pools) - 1
	for range maxResizes {
		found := f.place(&sized)
		if found == nil {
			return nil
		}
		count := SizingOf(f.st, found.tasks).Reducers()
		if count == sized.pools[last].Size() {
			return found
		}
		resized := *g.pools[last]
		resized.Pool = new(*resized.Pool)
		resized.Nodes, sized.pools[last], sized.size = &count, &resized, g.size-1+count
		if sized.size > f.st.Policy.Limits.GangSize {
			return nil
		}
	}
	return nil
}

// Sizing is the bandwidth of a gang's workers and of its reducers.
type Sizing struct {
	Workers, Placed                       int
	WorkersMbps, FastestMbps, ReducerMbps int64
}

// SizingOf adds up a placement.
func SizingOf(st *state.State, tasks []events.Task) (s Sizing) {
	for _, task := range tasks {
		switch mbps := st.SiteOf(task).NetworkMbps; task.Role {
		case events.Worker:
			s.Workers, s.WorkersMbps, s.FastestMbps = s.Workers+1, s.WorkersMbps+mbps, max(s.FastestMbps, mbps)
		case events.Reducer:
			s.Placed, s.ReducerMbps = s.Placed+1, mbps
		}
	}
	return s
}

// Reducers is how many have the workers' bandwidth. Where that is not known, it is one for each worker.
func (s Sizing) Reducers() int {
	if s.WorkersMbps == 0 || s.ReducerMbps == 0 {
		return s.Workers
	}
	return int((s.WorkersMbps + s.ReducerMbps - 1) / s.ReducerMbps)
}

// String shows the working.
func (s Sizing) String() string {
	return fmt.Sprintf("%s with %g Gbps in all need %s of %g Gbps each",
		count(s.Workers, "worker"), float64(s.WorkersMbps)/1000, count(s.Reducers(), "reducer"), float64(s.ReducerMbps)/1000)
}

// FreeMachines is how many more of an offer could be had now.
func FreeMachines(st *state.State, offer *state.Site) int {
	return newFleet(st, false).room(offer).slots()
}
