package capacity

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Change is what a source of capacity has found.
type Change struct {
	Nodes []events.Node
	// Whole says that the source has no other nodes. Otherwise, Gone names those that it has no longer.
	Whole bool
	Gone  []string
	// Offers is always all that the backend has.
	Offers []events.Offer
}

// Report compares all the nodes that an agent now offers with the state. It returns the
// facts for what has changed, and a complaint for each node that it cannot take. Such a
// node stays as it was last reported, since tasks may be running on it.
func Report(st *state.State, agent string, nodes []events.Node) (facts []events.Event, complaints []string) {
	return Amend(st, agent, Change{Nodes: nodes, Whole: true})
}

// Amend is Report for a Change. Unless that is whole, it looks only at the nodes that it names.
func Amend(st *state.State, agent string, change Change) (facts []events.Event, complaints []string) {
	offered := map[string]bool{}
	for _, node := range change.Nodes {
		node.Agent = agent
		known := st.Node(node.Name)
		complaint := whyRefused(node, known, offered)
		offered[node.Name] = true
		if complaint != "" {
			complaints = append(complaints, complaint)
			continue
		}
		node.Machine = Describe(node.Machine)
		if node.WholeGPUs && known != nil {
			node.GPUs = moveMarksOffBookings(node.GPUs, known)
		}
		node.GPUErrors = currentErrors(node, known)
		outdated := known == nil || (known.Removed && !known.Retired) || known.Health != events.Ready ||
			known.FormerLost > 0
		if outdated || differs(known.Node, node) {
			facts = append(facts, fleetFact(node.Name, &events.NodeReported{Node: node}))
			facts = append(facts, quarantineFacts(node, known)...)
		}
	}
	remove := func(site *state.Site) {
		if site != nil && !site.IsOffer && !site.Removed && site.Agent == agent && !offered[site.Name] {
			facts = append(facts, fleetFact(site.Name, &events.NodeRemoved{Name: site.Name}))
		}
	}
	if change.Whole {
		for _, site := range st.Sites() {
			remove(site)
		}
		return facts, complaints
	}
	for _, name := range change.Gone {
		remove(st.Node(name))
	}
	return facts, complaints
}

// whyRefused says why a reported node cannot be accepted, or returns "".
func whyRefused(node events.Node, known *state.Site, offered map[string]bool) string {
	ids := map[string]bool{}
	for _, gpu := range node.GPUs {
		ids[gpu.ID] = true
	}
	switch {
	case !jobspec.ValidNodeName(node.Name):
		return fmt.Sprintf("%.80q cannot name a node; use letters, digits, ., _ and -", node.Name)
	case offered[node.Name]:
		return fmt.Sprintf("the node %s is offered twice; give each node a name of its own", node.Name)
	case len(ids) < len(node.GPUs) || ids[""]:
		return fmt.Sprintf("the GPUs of %s do not each have an ID of their own; check them with nvidia-smi -L",
			node.Name)
	case known == nil || known.Agent == node.Agent:
		return ""
	case known.Backend != node.Backend && (known.Use.Tasks > 0 || !known.Removed):
		return fmt.Sprintf("the backends %s and %s both have a node called %s, and that of %[2]s is left out; "+
			"give one another name, which for a host is --name", known.Backend, node.Backend, node.Name)
	case known.Use.Tasks > 0 || (known.Health == events.Ready && !known.Removed):
		// Only the agent that started a task can say that it is gone.
		return fmt.Sprintf("another agent offers a node called %s; choose another --name, "+
			"or stop that agent and wait until its node is unreachable and has no tasks", node.Name)
	}
	return ""
}

// differs ignores small changes in free disk space, which would otherwise fill the log.
func differs(known, reported events.Node) bool {
	drift := max(known.DiskBytes-reported.DiskBytes, reported.DiskBytes-known.DiskBytes)
	if !reported.Simulated && drift < max(int64(events.GB), known.DiskBytes/100) {
		reported.DiskBytes = known.DiskBytes
	}
	return !reflect.DeepEqual(asLogged(known), asLogged(reported))
}

// asLogged drops empty lists and maps, as the log does, and the quarantines that the fold adds.
func asLogged(node events.Node) events.Node {
	node.GPUs = slices.Clone(node.GPUs)
	for i := range node.GPUs {
		node.GPUs[i].Quarantine = ""
	}
	if len(node.GPUs) == 0 {
		node.GPUs = nil
	}
	if len(node.Supports) == 0 {
		node.Supports = nil
	}
	if len(node.Labels) == 0 {
		node.Labels = nil
	}
	return node
}

// StateWith returns the state of a stack that has these nodes and nothing else.
func StateWith(nodes []events.Node) (*state.State, error) {
	st := state.New()
	facts, complaints := Report(st, "imagined", nodes)
	if len(complaints) > 0 {
		return nil, errors.New(complaints[0])
	}
	for _, fact := range facts {
		fact.Sequence = st.Sequence + 1
		if err := st.Apply(fact); err != nil {
			return nil, err
		}
	}
	return st, nil
}

func fleetFact(subject string, data any) events.Event {
	return events.Event{Team: events.FleetTeam, Subject: subject, Data: data}
}
