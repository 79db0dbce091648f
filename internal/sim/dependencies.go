package sim

import (
	"slices"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// withReplayedDependencies returns the spec of a job from a log, with its dependencies as a replay
// knows them. There each member is a job of its own, and a rerun is one more beside it.
func withReplayedDependencies(st *state.State, job *state.Job) events.JobSpec {
	replayed := job.Spec
	for _, list := range jobspec.DependenciesOf(&replayed) {
		var references []string
		for _, reference := range *list.References {
			target := st.Exact(reference)
			if list.Kind == jobspec.AfterEach {
				target.Indices = events.IndicesFrom(job.Index(), job.Index())
			}
			if target.Array != nil {
				references = append(references, membersAsOf(st, target, job.Accepted.Sequence)...)
			} else if st.Job(reference) != nil { // or it has been trimmed from the log
				references = append(references, reference)
			}
		}
		*list.References = references
	}
	replayed.After = append(replayed.After, replayed.AfterEach...)
	replayed.AfterEach = nil
	return replayed
}

// membersAsOf names the members that had been rerun by a sequence with their keys, and the rest through their array.
func membersAsOf(st *state.State, target state.Target, sequence uint64) (references []string) {
	array, rest := target.Array, target.Indices
	if rest == nil {
		rest = array.Indices
	}
	var accepted events.Indices
	for _, part := range slices.Backward(array.Parts) {
		sub := part.Submission()
		indices := events.IndicesFrom(part.Index, part.Index)
		if sub != nil {
			indices = sub.Indices
		}
		indices = indices.Intersect(rest)
		isRerun := part.Replaces != "" || (sub != nil && sub.ID != array.ID)
		switch {
		case part.Sequence > sequence:
		case isRerun || rest.Len() == 1:
			for index := range indices.All() {
				references = append(references, st.JobOf(state.Pick{Entry: part}, index).ID)
			}
			rest = rest.Minus(indices)
		default:
			accepted.Add(indices)
		}
	}
	if accepted != nil {
		references = append(references, st.Open(array.Parts[0]).ArrayKey().ID()+"["+accepted.String()+"]")
	}
	return references
}
