package admission

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// mostReruns is the acceptances that one write can store together. Members that are alike share one.
const mostReruns = 500

// original is a job that is to be run again, or members of one submission that are alike.
type original struct {
	*state.Job
	entry   *state.Entry
	members events.Indices
	// unmet says that any of them may have ended without its dependencies being met.
	unmet bool
}

// isAmong reports whether a target has any of the members, whose places their reruns take.
func (o original) isAmong(target state.Target) bool {
	return o.members != nil && target.Array == o.entry.InArray() &&
		(target.Indices == nil || target.Indices.Intersect(o.members) != nil)
}

// isAwaitedBy reports whether any of the references has the members, or still waits for them through other jobs.
func (o original) isAwaitedBy(st *state.State, references []string) bool {
	seen := map[string]bool{}
	for pending := slices.Clone(references); len(pending) > 0 && o.members != nil; pending = pending[1:] {
		if seen[pending[0]] {
			continue
		}
		target := st.Exact(pending[0])
		seen[pending[0]] = true
		if o.isAmong(target) {
			return true
		} else if _, current := st.NameAndState(target); current == "" || current.Final() {
			continue
		}
		for _, pick := range st.Picks(target) {
			jobs := pick.Unfinished()
			if slices.ContainsFunc(jobs, func(job *state.Job) bool { return job.Awaits > 0 }) {
				for _, list := range jobspec.DependenciesOf(&jobs[0].Spec) {
					pending = append(pending, *list.References...)
				}
			}
		}
	}
	return false
}

// mayNeverHaveRun goes by the outcome too, since a member whose details have expired has no attempts.
func mayNeverHaveRun(job *state.Job) bool {
	unplaced := []events.Code{events.CodeDependencyFailed, events.CodeCancelled, events.CodeReservationEnded}
	return len(job.Attempts) == 0 && slices.Contains(unplaced, job.Outcome.Reason.Code)
}

// rerun accepts a new job for each one that has ended, and answers with their IDs.
func (d *decision) rerun(data *events.JobRerun) (Verdict, *events.Refusal) {
	applied := &events.RequestApplied{Request: d.Type}
	keyOf := func(position int) string { return deriveID("job", d.id, strconv.Itoa(position)) }
	for entry := d.st.EntryByKey(keyOf(0)); entry != nil; entry = d.st.EntryByKey(keyOf(len(applied.Jobs))) {
		noteRerun(applied, d.st.Open(entry).Accepted)
	}
	if applied.Changed > 0 {
		return d.unstored(d.Caller.Team, d.id, applied, nil), nil
	}

	_, picks, refusal := d.selectJobs(data.Target)
	if refusal != nil {
		return Verdict{}, refusal
	}
	originals, refusal := originalsOf(d.st, d.Caller, picks, data.Failed)
	if refusal != nil {
		return Verdict{}, refusal
	}
	var facts []events.Event
	reruns := map[string]string{}
	for i, old := range originals {
		admitted, refusal := d.batch.checkRerun(d.st, d.Caller, old, data.Changes, reruns, d.now)
		if refusal != nil {
			return Verdict{}, refusal
		}
		accepted := d.accept(keyOf(i), admitted)
		accepted.Environment = old.Environment
		if old.entry.InArray() != nil {
			accepted.Name = old.entry.Name // a name that came from the program must go on meaning the whole array
		}
		fact := d.fact(accepted.ID, accepted)
		if sub := old.entry.Submission(); sub != nil {
			accepted.Array = sub.Array
			members := &events.ArrayAccepted{
				JobAccepted: *accepted,
				Indices:     old.members,
				Limit:       sub.Limit,
				Tag:         sub.Tag,
			}
			if refusal := checkArraySize(d.Caller, members); refusal != nil {
				return Verdict{}, refusal
			}
			fact = d.fact(sub.Array, members)
		} else {
			accepted.Replaces, reruns[old.ID] = old.ID, accepted.ID
		}
		facts = append(facts, fact)
		noteRerun(applied, fact)
	}
	applied.Skipped = countOf(picks) - applied.Changed
	return d.unstored(d.Caller.Team, d.id, applied, facts), nil
}

func noteRerun(applied *events.RequestApplied, fact events.Event) {
	accepted := Acceptance(fact)
	applied.Jobs = append(applied.Jobs, accepted.ID)
	applied.Changed += max(1, fact.Members().Len())
	if applied.Warnings == nil {
		applied.Warnings = accepted.Warnings
	}
}

// originalsOf returns what is to be run again, each after all that it may depend on.
func originalsOf(
	st *state.State,
	caller state.Caller,
	picks []state.Pick,
	onlyFailed bool,
) (originals []original, _ *events.Refusal) {
	wanted := func(state events.State) bool { return state == events.Failed || (state.Final() && !onlyFailed) }
	for _, pick := range picks {
		entry := pick.Entry
		ended := pick.InStates(wanted).Current()
		switch {
		case len(ended.Indices) == 0:
			continue
		case entry.Team != caller.Team || entry.User != caller.User:
			return nil, caller.Refuse(events.CodeForbidden,
				"job %s is %s's, and only they can rerun it, since it runs with their secrets and variables", entry.ID,
				entry.User)
		case entry.Sequence < st.Replaced(caller.User):
			return nil, caller.Refuse(events.CodeForbidden,
				"job %s is that of an earlier user called %s, and ran with their variables; submit it anew", entry.ID,
				entry.User)
		case entry.Expired:
			return nil, caller.Refuse(events.CodeNotFound, "the spec of job %s has expired; submit it anew", entry.ID)
		}
		originals = append(originals, groupAlike(st, ended)...)
		if len(originals) > mostReruns {
			return nil, caller.Refuse(events.CodeTooLarge,
				"one rerun can take %d separate jobs, and this selects more; rerun them in parts", mostReruns)
		}
	}
	// A script that mends a sweep must not fail because the sweep is whole.
	if len(originals) == 0 && !onlyFailed {
		return nil, caller.Refuse(events.CodeWrongState,
			"none of these jobs has ended and not been rerun since; berth requeue restarts a job that runs")
	}
	slices.SortStableFunc(originals,
		func(a, b original) int { return cmp.Compare(firstAccepted(st, a.entry), firstAccepted(st, b.entry)) })
	return originals, nil
}

// firstAccepted is the sequence at which a job or its array was submitted, before any rerun.
func firstAccepted(st *state.State, entry *state.Entry) uint64 {
	if entry.Submission() != nil {
		return entry.InArray().Parts[0].Sequence
	}
	for st.Entry(entry.Replaces) != nil {
		entry = st.Entry(entry.Replaces)
	}
	return entry.Sequence
}

// groupAlike keeps the time limit and the priority that each member had at its end.
func groupAlike(st *state.State, pick state.Pick) (groups []original) {
	if pick.Entry.Submission() == nil {
		job := st.Open(pick.Entry)
		return []original{{Job: job, entry: pick.Entry, unmet: mayNeverHaveRun(job)}}
	}
	var alike []original
	st.EachFinishedJob(pick, func(job *state.Job, members events.Indices) {
		at := slices.IndexFunc(alike, func(group original) bool {
			return group.Spec.Time == job.Spec.Time && group.Priority() == job.Priority()
		})
		if at < 0 {
			at = len(alike)
			alike = append(alike, original{Job: job, entry: pick.Entry})
		}
		alike[at].members.Add(members)
		alike[at].unmet = alike[at].unmet || mayNeverHaveRun(job)
	})
	for _, group := range alike {
		for _, members := range state.Chunks(group.members) {
			groups = append(groups, original{group.Job, group.entry, members, group.unmet})
		}
	}
	return groups
}

func (b *Batch) checkRerun(
	st *state.State,
	caller state.Caller,
	old original,
	changes []byte,
	reruns map[string]string,
	now time.Time,
) (Admitted, *events.Refusal) {
	before := st.Open(old.entry).Spec
	before.Time = old.Spec.Time
	before.Priority = old.Spec.Priority
	before.Paused = false
	before.NotBefore = ""
	job, err := jobspec.Change(before, changes)
	if err != nil {
		return Admitted{}, Refuse(caller, events.CodeInvalidSpec, err)
	}
	// Its own dependencies are exact already, and may be on reruns that the state does not have yet.
	var kept [4][]string
	for i, list := range jobspec.DependenciesOf(&job) {
		if slices.Equal(*list.References, *jobspec.DependenciesOf(&before)[i].References) {
			kept[i] = carryOver(st, *list.References, reruns)
			*list.References = nil
		}
	}
	admitted, refusal := b.check(st, caller, job, now)
	for i, list := range jobspec.DependenciesOf(&admitted.Spec) {
		if refusal == nil && old.isAwaitedBy(st, *list.References) {
			refusal = caller.Refuse(events.CodeInvalidSpec,
				"%s: this has or awaits a member that is being rerun, which would wait for itself", list.Kind)
		}
		*list.References = append(*list.References, kept[i]...)
		// The fold takes a job that has expired to have succeeded.
		needsOutcome := list.Kind == jobspec.AfterFailure || (old.unmet && list.Kind != jobspec.AfterAny)
		for _, reference := range kept[i] {
			admitted.specBytes += int64(len(reference))
			_, current := st.NameAndState(st.Exact(reference))
			if current == "" && needsOutcome && !isRerun(reference, reruns) {
				message := fmt.Sprintf("%s has expired, so it is not known how it ended; give the rerun its own %s",
					reference, list.Kind)
				refusal = cmp.Or(refusal, caller.Refuse(events.CodeUnknownJob, "%s", message))
			}
		}
	}
	return admitted, refusal
}

func isRerun(id string, reruns map[string]string) bool {
	for _, rerun := range reruns {
		if rerun == id {
			return true
		}
	}
	return false
}
