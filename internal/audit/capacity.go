package audit

import (
	"fmt"
	"slices"

	"github.com/berth/berth/pkg/events"
)

type node struct {
	name     string
	reports  []events.Machine // oldest first
	revision uint64
	agent    string
	silence  events.Health
	// It is withdrawn by its agent, and retired or drained by an admin, which its agent's reports do not undo.
	withdrawn, retired, drained bool
	excluded                    bool

	quarantined map[string]bool

	booked events.Booking
	milli  map[string]int
}

// unavailability says why the node takes no work, if it does not.
func (n *node) unavailability() string {
	switch {
	case n.withdrawn || n.retired:
		return "removed"
	case n.drained:
		return "drained"
	case n.excluded:
		return "left out"
	}
	return string(n.silence)
}

func (n *node) isQuarantined(taken events.TaskGPU) bool {
	return slices.ContainsFunc(n.reports[len(n.reports)-1].GPUs, func(gpu events.GPU) bool {
		return gpu.ID == taken.ID && (n.quarantined[gpu.ID] || n.quarantined[gpu.Parent])
	})
}

func (a *auditor) node(name string) *node {
	if a.nodes[name] == nil {
		a.nodes[name] = &node{name: name, quarantined: map[string]bool{}, milli: map[string]int{}}
	}
	return a.nodes[name]
}

// claim is what one task takes of a node.
type claim struct {
	node *node
	events.Booking
	gpus []events.TaskGPU
}

// claims counts what the spec asks for, even if the placement says that it books less.
func (a *auditor) claims(spec *events.JobSpec, tasks []events.Task) (claims []claim) {
	for _, task := range tasks {
		if task.Offer != "" {
			continue // it gets a whole machine that is made for it
		}
		asked := askedFor(spec, task)
		claims = append(claims, claim{node: a.node(task.Node), gpus: task.GPUs, Booking: events.Booking{
			CPUMilli:    max(asked.CPUMilli, task.Booked.CPUMilli),
			MemoryBytes: max(asked.MemoryBytes, task.Booked.MemoryBytes),
			DiskBytes:   max(asked.DiskBytes, task.Booked.DiskBytes),
		}})
	}
	return claims
}

func book(claims []claim, sign int) {
	for _, c := range claims {
		if sign > 0 {
			c.node.booked = c.node.booked.Plus(c.Booking)
		} else {
			c.node.booked = c.node.booked.Minus(c.Booking)
		}
		for _, gpu := range c.gpus {
			c.node.milli[gpu.ID] += sign * gpu.Milli
		}
	}
}

// checkClaims looks at claims that have just been booked. A node that can no longer hold one
// voids the placement; a node that never could is overbooked.
func checkClaims(claims []claim) (finding Finding) {
	for _, c := range claims {
		n := c.node
		if len(n.reports) == 0 {
			return Finding{Kind: Overbooked, Message: fmt.Sprintf("no node %s was ever reported", n.name)}
		}
		excess := c.excess(n.reports[len(n.reports)-1])
		switch {
		case !slices.ContainsFunc(n.reports, func(machine events.Machine) bool { return c.excess(machine) == "" }):
			return Finding{Kind: Overbooked, Message: excess}
		case excess != "":
			finding = Finding{Kind: Void, Message: "the node had changed: " + excess}
		case n.unavailability() != "":
			finding = Finding{Kind: Void, Message: fmt.Sprintf("%s was %s", n.name, n.unavailability())}
		case slices.ContainsFunc(c.gpus, n.isQuarantined):
			finding = Finding{Kind: Void, Message: fmt.Sprintf("a GPU of %s was quarantined", n.name)}
		}
	}
	return finding
}

// excess says what the claim takes beyond what the machine has, if anything.
func (c claim) excess(machine events.Machine) string {
	n := c.node
	for _, taken := range c.gpus {
		i := slices.IndexFunc(machine.GPUs, func(gpu events.GPU) bool { return gpu.ID == taken.ID })
		if i < 0 {
			return fmt.Sprintf("%s has no GPU %s", n.name, taken.ID)
		}
		gpu := machine.GPUs[i]
		switch {
		case gpu.Busy || gpu.Fault != "" || gpu.Kind == events.KindPartitioned || gpu.Kind == events.KindDisplay:
			return fmt.Sprintf("the GPU %s is not to be handed out", gpu.ID)
		case gpu.Model != taken.Model:
			return fmt.Sprintf("the GPU %s is of the model %s, not %s", gpu.ID, gpu.Model, taken.Model)
		case n.milli[gpu.ID] > events.WholeGPU:
			return fmt.Sprintf("the GPU %s has %d thousandths booked", gpu.ID, n.milli[gpu.ID])
		}
	}
	for _, resource := range []struct {
		unit                 string
		taken, booked, total int64
	}{
		{"millicores", c.CPUMilli, n.booked.CPUMilli, machine.CPUMilli},
		{"bytes of memory", c.MemoryBytes, n.booked.MemoryBytes, machine.MemoryBytes},
		{"bytes of disk", c.DiskBytes, n.booked.DiskBytes, machine.DiskBytes},
	} {
		if resource.taken > 0 && resource.booked > resource.total {
			return fmt.Sprintf("%s has %d of %d %s booked", n.name, resource.booked, resource.total, resource.unit)
		}
	}
	return ""
}

// followNode ignores a fact that is about no node.
func (a *auditor) followNode(fact events.Event) {
	switch data := fact.Data.(type) {
	case *events.NodeReported:
		n := a.node(data.Name)
		n.reports = append(n.reports, data.Machine)
		n.revision = fact.Sequence
		n.silence = ""
		n.excluded = data.Excluded != ""
		n.withdrawn = false
		n.retired = n.retired && n.agent == data.Agent
		n.agent = data.Agent
	case *events.NodeSilent:
		// A plain subscriber gets no sequences, and so cannot tell that a report has overtaken this.
		n := a.node(data.Name)
		if n.revision == 0 || n.revision == data.Revision {
			n.silence = data.Health
		}
	case *events.NodeRemoved:
		n := a.node(data.Name)
		n.withdrawn = data.By == ""
		n.retired = data.By != ""
	case *events.NodeDrained:
		a.node(data.Name).drained = true
	case *events.NodeResumed:
		n := a.node(data.Name)
		n.drained = false
		n.retired = false
	case *events.GPUQuarantined:
		a.node(data.Node).quarantined[data.GPU] = true
	case *events.GPUCleared:
		delete(a.node(data.Node).quarantined, data.GPU)
	}
}
