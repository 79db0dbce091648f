package booking

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// ailment is why one of a reservation's nodes cannot be had.
type ailment struct {
	site *state.Site
	what string
	// occupied says that the node is well and may come free, so only one that is free now is better.
	occupied bool
	outside  bool // by work that is not berth's
}

// ailments overlooks a node that is merely unreachable, since it is most likely back in a moment.
func (p *planner) ailments(r *state.Reservation) (found []ailment) {
	need := p.needOf(r)
	for _, site := range r.Nodes {
		a := ailment{site: site}
		switch code := need.Check(site); {
		case site.Removed:
			a.what = "was removed"
		case site.Health == events.Lost:
			a.what = "is lost"
		case site.Drained:
			a.what = "is drained"
		case site.Excluded != "":
			a.what = "is left out (" + site.Excluded + ")"
		case code == events.CodeGPUFault:
			a.what = "has a faulty GPU"
		case slices.Contains([]events.Code{events.CodeGPUsOutside, events.CodeCPUBusy, events.CodeMemoryBusy, events.CodeDiskBusy}, code):
			a.what, a.occupied, a.outside = "is busy outside berth", true, true
		case code != "" && code != events.CodeUnreachable && (code != events.CodeDisk || !r.Opened): // the team may fill its own disks
			a.what = "no longer has what was asked for (" + string(code) + ")"
		case slices.Contains(r.Clearing, site.Name) && p.overstayed(r, site):
			a.what, a.occupied = "runs an earlier job that is left to finish", true
		default:
			continue
		}
		found = append(found, a)
	}
	return found
}

func (p *planner) overstayed(r *state.Reservation, site *state.Site) bool {
	return slices.ContainsFunc(site.Tasks, func(tenant state.PlacedTask) bool {
		job := tenant.Job
		gone := job.GoneBy(p.now)
		return job.Last().Reservation != r && !job.Spec.Preemptible && (gone.IsZero() || gone.After(r.Start))
	})
}

// repair replaces each ailing node for which there is a like one, and touches no other. A node that
// was asked for by name may have data that no other has, so it stays.
func (p *planner) repair(r *state.Reservation, ailments []ailment) (fact events.Event, repaired bool) {
	m, w := p.moving(r), window{state.Latest(r.Start, p.now), r.End}
	for _, a := range ailments {
		inUse := slices.ContainsFunc(a.site.Tasks, func(tenant state.PlacedTask) bool { return tenant.Job.Last().Reservation == r })
		if w.length() <= 0 || (a.occupied && inUse) || len(r.Spec.NodeNames) > 0 {
			continue
		}
		spares := m.spares(a.site, w)
		clear := slices.DeleteFunc(slices.Clone(spares), func(site *state.Site) bool { return p.occupancyOf(site).firm.After(w.start) })
		if len(clear) > 0 {
			m.replace(a.site, clear, w, "which "+a.what)
		} else if soonest := p.soonest(spares, w); soonest != nil && !a.occupied {
			// On a busy fleet no node comes wholly free unless one is kept from new work.
			m.replace(a.site, []*state.Site{soonest}, w, "which "+a.what)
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
		if at := o.firm; o.timed.Before(w.end) && (best == nil || at.Before(bestAt) || (at.Equal(bestAt) && len(site.Tasks) < len(best.Tasks))) {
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

func (p *planner) moving(r *state.Reservation) *move {
	return &move{planner: p, r: r, nodes: slices.Clone(r.Nodes), clearing: slices.Clone(r.Clearing)}
}

// spares returns the nodes that are like an old one, well, and not booked during a window.
func (m *move) spares(old *state.Site, w window) (spares []*state.Site) {
	if m.suitable == nil {
		need := m.needOf(m.r)
		for _, choice := range need.NodeSets(m.st) {
			m.suitable = append(m.suitable, slices.DeleteFunc(choice.Nodes, func(site *state.Site) bool {
				return !site.InService() || need.Check(site) != ""
			})...)
		}
	}
	// A node that has lost sight of its GPUs must not be replaced by one that never had any.
	devices, alike := devicesOf(m.r.Promised(old)), map[uint64]bool{}
	for _, site := range m.suitable {
		like, known := alike[site.LabelledFingerprint]
		if !known {
			like = site.Backend == m.r.Backend && site.Labels[m.r.Spec.Same] == m.r.Promised(old).Labels[m.r.Spec.Same] &&
				maps.EqualFunc(devices, devicesOf(site.Machine), func(had, has int) bool { return has >= had })
			alike[site.LabelledFingerprint] = like
		}
		if like && !slices.Contains(m.nodes, site) && m.isUnbooked(site, w) {
			spares = append(spares, site)
		}
	}
	return spares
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

func (m *move) replace(old *state.Site, spares []*state.Site, w window, why string) {
	chosen, _ := m.cheapest(spares, 1, w)
	spare := chosen[0]
	m.nodes[slices.Index(m.nodes, old)], m.given[spare] = spare, append(m.given[spare], w)
	m.clearing = slices.DeleteFunc(m.clearing, func(name string) bool { return name == old.Name })
	m.messages = append(m.messages, spare.Name+" replaces "+old.Name+", "+why)
}

func (m *move) fact() events.Event {
	const most = 10
	return m.r.Fact(&events.ReservationReassigned{
		ID: m.r.ID, Name: m.r.Name, Nodes: state.NamesOf(byName(m.nodes)), Clearing: m.clearing,
		Message: strings.Join(m.messages[:min(most, len(m.messages))], "; "),
	})
}
