package view

import (
	"slices"
	"strings"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// shownOfID is how much of an ID the dashboard shows. Less than that may begin one by chance.
const shownOfID = 8

// word is one of a search.
type word struct {
	text string
	// A word like grid[3-7], or a member's ID, also stands for these members of what base means.
	base       string
	members    events.Indices
	isMemberID bool
}

func wordsOf(search string) (words []word) {
	for text := range strings.FieldsSeq(strings.ToLower(search)) {
		w := word{text: text}
		id, index, ok := events.SplitMemberID(text)
		if ok && len(id) >= shownOfID {
			w.base, w.members, w.isMemberID = id, events.IndicesFrom(index, index), true
		} else if base, indices, ok := strings.Cut(text, "["); ok {
			w.base = base
			w.members, _ = events.ParseIndices(strings.TrimSuffix(indices, "]")) // otherwise it is only text
		}
		words = append(words, w)
	}
	return words
}

func mentions(entry *state.Entry, word string) bool {
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), word) }
	array := entry.InArray()
	if array != nil && strings.HasPrefix(array.ID, word) {
		return true
	}
	return strings.HasPrefix(entry.ID, word) || has(entry.Name) || has(entry.Team) || has(entry.User) ||
		slices.ContainsFunc(entry.Tags, has)
}

// findMembers returns what all the words find of a part of an array. Only its ID finds a member that has been rerun.
func findMembers(part *state.Entry, words []word) state.Pick {
	pick := state.Pick{Entry: part, Indices: events.IndicesFrom(part.Index, part.Index)}
	sub := part.Submission()
	if sub != nil {
		pick.Indices = sub.Indices
	}
	byID := false
	for _, w := range words {
		switch {
		case sub != nil && w.isMemberID && strings.HasPrefix(part.ID, w.base):
			pick.Indices, byID = pick.Indices.Intersect(w.members), true
		case sub == nil && len(w.text) >= shownOfID && strings.HasPrefix(part.ID, w.text):
			byID = true
		case mentions(part, w.text):
		case !w.isMemberID && mentions(part, w.base):
			pick.Indices = pick.Indices.Intersect(w.members)
		default:
			return state.Pick{}
		}
	}
	if byID {
		return pick
	}
	return pick.Current()
}
