package booking

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// defect is why one of a reservation's nodes cannot be had.
type defect struct {
	site *state.Site
	what string
	// occupied says that the node is well and may come free, so only one that is free now is better.
	occupied bool
	outside  bool // by work that is not berth's
}

// defects lists what is wrong with a reservation's nodes. It overlooks a node that is merely unreachable,
// since that is most likely back in a moment.
func (p *planner) defects(r *state.Reservation) (found []defect) {
	need := p.needOf(r)
	for _, site := range r.Nodes {
		d := defect{site: site}
		code := need.Check(site)
		isFilledByTeam := code == events.CodeDisk && r.Opened // it may fill its own disks
		maintenance := maintenanceDuring(site, window{state.Latest(r.Start, p.now), r.End})
		switch {
		case site.Removed:
			d.what = "was removed"
		case site.Health == events.Lost:
			d.what = "is lost"
		case site.Drained:
			d.what = "is drained"
		case maintenance != nil:
			d.what = "is " + reservedFor(maintenance)
		case site.Excluded != "":
			d.what = "is left out (" + site.Excluded + ")"
		case code == events.CodeGPUFault:
			d.what = "has a faulty GPU"
		case code == events.CodeGPUsOutside, code == events.CodeCPUBusy,
			code == events.CodeMemoryBusy, code == events.CodeDiskBusy:
			d.what = "is busy outside berth"
			d.occupied = true
			d.outside = true
		case code != "" && code != events.CodeUnreachable && !isFilledByTeam:
			d.what = "no longer has what was asked for (" + string(code) + ")"
		case slices.Contains(r.Clearing, site.Name) && p.overstayed(r, site):
			d.what = "runs an earlier job that is left to finish"
			d.occupied = true
		default:
			continue
		}
		found = append(found, d)
	}
	return found
}

func maintenanceDuring(site *state.Site, w window) *state.Reservation {
	for _, maintenance := range site.Maintenance {
		if windowOf(maintenance).overlaps(w) {
			return maintenance
		}
	}
	return nil
}

// overstayed reports whether a node has a job that cannot be evicted and will outlast a reservation's start.
func (p *planner) overstayed(r *state.Reservation, site *state.Site) bool {
	return slices.ContainsFunc(site.Tasks, func(placed state.PlacedTask) bool {
		job := placed.Job
		return job.Last().Reservation != r && !job.Spec.Preemptible && job.Outlasts(r.Start, p.now)
	})
}

// repair replaces each defective node for which there is an equivalent one, and touches no other. A node
// that was asked for by name may have data that no other has, so it stays.
func (p *planner) repair(r *state.Reservation, defects []defect) (fact events.Event, repaired bool) {
	m := p.newMove(r)
	w := window{state.Latest(r.Start, p.now), r.End}
	var foundFor *state.Site
	var idle []*state.Site
	for _, d := range defects {
		inUse := slices.ContainsFunc(d.site.Tasks, func(placed state.PlacedTask) bool {
			return placed.Job.Last().Reservation == r
		})
		if w.length() <= 0 || (d.occupied && inUse) || len(r.Spec.NodeNames) > 0 {
			continue
		}
		// Most of a reservation's nodes are alike, so one look at the fleet serves for many.
		if foundFor == nil || !m.wereAlike(foundFor, d.site) {
			foundFor, idle = d.site, slices.DeleteFunc(m.spares(d.site, w), func(site *state.Site) bool {
				return p.occupancyOf(site).nonPreemptible.After(w.start)
			})
		}
		if len(idle) > 0 {
			taken := slices.Index(idle, m.replace(d.site, idle, w, "which "+d.what))
			idle = slices.Delete(idle, taken, taken+1)
		} else if soonest := p.soonest(m.spares(d.site, w), w); soonest != nil && !d.occupied {
			// On a busy fleet no node comes wholly free unless one is kept from new work.
			m.replace(d.site, []*state.Site{soonest}, w, "which "+d.what)
			m.clearing = append(m.clearing, soonest.Name)
		}
	}
	return m.fact(), len(m.messages) > 0
}

// soonest returns the busy node that is free first, of those whose time limits end before the window does.
func (p *planner) soonest(sites []*state.Site, w window) (best *state.Site) {
	var bestAt time.Time
	for _, site := range sites {
		o := p.occupancyOf(site)
		if !o.timed.Before(w.end) {
			continue
		}
		at := o.nonPreemptible
		if best == nil || at.Before(bestAt) || (at.Equal(bestAt) && len(site.Tasks) < len(best.Tasks)) {
			best, bestAt = site, at
		}
	}
	return best
}

// move is the changes to one reservation's nodes.
type move struct {
	*planner
	r        *state.Reservation
	nodes    []*state.Site
	clearing []string
	messages []string
	suitable []*state.Site // found on first use
}

func (p *planner) newMove(r *state.Reservation) *move {
	return &move{planner: p, r: r, nodes: slices.Clone(r.Nodes), clearing: slices.Clone(r.Clearing)}
}

// spares returns the nodes that are like an old one, well, and not booked during a window.
func (m *move) spares(old *state.Site, w window) (spares []*state.Site) {
	if m.suitable == nil {
		need, fails := m.needOf(m.r), map[uint64]bool{}
		for _, set := range need.NodeSets(m.st) {
			m.suitable = append(m.suitable, slices.DeleteFunc(set.Nodes, func(site *state.Site) bool {
				if _, known := fails[site.LabelledFingerprint]; !known && site.InService() {
					fails[site.LabelledFingerprint] = need.Check(site) != ""
				}
				return !site.InService() || fails[site.LabelledFingerprint]
			})...)
		}
	}
	// A node that has lost sight of its GPUs must not be replaced by one that never had any.
	devices := devicesOf(m.r.Promised(old))
	alike, own := map[uint64]bool{}, make([]bool, len(m.st.Sites()))
	for _, site := range m.nodes {
		if !site.Removed { // which has no position any more
			own[site.Position] = true
		}
	}
	for _, site := range m.suitable {
		like, known := alike[site.LabelledFingerprint]
		if !known {
			same := m.r.Spec.Same
			like = site.Backend == m.r.Backend && site.Labels[same] == m.r.Promised(old).Labels[same] &&
				maps.EqualFunc(devices, devicesOf(site.Machine), func(had, has int) bool { return has >= had })
			alike[site.LabelledFingerprint] = like
		}
		if like && !own[site.Position] && m.isUnreserved(site, w) {
			spares = append(spares, site)
		}
	}
	return spares
}

func (m *move) wereAlike(a, b *state.Site) bool {
	was, other, same := m.r.Promised(a), m.r.Promised(b), m.r.Spec.Same
	return was.Labels[same] == other.Labels[same] && maps.Equal(devicesOf(was), devicesOf(other))
}

func devicesOf(machine events.Machine) map[events.GPU]int {
	counts := map[events.GPU]int{}
	for _, gpu := range machine.GPUs {
		if gpu.Kind.HandedOut() && gpu.Model != "" {
			counts[events.GPU{Kind: gpu.Kind, Model: gpu.Model, MemoryGiB: gpu.MemoryGiB, Profile: gpu.Profile}]++
		}
	}
	return counts
}

func (m *move) replace(old *state.Site, spares []*state.Site, w window, why string) *state.Site {
	chosen, _ := m.cheapest(spares, 1, w)
	spare := chosen[0]
	m.nodes[slices.Index(m.nodes, old)] = spare
	m.given[spare] = append(m.given[spare], w)
	m.clearing = slices.DeleteFunc(m.clearing, func(name string) bool { return name == old.Name })
	m.messages = append(m.messages, spare.Name+" replaces "+old.Name+", "+why)
	return spare
}

func (m *move) fact() events.Event {
	const most = 10
	return m.r.Fact(&events.ReservationReassigned{
		ID: m.r.ID, Name: m.r.Name, Nodes: state.NamesOf(byName(m.nodes)), Clearing: m.clearing,
		Message: strings.Join(m.messages[:min(most, len(m.messages))], "; "),
	})
}
