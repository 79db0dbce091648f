package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

// Dependent is a job or a submission that waits for the job or the array which lists it.
type Dependent struct {
	ID   string
	Kind jobspec.DependencyKind
	// Indices is the members that it still waits for. Without any, it waits for all.
	Indices events.Indices
}

// MarshalText writes the usual kind as the ID alone.
func (d Dependent) MarshalText() ([]byte, error) {
	if d.Kind == jobspec.After && d.Indices == nil {
		return []byte(d.ID), nil
	}
	return fmt.Appendf(nil, "%s %s %s", d.ID, d.Kind, d.Indices), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Dependent) UnmarshalText(text []byte) error {
	id, rest, _ := strings.Cut(string(text), " ")
	kind, indices, _ := strings.Cut(rest, " ")
	d.ID = id
	d.Kind = cmp.Or(jobspec.DependencyKind(kind), jobspec.After)
	return d.Indices.UnmarshalText([]byte(indices))
}

func cloneDependents(dependents []Dependent) []Dependent {
	dependents = slices.Clone(dependents)
	for i := range dependents {
		dependents[i].Indices = slices.Clone(dependents[i].Indices)
	}
	return dependents
}

// dependency is the end of a job or an array that others wait for. A job that it keeps from ever running
// stores it, since the other may expire first.
type dependency struct {
	ID      string                 `json:"id"`
	Name    string                 `json:"name"`
	State   events.State           `json:"state"`
	OfArray bool                   `json:"of_array,omitzero"`
	Kind    jobspec.DependencyKind `json:"kind,omitzero"`
}

func (d *dependency) outcome() events.Outcome {
	how := "failed"
	if d.State == events.Cancelled {
		how = "was cancelled"
	}
	state := events.Failed
	message := fmt.Sprintf("it was to run after job %s (%s), which %s", d.ID, d.Name, how)
	switch {
	case d.Kind == jobspec.AfterFailure:
		state = events.Cancelled
		message = "it was to run after a failure, and none of the jobs in after_failure failed"
	case d.Kind == jobspec.AfterEach:
		message = fmt.Sprintf("it was to run after the same index of the array %s (%s), which %s", d.ID, d.Name, how)
	case d.OfArray:
		message = fmt.Sprintf("it was to run after the array %s (%s), of which a member %s", d.ID, d.Name, how)
	}
	return events.Outcome{State: state, Reason: events.Reason{Code: events.CodeDependencyFailed, Message: message}}
}

// ending says that a job, or some members of an array, have finished.
type ending struct {
	dependency
	indices events.Indices
	isLast  bool // nothing of the job or the array is left
}

// countDependencies sets what a new job waits for, before any of that is looked at.
func (j *Job) countDependencies() {
	j.MayFail = len(j.Spec.AfterFailure)
	j.Awaits = len(j.Spec.After) + len(j.Spec.AfterAny) + len(j.Spec.AfterEach) + min(1, j.MayFail)
}

// linkDependencies links a new job, or the block of a new submission, to what it waits for.
func (s *State) linkDependencies(job *Job, at time.Time) {
	id, indices := job.ID, slices.Clone(job.indices())
	for _, list := range jobspec.DependenciesOf(&job.Spec) {
		for _, reference := range *list.References {
			target := s.Exact(reference)
			dependent := Dependent{id, list.Kind, target.Indices}
			if list.Kind == jobspec.AfterEach {
				dependent.Indices = slices.Clone(indices)
			}
			s.linkDependent(dependent, target, at)
		}
	}
}

// linkDependent applies to a dependent what has ended already. Unless that decides the dependency, it
// lists the dependent on its target.
func (s *State) linkDependent(dependent Dependent, target Target, at time.Time) {
	if sub, index := s.submissionOf(target.Job); target.Array == nil && sub != nil && sub.Current.Has(index) {
		target.Array = s.arrays[sub.Array]
		dependent.Indices = events.IndicesFrom(index, index)
	}
	if array := target.Array; array != nil {
		for _, end := range array.endings(dependent.Indices) {
			if s.applyEnding(&dependent, end, at) {
				return
			}
		}
		array.Dependents = append(array.Dependents, dependent)
		return
	}
	end := ending{dependency{State: events.Succeeded}, dependent.Indices, true} // of a job that has expired
	if first := s.unfinished(target.Job); first != nil && first.ID != dependent.ID {
		first.Dependents = append(first.Dependents, dependent)
		return
	} else if entry := s.Entry(target.Job); entry != nil && entry.Ended != "" {
		end.dependency = dependency{ID: entry.ID, Name: entry.Name, State: entry.Ended}
	} else if member := s.Job(target.Job); member != nil && member.State.Final() {
		end.dependency = dependency{ID: member.ID, Name: member.Name, State: member.State}
	}
	s.applyEnding(&dependent, end, at)
}

// endings says how the members with some indices, or all, have finished so far. Failures come first.
func (a *Array) endings(only events.Indices) (ends []ending) {
	sizes := map[events.State]int{
		events.Failed:    a.failed,
		events.Cancelled: a.cancelled,
		events.Succeeded: a.Size - a.Unfinished - a.failed - a.cancelled,
	}
	var byState map[events.State]events.Indices
	if only != nil {
		byState, sizes = ByState(a.Picks(only))
	}
	for _, state := range []events.State{events.Failed, events.Cancelled, events.Succeeded} {
		if sizes[state] > 0 {
			ends = append(ends, a.ending(state, byState[state]))
		}
	}
	return ends
}

// ending says that some of the array's members have finished in a state.
func (a *Array) ending(state events.State, indices events.Indices) ending {
	return ending{dependency{ID: a.ID, Name: a.Name, State: state, OfArray: true}, indices, a.Unfinished == 0}
}

// ByState groups the indices of some picks by their states, and counts them.
func ByState(picks []Pick) (map[events.State]events.Indices, map[events.State]int) {
	byState := map[events.State]events.Indices{}
	counts := map[events.State]int{}
	for _, pick := range picks {
		pick.EachState(func(state events.State, indices events.Indices) {
			known := byState[state]
			known.Add(indices)
			byState[state] = known
			counts[state] += indices.Len()
		})
	}
	return byState, counts
}

// notifyDependents tells dependents of an end, and returns those that still wait.
func (s *State) notifyDependents(dependents []Dependent, end ending, at time.Time) []Dependent {
	waiting := dependents[:0]
	for _, dependent := range dependents {
		if !s.applyEnding(&dependent, end, at) {
			waiting = append(waiting, dependent)
		}
	}
	if len(waiting) == 0 {
		return nil
	}
	return waiting
}

// applyEnding applies an end to a dependent, and reports whether nothing more can change it.
func (s *State) applyEnding(d *Dependent, end ending, at time.Time) (settled bool) {
	var among events.Indices
	if d.Indices != nil {
		among = d.Indices.Intersect(end.indices)
		if len(among) == 0 {
			return false
		}
		d.Indices.Remove(among)
		end.isLast = d.Indices == nil
	}
	end.Kind = d.Kind
	succeeded := end.State == events.Succeeded
	var change func(*Job)
	switch {
	case d.Kind == jobspec.AfterFailure && end.State == events.Failed:
		change = func(job *Job) { s.meetFailure(job, at) }
	case (d.Kind == jobspec.After || d.Kind == jobspec.AfterEach) && !succeeded:
		change = func(job *Job) { s.failDependent(job, end.dependency, at) }
	case !end.isLast && d.Kind != jobspec.AfterEach:
		return false
	case d.Kind == jobspec.AfterFailure:
		change = func(job *Job) { s.missFailure(job, end.dependency, at) }
	default:
		change = func(job *Job) { s.meetDependency(job, at) }
	}
	if d.Kind != jobspec.AfterEach {
		among = nil
	}
	s.changeQueued(d.ID, among, change)
	return end.isLast || d.Kind != jobspec.AfterEach
}

// changeQueued changes a queued job, or the queued members of a submission: those with some indices, or all.
func (s *State) changeQueued(id string, only events.Indices, change func(*Job)) {
	ifQueued := func(job *Job) {
		if job != nil && job.State == events.Queued {
			change(job)
		}
	}
	entry := s.withID(id)
	switch {
	case entry == nil:
	case entry.submission == nil:
		ifQueued(entry.job)
	case only == nil:
		s.changeMembers(entry.submission, entry.submission.Indices, ifQueued)
	default:
		s.changeMembers(entry.submission, only, ifQueued)
	}
}

func (s *State) meetDependency(job *Job, at time.Time) {
	if job.Awaits > 1 {
		job.Awaits--
		return
	}
	s.changeQueuedJob(job, at, func() { job.Awaits = 0 })
}

// meetFailure counts all of after_failure as one dependency, which its first failure meets.
func (s *State) meetFailure(job *Job, at time.Time) {
	if job.MayFail > 0 {
		job.MayFail = 0
		s.meetDependency(job, at)
	}
}

func (s *State) missFailure(job *Job, cause dependency, at time.Time) {
	if job.MayFail == 1 {
		s.failDependent(job, cause, at)
	}
	job.MayFail = max(0, job.MayFail-1)
}

func (s *State) failDependent(job *Job, cause dependency, at time.Time) {
	job.failedDependency = &cause
	s.abandon(job, at)
}

// Awaited is a dependency that has not been met.
type Awaited struct {
	Kind   jobspec.DependencyKind
	Target Target
	Name   string
	State  events.State
}

// Awaited returns at most so many of the dependencies that keep a job, which may be imagined, from starting.
func (s *State) Awaited(job *Job, most int) (awaited []Awaited) {
	for _, list := range jobspec.DependenciesOf(&job.Spec) {
		var found []Awaited
		for _, reference := range *list.References {
			target := s.Exact(reference)
			if list.Kind == jobspec.AfterEach {
				target.Indices = events.IndicesFrom(job.Index(), job.Index())
			}
			name, state := s.NameAndState(target)
			if list.Kind == jobspec.AfterFailure && state == events.Failed {
				found = nil
				break
			}
			met := state == "" || state == events.Succeeded || (list.Kind == jobspec.AfterAny && state.Final())
			if !met {
				found = append(found, Awaited{list.Kind, target, name, state})
			}
			if len(found) >= most && list.Kind != jobspec.AfterFailure {
				break
			}
		}
		awaited = append(awaited, found...)
	}
	return awaited[:min(most, len(awaited))]
}
