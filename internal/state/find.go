package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// Target is what a reference stands for: a job, an array, or some of an array's members.
type Target struct {
	// Job is an ID. Beside an array, it is that of the one member that is meant.
	Job     string
	Array   *Array
	Indices events.Indices // nil for the whole array
	// ByName says that a name was looked up. Namesakes has the IDs of some other jobs of that name
	// that ran beside this one.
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

// Exact turns the result of Target.Reference back into its target. An ID that it does not know is taken
// for a job that has expired.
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
	entry := s.Entry(t.Job)
	switch {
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
	entry, index := s.withID(id), 0
	if sub, member := s.submissionOf(id); sub != nil {
		entry, index = s.withID(sub.ID), member
	} else if entry != nil {
		index = entry.Index
	}
	return entry != nil && entry.array == t.Array && (t.Indices == nil || t.Indices.Has(index))
}

// StateOfAll is the one state that stands for jobs in several.
func StateOfAll(counts map[events.State]int) events.State {
	byPrecedence := []events.State{
		events.Running, events.Starting, events.Staging, events.Queued, events.Stopping,
		events.Failed, events.Cancelled,
	}
	for _, state := range byPrecedence {
		if counts[state] > 0 {
			return state
		}
	}
	return events.Succeeded
}

// Intent is what a caller wants with a job. It decides which other jobs of the same name make that name
// ambiguous.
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

// Find takes an ID, a name, members like grid[3-7], a number, or a unique prefix of an ID, in that order.
// Other teams' jobs do not exist for a member.
func (s *State) Find(l Lookup, reference string) (Target, *events.Refusal) {
	if target, found := s.findID(l.Caller, reference); found {
		return target, nil
	}
	numbered, isNumber := s.findNumber(l.Caller, reference)
	if isNumber && reference[0] == '#' {
		return numbered, nil
	}
	if named := s.named(l, reference); len(named) > 0 {
		return s.chooseNamed(l, named)
	}
	if base, indices, found := cutIndices(reference); found && !strings.HasSuffix(base, "]") {
		return s.findMembers(l, base, indices)
	}
	if isNumber {
		return s.refuseIfAlsoPrefix(l, reference, numbered)
	}
	return s.findPrefix(l, reference)
}

// FindJob opens the one job that a reference names.
func (s *State) FindJob(caller Caller, reference string) (*Job, *events.Refusal) {
	target, refusal := s.Find(Lookup{Caller: caller}, reference)
	if refusal == nil && target.Job == "" {
		base, _, _ := cutIndices(reference)
		refusal = caller.Refuse(events.CodeAmbiguous, "%.80s is an array; name one member, like '%.80s[%d]'",
			reference, base, target.members().First())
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
	entry := s.withID(id)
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
	}
	if target.Array == nil {
		return Target{}, l.Refuse(events.CodeNotFound, "%.80s is not an array, so it has no members", base)
	}
	all := target.Array.Indices
	target.cost += len(asked)
	target.Indices = asked.Intersect(all)
	if target.Indices == nil || asked[len(asked)-1].Last > all[len(all)-1].Last {
		return Target{}, l.Refuse(events.CodeNotFound, "%.80s has no member %.80s; its indices are %.200s",
			base, asked.Minus(all), all)
	}
	if picks := target.Array.Picks(target.Indices); len(picks) == 1 && picks[0].Indices.Len() == 1 {
		target.Job = s.JobOf(picks[0], target.Indices.First()).ID
	}
	return target, nil
}

func (s *State) findPrefix(l Lookup, prefix string) (Target, *events.Refusal) {
	var found []string
	consider := func(id, team string) {
		matches := prefix != "" && strings.HasPrefix(id, prefix) && l.Sees(team)
		if matches && len(found) < 2 && !slices.Contains(found, id) {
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
	return Target{}, l.Refuse(events.CodeAmbiguous, "%q could be job %s or %s; give more of the ID",
		prefix, found[0], found[1])
}
