package placement

import (
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Need is what a reservation asks of each node. The code that places jobs decides which nodes meet it.
type Need struct{ *Gang }

// NewNeed takes a normalized spec with one pool. What the nodes can run does not count.
func NewNeed(spec events.JobSpec) Need {
	g := gangOfSpec(&spec, nil) // a reservation takes nodes, and the backends' rules are for jobs
	g.Pools[0].features = nil
	return Need{g}
}

// NodeSet is nodes that could make up a reservation together: on one backend, of one model, and
// within one value of the label in same.
type NodeSet struct {
	Nodes []*state.Site
	// Preference and Alternative are the positions in the request's backends and GPUs.
	Preference, Alternative int
}

// NodeSets returns each set of nodes that would do if they were empty and healthy.
func (n Need) NodeSets(st *state.State) (sets []NodeSet) {
	ideal := IdealFleet(st)
	for _, among := range ideal.groups(n.Gang) {
		for _, bound := range n.bindings(ideal.modelsOn(among.backend)) {
			if nodes := n.suitableNodes(ideal, among.sites, bound[0]); len(nodes) > 0 {
				sets = append(sets, NodeSet{nodes, n.preference(among.sites[0]), bound[0].choice})
			}
		}
	}
	return sets
}

func (n Need) suitableNodes(ideal *Fleet, sites []*state.Site, bound binding) (nodes []*state.Site) {
	pool := n.Pools[0]
	suits := map[uint64]bool{}
	for _, site := range sites {
		fits, known := suits[pool.fingerprintOf(site)]
		if !known {
			_, fits = pool.tryFit(new(ideal.room(site)), bound)
			suits[pool.fingerprintOf(site)] = fits
		}
		if fits && !site.IsOffer {
			nodes = append(nodes, site)
		}
	}
	return nodes
}

// Check says what would keep a node from meeting the need if berth's own tasks were gone, if anything.
func (n Need) Check(site *state.Site) events.Code {
	_, refused := n.Pools[0].fit(room{Site: site}, binding{})
	return refused.Code
}
