package scheduler

import (
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Need is what a reservation asks of each node. It is judged by the code that places jobs.
type Need struct{ gang *gang }

// NewNeed takes a normalized spec with one pool. What the nodes can run does not count.
func NewNeed(spec events.JobSpec) Need {
	g := newGang(&spec, nil) // a reservation takes nodes, and only offers have pins
	g.pools[0].features = nil
	return Need{g}
}

// Choice is nodes that could make up a reservation together: on one backend, of one model, and within one value of same.
type Choice struct {
	Nodes []*state.Site
	// Preference and Alternative are the positions in the request's backends and GPUs.
	Preference, Alternative int
}

// Choices returns each set of nodes that would do if they were empty and well.
func (n Need) Choices(st *state.State) (choices []Choice) {
	ideal, d := newFleet(st, true), n.gang.pools[0]
	for _, group := range ideal.groups(n.gang) {
		for _, bound := range n.gang.bindings(ideal.modelsOn(group.backend)) {
			choice, suits := Choice{Preference: n.gang.preference(group.sites[0]), Alternative: bound[0].choice}, map[uint64]bool{}
			for _, site := range group.sites {
				fits, known := suits[d.buildOf(site)]
				if !known {
					_, fits = d.tryFit(new(ideal.room(site)), bound[0])
					suits[d.buildOf(site)] = fits
				}
				if fits && !site.IsOffer {
					choice.Nodes = append(choice.Nodes, site)
				}
			}
			if len(choice.Nodes) > 0 {
				choices = append(choices, choice)
			}
		}
	}
	return choices
}

// Hindrance says what would keep a node from meeting the need if berth's own tasks were gone, if anything.
func (n Need) Hindrance(site *state.Site) events.Code {
	_, refused := n.gang.pools[0].fit(room{Site: site}, binding{})
	return refused.code
}

// Explain says why the fleet could never meet the need: a summary, and then the nodes counted by reason.
func (n Need) Explain(st *state.State, now time.Time) []events.Reason {
	r := new(Scheduler).newRound(st, now)
	g := *n.gang
	g.job = Imagined(st, state.Caller{}, *g.spec)
	r.ledger = &ledger{st: st}
	e := explanation{round: r, gang: &g}
	reasons := e.reasons(false)
	reasons[0] = events.Reason{Code: events.CodeNeverFits, Message: "needs " + n.String() + ", which the fleet cannot provide"}
	return reasons
}

// String gives the need for people to read.
func (n Need) String() string { return n.gang.describe() }
