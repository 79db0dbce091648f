package audit

import (
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pkg/events"
)

// checkNodeNames keeps a job on the nodes that its spec allows.
func (a *auditor) checkNodeNames(j *job, placed *events.JobPlaced) {
	for _, task := range placed.Tasks {
		if len(j.Spec.NodeNames) > 0 && !slices.Contains(j.Spec.NodeNames, task.Site()) {
			a.fault(WrongNode, j.ID, "it is on %s, which node_names lacks", task.Site())
		}
		if slices.Contains(j.Spec.ExcludeNodes, task.Site()) {
			a.fault(WrongNode, j.ID, "it is on %s, which exclude_nodes has", task.Site())
		}
	}
}

// checkDue checks that a job's first placement comes after all that it was to wait for.
func (a *auditor) checkDue(j *job, at time.Time) {
	due, _ := j.Spec.NotBefore.Resolve(at, nil)
	if at.Before(due) {
		a.fault(TooEarly, j.ID, "it was placed %s ahead of not_before", due.Sub(at))
	}
	succeeded := func(first *job) bool { return first.outcome == events.Succeeded }
	a.checkAll(j, "after", j.Spec.After, succeeded)
	a.checkAll(j, "after_any", j.Spec.AfterAny, func(first *job) bool { return first.finishes > 0 })
	a.checkAll(j, "after_each", j.Spec.AfterEach, succeeded)
	hasFailure := func(reference string) bool {
		jobs := a.resolve(j, "after_failure", reference)
		return slices.ContainsFunc(jobs, func(first *job) bool { return first.outcome == events.Failed })
	}
	if len(j.Spec.AfterFailure) > 0 && !slices.ContainsFunc(j.Spec.AfterFailure, hasFailure) {
		a.fault(TooEarly, j.ID, "nothing in after_failure had failed")
	}
}

// checkAll checks that each job of a dependency meets it. It passes over jobs that joined an array later,
// since the dependency may have been met by then.
func (a *auditor) checkAll(j *job, key string, references []string, meets func(*job) bool) {
	for _, reference := range references {
		jobs := a.resolve(j, key, reference)
		if len(jobs) == 0 {
			a.fault(TooEarly, j.ID, "%s in %s was never accepted", reference, key)
		}
		for _, first := range jobs {
			isGone := first.maybeExpiredAt <= j.acceptedAt || first.array.mayHaveExpired(j.metBefore)
			if first.acceptedAt < j.acceptedAt && !isGone && !meets(first) {
				a.fault(TooEarly, j.ID, "%s did not meet its %s", first.ID, key)
				break
			}
		}
	}
}

// checkDependencyFailed looks for the cause of a job's dependency_failed.
func (a *auditor) checkDependencyFailed(j *job) {
	anyOf := func(key string, references []string, is func(*job) bool) bool {
		return slices.ContainsFunc(references, func(reference string) bool {
			return slices.ContainsFunc(a.resolve(j, key, reference), is)
		})
	}
	fellShort := func(first *job) bool { return first.finishes > 0 && first.outcome != events.Succeeded }
	mayFail := func(first *job) bool { return first.finishes == 0 && first.acceptedAt < j.acceptedAt }
	switch {
	case anyOf("after", j.Spec.After, fellShort), anyOf("after_each", j.Spec.AfterEach, fellShort):
	case len(j.Spec.AfterFailure) > 0 && !anyOf("after_failure", j.Spec.AfterFailure, mayFail):
	default:
		a.fault(OutOfTurn, j.ID, "it was given up although its dependencies could be met")
	}
}

// resolve returns the jobs that a dependency stands for: a job, an array, or members like ID[3-7].
// A member that had been rerun by the dependent's acceptance is not among them.
func (a *auditor) resolve(j *job, key, reference string) (jobs []*job) {
	id, text, _ := strings.Cut(strings.TrimSuffix(reference, "]"), "[")
	in := a.arrays[id]
	switch {
	case a.jobs[reference] != nil:
		return []*job{a.jobs[reference]}
	case in == nil:
	case key == "after_each" && j.Spec.Array != nil:
		jobs = slices.Clone(in.byIndex[j.Spec.Array.Index])
	case text == "":
		jobs = slices.Clone(in.jobs)
	default:
		indices, _ := events.ParseIndices(text) // or there are none, which is reported
		for index := range indices.All() {
			jobs = append(jobs, in.byIndex[index]...)
		}
	}
	return slices.DeleteFunc(jobs, func(first *job) bool { return first.replacedAt < j.acceptedAt })
}
