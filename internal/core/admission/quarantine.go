package admission

import (
	"cmp"
	"strconv"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func (d *decision) quarantineGPU(data *events.GPUQuarantine) (Verdict, *events.Refusal) {
	_, id, refusal := findGPU(d.st, d.Caller, data.Node, data.GPU)
	refusal = cmp.Or(refusal, checkReason(d.Caller, data.Reason))
	if refusal != nil {
		return Verdict{}, refusal
	}
	reason := cmp.Or(data.Reason, "by "+d.Caller.User)
	return d.fleetVerdict(data.Node,
		&events.GPUQuarantined{Node: data.Node, GPU: id, Reason: reason, By: d.Caller.User}), nil
}

// clearGPU takes a device that is not quarantined too, since the request may be a repeat.
func (d *decision) clearGPU(data *events.GPUClear) (Verdict, *events.Refusal) {
	site, id, refusal := findGPU(d.st, d.Caller, data.Node, data.GPU)
	if refusal != nil {
		return Verdict{}, refusal
	}
	if site.Quarantines[id] == "" && site.QuarantineOf(id) != "" {
		return d.refuse(events.CodeInvalid, "%s is a slice of a quarantined card; clear %s", id,
			site.GPUs[site.IndexOf(id)].Parent)
	}
	return d.fleetVerdict(data.Node, &events.GPUCleared{Node: data.Node, GPU: id, By: d.Caller.User}), nil
}

// findGPU takes an ID or a card's index. A quarantined card may no longer be among the node's.
func findGPU(
	st *state.State,
	caller state.Caller,
	node, reference string,
) (_ *state.Site, id string, _ *events.Refusal) {
	site := st.Node(node)
	switch {
	case site == nil || (site.Removed && !site.Retired):
		return nil, "", caller.Refuse(events.CodeNotFound, "there is no node %.80q; berth nodes lists them", node)
	case site.BackendKind != events.HostsBackend:
		return nil, "", caller.Refuse(events.CodeUnsupported,
			"%s chooses which of its GPUs a task gets, so berth cannot keep one back; drain %s instead", site.Backend,
			node)
	case site.Quarantines[reference] != "":
		return site, reference, nil
	}
	for _, gpu := range site.GPUs {
		if gpu.ID == reference || (gpu.Parent == "" && strconv.Itoa(gpu.Index) == reference) {
			return site, gpu.ID, nil
		}
	}
	return nil, "", caller.Refuse(events.CodeNotFound, "%s has no GPU %.80q; berth gpus lists them", node, reference)
}
