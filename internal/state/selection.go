package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// Selection is the jobs that a selector picks in one state.
type Selection struct {
	st       *State
	lookup   Lookup
	selector events.Selector
	// named is what the selector's references stand for.
	named map[*Entry]events.Indices
	// Targets has what each of those references stands for.
	Targets []Target
}

const (
	// MostSearches bounds the references that are neither an ID nor a name, since each takes a look at every job.
	MostSearches = 32
	// maxLookupCost keeps the references of one request from holding up the fold for long.
	maxLookupCost = 5_000_000
)

// Select resolves a selector's references, so that a slip in one selects nothing. To Read, a selector
// with neither user nor team takes all that the caller sees; for anything else, only the caller's own.
func (s *State) Select(caller Caller, intent Intent, selector events.Selector) (*Selection, *events.Refusal) {
	if refusal := s.checkSelector(caller, selector); refusal != nil {
		return nil, refusal
	}
	lookup := Lookup{Caller: caller, Intent: intent, OfUser: selector.User, OfTeam: selector.Team}
	selection := &Selection{st: s, lookup: lookup, selector: selector, named: map[*Entry]events.Indices{}}
	var refusal *events.Refusal
	selection.Targets, _, refusal = s.FindAll(lookup, selector.Jobs)
	if refusal != nil {
		return nil, refusal
	}
	for _, target := range selection.Targets {
		for _, pick := range s.Picks(target) {
			selection.named[pick.Entry] = selection.named[pick.Entry].Union(pick.Indices)
		}
	}
	return selection, nil
}

// FindAll finds each reference. With a refusal, it returns the position of the one at fault.
func (s *State) FindAll(l Lookup, references []string) (targets []Target, at int, refusal *events.Refusal) {
	known := map[string]Target{}
	searches := 0
	cost := 0
	for at, reference := range references {
		target, found := known[reference]
		if !found {
			target, refusal = s.Find(l, reference)
			if refusal != nil {
				return nil, at, refusal
			}
			base, _, _ := cutIndices(reference)
			_, isID := s.findID(l.Caller, base)
			if _, isNumber := s.findNumber(l.Caller, base); !isID && !isNumber && !target.ByName {
				searches++
			}
		}
		cost += target.cost
		if cost > maxLookupCost {
			return nil, at, l.Refuse(events.CodeTooLarge,
				"these references stand for too many separate members at once; give fewer, or whole arrays")
		}
		if searches > MostSearches {
			return nil, at, l.Refuse(events.CodeTooLarge,
				"at most %d entries can be the start of an ID; give whole IDs or names", MostSearches)
		}
		known[reference] = target
		targets = append(targets, target)
	}
	return targets, 0, nil
}

func (s *State) checkSelector(caller Caller, selector events.Selector) *events.Refusal {
	known := events.States()
	for _, state := range selector.States {
		if !slices.Contains(known, state) {
			return caller.Refuse(events.CodeInvalid, "there is no state %.40q; the states are %v", state, known)
		}
	}
	if team := selector.Team; team != "" && !caller.Sees(team) {
		return caller.Refuse(events.CodeForbidden, "only an admin sees another team, such as %.64q; yours is %s",
			team, caller.Team)
	}
	if node := selector.Node; node != "" && s.Node(node) == nil && s.SiteOf(events.Task{Offer: node}) == nil {
		return caller.Refuse(events.CodeNotFound, "there is no node %.80q; berth nodes lists them", node)
	}
	return nil
}

// Picks returns the jobs that a target stands for.
func (s *State) Picks(t Target) []Pick {
	if t.Array != nil {
		return t.Array.Picks(t.Indices)
	}
	if sub, index := s.submissionOf(t.Job); sub != nil {
		return []Pick{{s.withID(sub.ID), events.IndicesFrom(index, index)}}
	}
	entry := s.withID(t.Job)
	return []Pick{{entry, events.IndicesFrom(entry.Index, entry.Index)}}
}

// isOnlyNamed reports whether nothing can be picked that the references do not name.
func (s *Selection) isOnlyNamed() bool {
	return len(s.selector.Jobs) > 0 && s.selector.Name == "" && s.selector.Tag == ""
}

// Candidates returns the entries after a sequence that may have something to pick, in order of acceptance.
// With a part of an array comes that array's first.
func (s *Selection) Candidates(after uint64) []*Entry {
	if !s.isOnlyNamed() {
		return s.st.EntriesAfter(after)
	}
	entries := slices.Collect(maps.Keys(s.named))
	for _, entry := range entries {
		if entry.array != nil {
			entries = append(entries, entry.array.Parts[0])
		}
	}
	slices.SortFunc(entries, func(a, b *Entry) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return entriesAfter(slices.Compact(entries), after)
}

// Whole returns what is picked as jobs and whole arrays, each once.
func (s *Selection) Whole() (targets []Target) {
	seen := map[*Array]bool{}
	for _, pick := range s.All() {
		array := pick.Entry.array
		if pick.Entry.submission == nil {
			targets = append(targets, Target{Job: pick.Entry.ID})
		} else if !seen[array] {
			seen[array] = true
			targets = append(targets, Target{Array: array})
		}
	}
	return targets
}

// IsNamed reports whether a reference stands for something of an entry.
func (s *Selection) IsNamed(entry *Entry) bool { return s.named[entry] != nil }

// Pick returns what is selected of an entry. It has no indices if nothing is.
func (s *Selection) Pick(entry *Entry) Pick {
	l := s.lookup
	if cmp.Or(l.OfUser, entry.User) != entry.User || cmp.Or(l.OfTeam, entry.Team) != entry.Team {
		return Pick{Entry: entry}
	}
	if node := s.selector.Node; node != "" && entry.submission == nil && !entry.isOn(node) {
		return Pick{Entry: entry}
	}
	pick := Pick{entry, s.named[entry]}
	if !s.isOnlyNamed() && s.matches(entry) {
		pick.Indices = pick.Indices.Union(entry.currentIndices())
		// A plain list still has a job that has been rerun, though it no longer counts as failed.
		if entry.replacedBy != "" && s.lookup.Intent == Read && len(s.selector.States) == 0 {
			pick.Indices = events.IndicesFrom(entry.Index, entry.Index)
		}
	}
	if len(pick.Indices) > 0 && len(s.selector.States) > 0 {
		pick = pick.InStates(func(state events.State) bool { return slices.Contains(s.selector.States, state) })
	}
	if len(pick.Indices) > 0 && s.selector.Node != "" && entry.submission != nil {
		pick = s.onNode(pick)
	}
	return pick
}

// All returns every pick, in order of acceptance.
func (s *Selection) All() (picks []Pick) {
	for _, entry := range s.Candidates(0) {
		if pick := s.Pick(entry); len(pick.Indices) > 0 {
			picks = append(picks, pick)
		}
	}
	return picks
}

func (s *Selection) matches(entry *Entry) bool {
	l, selector := s.lookup, s.selector
	readsAll := l.Intent == Read && l.OfUser == "" && l.OfTeam == "" && l.Sees(entry.Team)
	if !l.owns(entry.Team, entry.User) && !readsAll {
		return false
	}
	hasName := selector.Name == "" || selector.Name == entry.Name
	return hasName && (selector.Tag == "" || slices.Contains(entry.Tags, selector.Tag))
}

// Nothing is the refusal for a selection that has picked no job. It says whose jobs would have matched.
func (s *Selection) Nothing() *events.Refusal {
	l, selector := s.lookup, s.selector
	var what string
	if selector.Name != "" {
		what += " with the name " + selector.Name
	}
	if selector.Tag != "" {
		what += " with the tag " + selector.Tag
	}
	if selector.Node != "" {
		what += " on " + selector.Node
	}
	if len(selector.States) > 0 {
		what += " in the state " + strings.Trim(fmt.Sprint(selector.States), "[]")
	}
	if s.isOnlyNamed() {
		return l.Refuse(events.CodeNotFound, "none of those is a job%.600s", what)
	}
	if l.OfUser != "" || l.OfTeam != "" {
		return l.Refuse(events.CodeNotFound, "%.200s has no job%.600s", cmp.Or(l.OfUser, "the team "+l.OfTeam), what)
	}
	wider := *s
	wider.lookup.Intent = Read
	if others := wider.All(); len(others) > 0 {
		entry := others[len(others)-1].Entry
		return l.Refuse(events.CodeNotFound,
			"you have no job%.600s, but %s of team %s has; add --user %[2]s or --team %[3]s to select theirs",
			what, entry.User, entry.Team)
	}
	return l.Refuse(events.CodeNotFound, "you have no job%.600s", what)
}

// onNode narrows a submission's pick down to the members that are on the selector's node, or that ended there.
func (s *Selection) onNode(pick Pick) Pick {
	narrowed := Pick{Entry: pick.Entry}
	var found []int
	for index, entry := range pick.Entry.submission.jobs {
		if entry.isOn(s.selector.Node) && pick.Indices.Has(index) {
			found = append(found, index)
		}
	}
	slices.Sort(found)
	for _, index := range found {
		narrowed.Indices.Add(events.IndicesFrom(index, index))
	}
	return narrowed
}
