package capacity

import (
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// standingErrors adds to a node's errors those known of the cards that it cannot read for now.
// They would otherwise pass for new ones when the cards answer again.
func standingErrors(node events.Node, known *state.Site) (standing []events.GPUError) {
	standing = append(standing, node.GPUErrors...)
	if known == nil {
		return standing
	}
	for _, old := range known.GPUErrors {
		unread := node.ProbeError != "" || slices.ContainsFunc(node.GPUs, func(gpu events.GPU) bool { return gpu.ID == old.GPU && gpu.Fault != "" })
		if unread && !hasError(standing, old) {
			standing = append(standing, old)
		}
	}
	return standing
}

func hasError(all []events.GPUError, one events.GPUError) bool {
	return slices.ContainsFunc(all, func(other events.GPUError) bool { return other.GPU == one.GPU && other.ID == one.ID })
}

// quarantines heeds only errors that the last report lacked, so a card that was cleared stays in service.
func quarantines(node events.Node, known *state.Site) (facts []events.Event) {
	done := map[string]bool{}
	for _, found := range node.GPUErrors {
		if done[found.GPU] || (known != nil && (hasError(known.GPUErrors, found) || known.Quarantines[found.GPU] != "")) {
			continue
		}
		done[found.GPU] = true
		facts = append(facts, fleetFact(node.Name, &events.GPUQuarantined{Node: node.Name, GPU: found.GPU, Reason: found.Message}))
	}
	return facts
}
