package capacity

import (
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// currentErrors returns a node's GPU errors, plus the known ones of GPUs that cannot be read at the moment.
// Those would otherwise count as new when the GPUs answer again.
func currentErrors(node events.Node, known *state.Site) (current []events.GPUError) {
	current = append(current, node.GPUErrors...)
	if known == nil {
		return current
	}
	for _, old := range known.GPUErrors {
		unread := node.ProbeError != "" || slices.ContainsFunc(node.GPUs, func(gpu events.GPU) bool {
			return gpu.ID == old.GPU && gpu.Fault != ""
		})
		if unread && !hasError(current, old) {
			current = append(current, old)
		}
	}
	return current
}

func hasError(all []events.GPUError, one events.GPUError) bool {
	return slices.ContainsFunc(all, func(other events.GPUError) bool {
		return other.GPU == one.GPU && other.ID == one.ID
	})
}

// quarantineFacts quarantines a GPU only for an error that the last report lacked, so a GPU that an admin has
// cleared stays in service.
func quarantineFacts(node events.Node, known *state.Site) (facts []events.Event) {
	done := map[string]bool{}
	for _, found := range node.GPUErrors {
		if done[found.GPU] ||
			(known != nil && (hasError(known.GPUErrors, found) || known.Quarantines[found.GPU] != "")) {
			continue
		}
		done[found.GPU] = true
		facts = append(facts, fleetFact(node.Name, &events.GPUQuarantined{
			Node:   node.Name,
			GPU:    found.GPU,
			Reason: found.Message,
		}))
	}
	return facts
}
