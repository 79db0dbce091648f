package jobspec

import (
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// DependencyKind is the key of a spec that lists one kind of dependency.
type DependencyKind string

// The kinds of dependency.
const (
	After        DependencyKind = "after"
	AfterAny     DependencyKind = "after_any"
	AfterFailure DependencyKind = "after_failure"
	AfterEach    DependencyKind = "after_each"
)

// Dependencies is one of the lists of dependencies in a spec.
type Dependencies struct {
	Kind       DependencyKind
	References *[]string
}

// DependenciesOf returns all of a spec's lists of dependencies.
func DependenciesOf(job *events.JobSpec) [4]Dependencies {
	return [...]Dependencies{
		{After, &job.After}, {AfterAny, &job.AfterAny}, {AfterFailure, &job.AfterFailure}, {AfterEach, &job.AfterEach},
	}
}

// HasDependencies reports whether a spec waits for other jobs.
func HasDependencies(job *events.JobSpec) bool {
	return len(job.After)+len(job.AfterAny)+len(job.AfterFailure)+len(job.AfterEach) > 0
}

// Ungated returns a spec without the keys that only say when it may start: its dependencies, its array, paused
// and not_before.
func Ungated(job events.JobSpec) events.JobSpec {
	job.After = nil
	job.AfterAny = nil
	job.AfterFailure = nil
	job.AfterEach = nil
	job.Array = nil
	job.Sweep = nil
	job.Paused = false
	job.NotBefore = ""
	return job
}

// maxReferenceBytes leaves room for a long list of indices after a name.
const maxReferenceBytes = 8192

func checkDependencies(ps *document.Problems, job *events.JobSpec) {
	for _, list := range DependenciesOf(job) {
		key := string(list.Kind)
		checkLength(ps, key, len(*list.References), maxAfter)
		for i, reference := range *list.References {
			if len(reference) > maxReferenceBytes {
				ps.Add(document.Element(key, i), "this is %d bytes long; shorten it to %d",
					len(reference), maxReferenceBytes)
			}
			checkNonEmpty(ps, document.Element(key, i), reference[:min(len(reference), MaxNameBytes)])
		}
	}
	if len(job.AfterEach) > 0 && job.Array == nil && len(job.Sweep) == 0 {
		ps.Add("after_each", "only an array has indices to pair with another's; give array or sweep, or use after")
	}
}
