package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

// Target is what a reference stands for: a job, an array, or some of an array's members.
type Target struct {
	// Job is an ID. Beside an array, it is that of the one member that is meant.
	Job     string
	Array   *Array
	Indices events.Indices // nil for the whole array
	// ByName says that a name was looked up, and Namesakes has the IDs of some other jobs of that name that ran beside this one.
	ByName    bool
	Namesakes []string

	cost int // about how many entries or ranges it took a look at
}

// Reference gives the target in a form that can never come to mean another.
func (t Target) Reference() string {
	switch {
	case t.Array == nil:
		return t.Job
	case t.Indices == nil:
		return t.Array.ID
	}
	return fmt.Sprintf("%s[%s]", t.Array.ID, t.Indices)
}

// Exact reverses Reference. What it does not know is a job that has expired.
func (s *State) Exact(reference string) Target {
	id, text, _ := cutIndices(reference)
	array := s.arrays[id]
	if array == nil {
		return Target{Job: reference}
	}
	target := Target{Array: array}
	_ = target.Indices.UnmarshalText([]byte(text)) // Reference has written it
	return target
}

func cutIndices(reference string) (base, indices string, found bool) {
	open := strings.LastIndexByte(reference, '[')
	if open < 0 || !strings.HasSuffix(reference, "]") {
		return reference, "", false
	}
	return reference[:open], reference[open+1 : len(reference)-1], true
}

// NameAndState returns a target's name and state, which are empty if it has expired.
func (s *State) NameAndState(t Target) (name string, state events.State) {
	switch entry := s.Entry(t.Job); {
	case t.Array != nil && t.Indices == nil && t.Array.Unfinished == 0:
		return t.Array.Name, t.Array.Ended()
	case t.Array != nil:
		_, counts := ByState(t.Array.Picks(t.Indices))
		return t.Array.Name, StateOfAll(counts)
	case entry != nil && entry.Ended != "":
		return entry.Name, entry.Ended
	}
	if job := s.Job(t.Job); job != nil {
		return job.Name, job.State
	}
	return "", ""
}

// Span returns the sequences of a target's first fact and of its newest, and whether that is its last.
func (s *State) Span(t Target) (first, last uint64, over bool) {
	if job := s.Job(t.Job); job != nil {
		return job.Accepted.Sequence, job.LastSequence, job.State.Final()
	} else if t.Array == nil {
		return 0, 0, true // it has expired
	}
	isLive := func(pick Pick) bool { return len(pick.Unfinished()) > 0 }
	if t.Array.Unfinished == 0 || (t.Indices != nil && !slices.ContainsFunc(t.Array.Picks(t.Indices), isLive)) {
		return t.Array.Parts[0].Sequence, t.Array.endSequence, true
	}
	return t.Array.Parts[0].Sequence, s.Sequence, false
}

// Includes reports whether the job with an ID is, or has been, among a target's members.
func (s *State) Includes(t Target, id string) bool {
	entry, index := s.entries[id], 0
	if sub, member := s.submissionOf(id); sub != nil {
		entry, index = s.entries[sub.ID], member
	} else if entry != nil {
		index = entry.Index
	}
	return entry != nil && entry.array == t.Array && (t.Indices == nil || t.Indices.Has(index))
}

// StateOfAll is the one state that stands for jobs in several.
func StateOfAll(counts map[events.State]int) events.State {
	for _, state := range []events.State{events.Running, events.Starting, events.Staging, events.Queued, events.Stopping, events.Failed, events.Cancelled} {
		if counts[state] > 0 {
			return state
		}
	}
	return events.Succeeded
}

// Intent is what a caller wants with a job. It decides when other jobs of the same name make that name ambiguous.
type Intent int

// The intents.
const (
	// Read passes over those that have ended, and those that the newest runs after.
	Read Intent = iota
	// Await does not pass over one that ran beside the newest and failed.
	Await
	// Change does not pass over any that has yet to end.
	Change
)

// Lookup is who asks for jobs, and what for.
type Lookup struct {
	Caller
	Intent Intent
	// OfUser and OfTeam say whose names count, if not the caller's.
	OfUser, OfTeam string
	// NotIn is the ID of an array that no name is to mean, since its own members are asking.
	NotIn string
	// ByNameAs is what goes before a name to select all its jobs, where that is not the flag.
	ByNameAs string
}

// owns reports whether a team's user is one whose jobs are asked for.
func (l Lookup) owns(team, user string) bool {
	if l.OfUser == "" && l.OfTeam == "" {
		return team == l.Team && user == l.User
	}
	return l.Sees(team) && cmp.Or(l.OfTeam, team) == team && cmp.Or(l.OfUser, user) == user
}

// Find takes an ID, a name, members like grid[3-7], or a unique prefix of an ID, in that order.
// Other teams' jobs do not exist for a member.
func (s *State) Find(l Lookup, reference string) (Target, *events.Refusal) {
	if target, found := s.findID(l.Caller, reference); found {
		return target, nil
	}
	if named := s.named(l, reference); len(named) > 0 {
		return s.chooseNamed(l, named)
	}
	if base, indices, found := cutIndices(reference); found && !strings.HasSuffix(base, "]") {
		return s.findMembers(l, base, indices)
	}
	return s.findPrefix(l, reference)
}

// FindJob opens the one job that a reference names.
func (s *State) FindJob(caller Caller, reference string) (*Job, *events.Refusal) {
	target, refusal := s.Find(Lookup{Caller: caller}, reference)
	if refusal == nil && target.Job == "" {
		base, _, _ := cutIndices(reference)
		refusal = caller.Refuse(events.CodeAmbiguous, "%.80s is an array; name one member, like '%.80s[%d]'", reference, base, target.members().First())
	}
	return s.Job(target.Job), refusal
}

func (t Target) members() events.Indices {
	if t.Indices != nil {
		return t.Indices
	}
	return t.Array.Indices
}

func (s *State) findID(caller Caller, id string) (Target, bool) {
	if array := s.arrays[id]; array != nil {
		return Target{Array: array, cost: len(array.Parts)}, caller.Sees(array.Team())
	}
	entry := s.entries[id]
	if sub, _ := s.submissionOf(id); sub != nil {
		return Target{Job: id}, caller.Sees(sub.Accepted.Team)
	} else if entry == nil || !caller.Sees(entry.Team) {
		return Target{}, false
	} else if entry.submission != nil {
		return Target{Array: entry.array, Indices: slices.Clone(entry.submission.Indices)}, true // a rerun
	}
	return Target{Job: id}, true
}

func (s *State) findMembers(l Lookup, base, text string) (Target, *events.Refusal) {
	asked, err := events.ParseIndices(text)
	if err != nil {
		return Target{}, l.Refuse(events.CodeInvalid, "the members of %.80s: %v", base, err)
	}
	target, refusal := s.Find(l, base)
	if refusal != nil {
		return target, refusal
	} else if target.Array == nil {
		return Target{}, l.Refuse(events.CodeNotFound, "%.80s is not an array, so it has no members", base)
	}
	all := target.Array.Indices
	target.cost += len(asked)
	target.Indices = asked.Intersect(all)
	if target.Indices == nil || asked[len(asked)-1].Last > all[len(all)-1].Last {
		return Target{}, l.Refuse(events.CodeNotFound, "%.80s has no member %.80s; its indices are %.200s", base, asked.Minus(all), all)
	}
	if picks := target.Array.Picks(target.Indices); len(picks) == 1 && picks[0].Indices.Len() == 1 {
		target.Job = s.JobOf(picks[0], target.Indices.First()).ID
	}
	return target, nil
}

func (s *State) findPrefix(l Lookup, prefix string) (Target, *events.Refusal) {
	var found []string
	consider := func(id, team string) {
		if prefix != "" && len(found) < 2 && strings.HasPrefix(id, prefix) && l.Sees(team) && !slices.Contains(found, id) {
			found = append(found, id)
		}
	}
	for _, entry := range s.ordered {
		consider(entry.ID, entry.Team)
		if entry.array != nil {
			consider(entry.array.ID, entry.Team)
		}
	}
	switch len(found) {
	case 0:
		return Target{}, l.Refuse(events.CodeNotFound, "there is no job %.80q; berth jobs --all lists them", prefix)
	case 1:
		target, _ := s.findID(l.Caller, found[0])
		return target, nil
	}
	return Target{}, l.Refuse(events.CodeAmbiguous, "%q could be job %s or %s; give more of the ID", prefix, found[0], found[1])
}

type jobName struct{ team, user, name string }

// listName makes an entry the newest of its name. The parts of an array that follow each other are listed once.
func (s *State) listName(entry *Entry) {
	name := jobName{entry.Team, entry.User, entry.Name}
	entry.previousOfName = s.newestByName[name]
	if entry.previousOfName != nil && entry.array != nil && entry.previousOfName.array == entry.array && entry.array.Name != "" {
		entry.previousOfName = entry.previousOfName.previousOfName
	}
	s.newestByName[name] = entry
}

// HasName reports whether one of the caller's jobs has a name.
func (s *State) HasName(caller Caller, name string) bool {
	return s.newestByName[jobName{caller.Team, caller.User, name}] != nil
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
		consider(s.newestByName[jobName{l.Team, l.User, name}])
		return newest
	}
	for key, entry := range s.newestByName {
		if key.name == name && l.owns(key.team, key.user) {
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
		target.cost += len(s.newestByName)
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
	return Target{}, l.Refuse(events.CodeAmbiguous, "the name %s is ambiguous: it could mean %s; give IDs, or select all of them with %[3]s%[1]s",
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
		if ended == "" && !other.isCancelled() || (ended != events.Cancelled && sequence > newest.Sequence && other.replacedBy == "") {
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
	} else if array.Unfinished > 0 {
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
		if slices.ContainsFunc((Pick{part, part.currentIndices()}).Unfinished(), func(job *Job) bool { return job.CancelledBy == "" }) {
			return false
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
					next = append(next, s.entries[reference])
				}
			}
		}
	}
	return slices.DeleteFunc(others, func(other *Entry) bool { return reached[other.ID] || reached[other.target().Reference()] })
}
