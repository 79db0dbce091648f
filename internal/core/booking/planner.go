package booking

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/berth/berth/internal/core/scheduler/placement"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// planner makes one decision, and remembers the nodes that it has given away in the course of it.
type planner struct {
	st    *state.State
	now   time.Time
	given map[*state.Site][]window
	held  map[string]bool
}

// window runs from its start up to, but not including, its end.
type window struct{ start, end time.Time }

func (w window) overlaps(other window) bool {
	return w.start.Before(other.end) && other.start.Before(w.end)
}

func (w window) length() time.Duration { return w.end.Sub(w.start) }

func (w window) from(start time.Time) window { return window{start, start.Add(w.length())} }

func (w window) String() string {
	return "from " + events.FormatTime(w.start) + " to " + events.FormatTime(w.end)
}

func windowOf(r *state.Reservation) window { return window{r.Start, r.End} }

func newPlanner(st *state.State, now time.Time) *planner {
	p := &planner{st: st, now: now.Truncate(time.Millisecond), given: map[*state.Site][]window{}, held: map[string]bool{}}
	for _, job := range st.Holding() {
		for _, name := range job.Hold.Nodes {
			p.held[name] = true
		}
	}
	return p
}

func (p *planner) needOf(r *state.Reservation) placement.Need {
	job := jobspec.JobOf(&r.Spec)
	if names := r.Spec.NodeNames; len(names) > 0 && len(job.Backends) == 0 && p.st.Node(names[0]) != nil {
		job.Backends = []string{p.st.Node(names[0]).Backend} // to name a node is to ask for its backend
	}
	return placement.NewNeed(job)
}

// conflicts returns the reservations that have a site during a window.
func conflicts(site *state.Site, w window) (found []*state.Reservation) {
	for _, r := range site.Reservations {
		if windowOf(r).overlaps(w) {
			found = append(found, r)
		}
	}
	return found
}

func (p *planner) isUnbooked(site *state.Site, w window) bool {
	return len(conflicts(site, w)) == 0 && !slices.ContainsFunc(p.given[site], w.overlaps)
}

// never is when a job without a time limit is sure to have ended.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// occupancy is when the jobs on a site can be gone.
type occupancy struct {
	// By themselves; if the preemptible ones are evicted; and the same if that took no time.
	unaided, evicting, firm time.Time
	// timed is like firm, for only the jobs that have a limit.
	timed time.Time
}

func (p *planner) occupancyOf(site *state.Site) (o occupancy) {
	for _, tenant := range site.Tasks {
		job := tenant.Job
		gone := goneUnaided(job, p.now)
		o.unaided, o.evicting = state.Latest(o.unaided, gone), state.Latest(o.evicting, goneIfEvicted(job, p.now))
		if job.Spec.Preemptible {
			continue
		}
		o.firm = state.Latest(o.firm, gone)
		if gone.Before(never) {
			o.timed = state.Latest(o.timed, gone)
		}
	}
	return o
}

// goneUnaided lies ahead, since a job that is overdue is still there.
func goneUnaided(job *state.Job, now time.Time) time.Time {
	return state.Latest(cmp.Or(job.GoneBy(now), never), now.Add(time.Millisecond))
}

func goneIfEvicted(job *state.Job, now time.Time) time.Time {
	if !job.Spec.Preemptible {
		return goneUnaided(job, now)
	}
	return state.Earliest(goneUnaided(job, now), now.Add(max(job.Grace(), time.Millisecond)))
}

// cost ranks the nodes that would do. It is compared from the first element on, and lower is better.
type cost [5]int64

// costOf prefers the smallest node, one where nobody is evicted or kept waiting, and then one
// that is booked close by, since any booking puts an end to long jobs on a node.
func (p *planner) costOf(site *state.Site, w window) (c cost) {
	for i := range site.GPUs {
		if gpu := &site.GPUs[i]; gpu.Kind.HandedOut() {
			c[0], c[1] = c[0]+1, c[1]+int64(gpu.MemoryGiB)
		}
	}
	if p.occupancyOf(site).unaided.After(w.start) {
		c[2] = int64(len(site.Tasks))
	}
	if p.held[site.Name] {
		c[3] = 1
	}
	c[4] = math.MaxInt32
	for _, r := range site.Reservations {
		c[4] = min(c[4], int64(max(r.Start.Sub(w.end), w.start.Sub(r.End)).Seconds()))
	}
	return c
}

// cheapest returns so many of the sites in the order of their names, and what they cost together.
func (p *planner) cheapest(sites []*state.Site, count int, w window) (chosen []*state.Site, total cost) {
	costs := make(map[*state.Site]*cost, len(sites))
	for _, site := range sites {
		costs[site] = new(p.costOf(site, w))
	}
	slices.SortStableFunc(sites, func(a, b *state.Site) int { return slices.Compare(costs[a][:], costs[b][:]) })
	for _, site := range sites[:count] {
		for i, part := range costs[site] {
			total[i] += part
		}
	}
	return byName(sites[:count]), total
}

func byName(sites []*state.Site) []*state.Site {
	slices.SortFunc(sites, func(a, b *state.Site) int { return state.CompareNames(a.Name, b.Name) })
	return sites
}
