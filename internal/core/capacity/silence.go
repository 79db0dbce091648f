package capacity

import (
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Silence returns the facts for nodes whose agents have been silent too long. silentFor must not count time
// when berth itself could not listen. Only a host is ever lost in this way: a silent API says nothing about
// the nodes behind it, whose tasks may still run.
func Silence(st *state.State, silentFor func(agent string) time.Duration) []events.Event {
	var facts []events.Event
	for _, site := range st.Sites() {
		if site.Agent == "" || site.Health == events.Lost {
			continue
		}
		health := site.Health
		silence := events.Duration(silentFor(site.Agent))
		switch {
		case silence >= max(st.Policy.Timeouts.Lost, site.FormerLost) && site.BackendKind == events.HostsBackend:
			health = events.Lost
		case silence >= st.Policy.Timeouts.Unreachable:
			health = events.Unreachable
		}
		if health != site.Health {
			facts = append(facts, fleetFact(site.Name, &events.NodeSilent{
				Name:     site.Name,
				Health:   health,
				Revision: site.Revision,
			}))
		}
	}
	return facts
}
