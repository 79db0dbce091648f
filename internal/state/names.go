package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

type jobName struct{ team, user, name string }

// listName makes an entry the newest of its name.
func (s *State) listName(entry *Entry) {
	name := jobName{entry.Team, entry.User, entry.Name}
	entry.namesArray = entry.array != nil && entry.array.Name != ""
	entry.followInName(s.newestNamed(name))
	s.newestByName.set(name, entry)
}

// followInName lists the parts of an array that follow each other once.
func (e *Entry) followInName(previous *Entry) {
	if previous != nil && e.namesArray && previous.array == e.array {
		previous = previous.previousOfName
	}
	e.previousOfName = previous
}

// HasName reports whether one of the caller's jobs has a name.
func (s *State) HasName(caller Caller, name string) bool {
	return s.newestNamed(jobName{caller.Team, caller.User, name}) != nil
}

// named returns the newest entry of a name, of each user that is asked for.
func (s *State) named(l Lookup, name string) (newest []*Entry) {
	consider := func(entry *Entry) {
		for entry != nil && entry.array != nil && entry.array.ID == l.NotIn && entry.array.Name != "" {
			entry = entry.previousOfName
		}
		if entry != nil {
			newest = append(newest, entry)
		}
	}
	if l.OfUser == "" && l.OfTeam == "" {
		consider(s.newestNamed(jobName{l.Team, l.User, name}))
		return newest
	}
	for _, entry := range s.ordered {
		if entry.Name == name && l.owns(entry.Team, entry.User) &&
			s.newestByName.get(jobName{entry.Team, entry.User, name}) == entry.Sequence {
			consider(entry)
		}
	}
	slices.SortFunc(newest, func(a, b *Entry) int { return cmp.Compare(b.Sequence, a.Sequence) })
	return newest
}

// target is what the entry's name stands for: its whole array, if all of that has the name.
func (e *Entry) target() Target {
	if e.array != nil && e.array.Name != "" {
		return Target{Array: e.array}
	}
	return Target{Job: e.ID}
}

// chooseNamed takes the newest job of a name, unless the user may well mean another too.
func (s *State) chooseNamed(l Lookup, named []*Entry) (Target, *events.Refusal) {
	newest := named[0]
	target := newest.target()
	target.ByName = true
	if target.Array != nil {
		target.cost = len(target.Array.Parts)
	}
	if l.OfUser != "" || l.OfTeam != "" {
		target.cost += len(s.ordered)
	}
	beside := namesakesOf(newest)
	if l.Intent != Change {
		beside = s.withoutPredecessors(newest, beside)
	}
	rivals := named[1:]
	for _, other := range beside {
		ended, _ := other.end()
		if ended == "" || (ended == events.Failed && l.Intent == Await) {
			rivals = append(rivals, other)
		} else if len(target.Namesakes) < maxListed {
			target.Namesakes = append(target.Namesakes, other.target().Reference())
		}
	}
	if len(rivals) == 0 {
		return target, nil
	}
	var listed []string
	for _, entry := range append([]*Entry{newest}, rivals[:min(len(rivals), maxListed-1)]...) {
		_, state := s.NameAndState(entry.target())
		listed = append(listed, fmt.Sprintf("%s (%s)", entry.target().Reference(), state))
	}
	if more := len(rivals) + 1 - len(listed); more > 0 {
		listed = append(listed, fmt.Sprintf("%d more", more))
	}
	return Target{}, l.Refuse(events.CodeAmbiguous,
		"the name %s is ambiguous: it could mean %s; give IDs, or select all of them with %[3]s%[1]s",
		newest.Name, strings.Join(listed, ", "), cmp.Or(l.ByNameAs, "--name "))
}

// maxListed bounds the jobs that a message names.
const maxListed = 10

// namesakesOf returns the other jobs and arrays of an entry's name that had not ended when it was accepted.
// Those that have been cancelled or rerun are not what anybody means.
func namesakesOf(newest *Entry) (beside []*Entry) {
	seen := map[*Array]bool{newest.target().Array: true}
	for other := newest.previousOfName; other != nil; other = other.previousOfName {
		if array := other.target().Array; array != nil && seen[array] {
			continue
		} else if array != nil {
			seen[array] = true
		}
		ended, sequence := other.end()
		isLive := ended == "" && !other.isCancelled()
		endedLater := ended != events.Cancelled && sequence > newest.Sequence && other.replacedBy == ""
		if isLive || endedLater {
			beside = append(beside, other)
		}
	}
	return beside
}

// end returns how and at which sequence all that the entry's name stands for has ended, if it has.
func (e *Entry) end() (events.State, uint64) {
	array := e.target().Array
	if array == nil {
		return e.Ended, e.EndSequence
	}
	if array.Unfinished > 0 {
		return "", 0
	}
	return array.Ended(), array.endSequence
}

// isCancelled reports whether all that is left of what the entry's name stands for is being cancelled.
func (e *Entry) isCancelled() bool {
	array := e.target().Array
	if array == nil {
		return e.job.CancelledBy != ""
	}
	for _, part := range slices.Backward(array.Parts) {
		for _, job := range (Pick{part, part.currentIndices()}).Unfinished() {
			if job.CancelledBy == "" {
				return false
			}
		}
	}
	return true
}

// withoutPredecessors drops the entries that one runs after, directly or through others.
func (s *State) withoutPredecessors(last *Entry, others []*Entry) []*Entry {
	if len(others) == 0 {
		return nil
	}
	oldest := others[len(others)-1]
	if oldest.array != nil {
		oldest = oldest.array.Parts[0]
	}
	reached := map[string]bool{}
	for next := []*Entry{last}; len(next) > 0; next = next[1:] {
		if next[0] == nil || next[0].Sequence < oldest.Sequence {
			continue
		}
		for _, list := range jobspec.DependenciesOf(&s.Open(next[0]).Spec) {
			for _, reference := range *list.References {
				if reached[reference] {
					continue
				}
				reached[reference] = true
				if array := s.arrays[reference]; array != nil {
					next = append(next, array.Parts[0])
				} else {
					next = append(next, s.withID(reference))
				}
			}
		}
	}
	return slices.DeleteFunc(others, func(other *Entry) bool {
		return reached[other.ID] || reached[other.target().Reference()]
	})
}
