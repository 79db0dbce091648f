package intake

import (
	"context"
	"errors"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// requireSnapshots refuses the jobs whose files are not stored whole, or might be deleted before the job is in the log.
func (in *intake) requireSnapshots(ctx context.Context, batch []received, verdicts []admission.Verdict) {
	type use struct {
		caller   state.Caller
		snapshot string
	}
	var checked map[use]*events.Refusal
	for i, request := range batch {
		for _, fact := range verdicts[i].Writes() {
			accepted := admission.Acceptance(fact)
			if accepted == nil || !accepted.Spec.HasFiles() {
				continue
			}
			if checked == nil {
				checked = map[use]*events.Refusal{}
			}
			key := use{request.Caller, accepted.Spec.Snapshot}
			if _, found := checked[key]; !found {
				checked[key] = in.checkSnapshot(ctx, key.caller, key.snapshot)
			}
			if refusal := checked[key]; refusal != nil {
				verdicts[i] = unlogged(request.Reject(refusal))
			}
		}
	}
}

func (in *intake) checkSnapshot(ctx context.Context, caller state.Caller, id string) *events.Refusal {
	if id == "" {
		return caller.Refuse(events.CodeInvalidSpec,
			"files: they have not been sent; send them first, and give their ID as snapshot")
	}
	var owner state.Owner
	in.env.Log.Read(func(st *state.State) { owner = st.OwnerFor(caller) })
	_, stays, err := in.files.Snapshot(ctx, owner, id)
	if _, isRefusal := errors.AsType[*events.Refusal](err); isRefusal {
		return caller.Refuse(events.CodeInvalidSpec, "snapshot: %v", err)
	} else if err != nil {
		return caller.Refuse(events.CodeUnavailable, "the job's files cannot be looked up: %v", err)
	}
	if !stays {
		in.env.Log.Read(func(st *state.State) { stays = st.Snapshots()[id] })
	}
	if !stays {
		return caller.Refuse(events.CodeInvalidSpec, "snapshot: it was made too long ago; send the files again")
	}
	return nil
}
