package admission

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// mostResolved bounds the names that a verdict explains.
const mostResolved = 256

// resolveDependencies turns names into IDs, so that a later job of the same name changes nothing.
func (a *Admitted) resolveDependencies(st *state.State, caller state.Caller, job *events.JobSpec) *events.Refusal {
	lookup := state.Lookup{Caller: caller, Intent: state.Await, ByNameAs: "name="}
	if job.Array != nil && !job.IsArray() {
		lookup.NotIn = state.ArrayKey{
			Team:  caller.Team,
			User:  caller.User,
			Name:  job.Array.Name,
			Limit: job.Array.Limit,
		}.ID()
	}
	for _, list := range jobspec.DependenciesOf(job) {
		refuse := func(at int, code events.Code, message string) *events.Refusal {
			var problems document.Problems
			problems.Add(fmt.Sprintf("%s[%d]", list.Kind, at), "%s", message)
			return Refuse(caller, code, problems)
		}
		typed, at, refusal := a.expandSelectors(st, caller, *list.References)
		var targets []state.Target
		if refusal == nil {
			targets, at, refusal = st.FindAll(lookup, typed)
		}
		if refusal != nil && refusal.Reason.Code == events.CodeAmbiguous {
			return refuse(at, events.CodeAmbiguous, refusal.Reason.Message)
		} else if refusal != nil {
			return refuse(at, events.CodeUnknownJob, refusal.Reason.Message)
		}
		*list.References = nil
		seen := map[string]bool{}
		for i, target := range targets {
			if fault := checkTarget(job, list.Kind, target, lookup.NotIn); fault != "" {
				return refuse(i, events.CodeInvalidSpec, typed[i]+" "+fault)
			}
			if reference := target.Reference(); !seen[reference] {
				seen[reference] = true
				*list.References = append(*list.References, reference)
				a.noteTarget(st, typed[i], target)
			}
		}
	}
	return nil
}

// expandSelectors puts the IDs of all the caller's jobs with a name or a tag in place of name=NAME and tag=TAG.
func (a *Admitted) expandSelectors(
	st *state.State,
	caller state.Caller,
	references []string,
) (expanded []string, at int, _ *events.Refusal) {
	searches := 0
	for at, reference := range references {
		key, value, _ := strings.Cut(reference, "=")
		selector, selects := map[string]events.Selector{"name": {Name: value}, "tag": {Tag: value}}[key]
		if !selects || value == "" || st.HasName(caller, reference) {
			expanded = append(expanded, reference)
			continue
		}
		searches++
		if searches > state.MostSearches {
			return nil, at, caller.Refuse(events.CodeTooLarge, "at most %d entries can be selectors",
				state.MostSearches)
		}
		selection, _ := st.Select(caller, state.Await, selector) // it has nothing that could be refused
		targets := selection.Whole()
		if len(targets) == 0 {
			return nil, at, caller.Refuse(events.CodeNotFound, "you have no job with the %s %.200s", key, value)
		}
		for _, target := range targets {
			expanded = append(expanded, target.Reference())
			target.ByName = true
			a.noteTarget(st, reference, target)
		}
	}
	return expanded, 0, nil
}

// checkTarget completes a sentence about a dependency that could never be met, or is empty.
func checkTarget(job *events.JobSpec, kind jobspec.DependencyKind, target state.Target, ownArray string) string {
	switch {
	case target.Array != nil && target.Array.ID == ownArray && target.Indices == nil:
		return "is the job's own array, so it would wait for itself"
	case kind != jobspec.AfterEach:
		return ""
	case target.Array == nil || target.Indices != nil:
		return "is not a whole array, so it has no index to pair with each; use after"
	}
	if lacking := indicesOf(job).Minus(target.Array.Indices); lacking != nil {
		return fmt.Sprintf("has no member %.80s to pair with; its indices are %.80s", lacking, target.Array.Indices)
	}
	return ""
}

// indicesOf returns those of a valid spec of an array, or of one member.
func indicesOf(job *events.JobSpec) events.Indices {
	if !job.IsArray() {
		return events.IndicesFrom(job.Array.Index, job.Array.Index)
	}
	indices, _, _ := job.Members()
	return indices
}

// rangeBytes is what the state spends on each range of the members that a job waits for.
const rangeBytes = 8

// noteTarget says what a name was taken to mean, which may be older than its user thinks.
func (a *Admitted) noteTarget(st *state.State, typed string, target state.Target) {
	a.specBytes += rangeBytes * int64(len(target.Indices))
	if !target.ByName || len(a.resolved) == mostResolved {
		return
	}
	_, current := st.NameAndState(target)
	resolved := events.Resolved{Name: typed, ID: target.Job, State: current}
	if target.Array == nil {
		resolved.SubmittedAt = st.Job(target.Job).Accepted.Time
	} else {
		resolved.ID, resolved.SubmittedAt = target.Array.ID, st.Open(target.Array.Parts[0]).Accepted.Time
		resolved.Members = countOf(target.Array.Picks(target.Indices))
	}
	a.resolved = append(a.resolved, resolved)
}

// carryOver returns the dependencies of a job that is rerun, each replaced by its own rerun if it has one.
func carryOver(st *state.State, references []string, reruns map[string]string) (carried []string) {
	for _, reference := range references {
		for entry := st.Entry(reference); entry != nil && entry.ReplacedBy() != ""; entry = st.Entry(reference) {
			reference = entry.ReplacedBy()
		}
		member := st.Job(reference)
		if member != nil && member.Array != "" {
			reference = fmt.Sprintf("%s[%d]", member.Array, member.Index())
		} else if rerun := reruns[reference]; rerun != "" {
			reference = rerun
		}
		carried = append(carried, reference)
	}
	return slices.Clip(carried)
}
