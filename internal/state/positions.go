package state

import (
	"maps"
	"slices"
	"sort"

	"github.com/berth/berth/pkg/events"
)

// A tail has each stored fact, and after it those of the members that it stands for. A position
// counts both kinds, so that a tail can resume anywhere. Users know positions as sequences.

// expansion is a stored fact that stands for one fact about each of some members. It has that fact's
// sequence, and how many members' facts there are up to and including its own.
type expansion [2]uint64

// maxExpansions bounds the table, which by then reaches back beyond what a log keeps by default.
const maxExpansions = 1 << 20

// recordExpansion notes a fact that stands for members.
func (s *State) recordExpansion(fact events.Event) {
	members := uint64(fact.Members().Len())
	if members == 0 {
		return
	}
	if len(s.expansions) == maxExpansions {
		s.expansions = slices.Clone(s.expansions[maxExpansions/2:])
		s.positionsFrom = s.expansions[0][0]
	}
	s.expansions = append(s.expansions, expansion{fact.Sequence, s.derivedBefore(fact.Sequence) + members})
	s.unpublished[fact.Subject] = append(s.unpublished[fact.Subject], fact)
}

func (s *State) derivedBefore(sequence uint64) uint64 {
	at := sort.Search(len(s.expansions), func(i int) bool { return s.expansions[i][0] >= sequence })
	if at == 0 {
		return 0
	}
	return s.expansions[at-1][1]
}

// Position returns that of the stored fact with a sequence.
func (s *State) Position(sequence uint64) uint64 { return sequence + s.derivedBefore(sequence) }

// LastPosition returns that of the last fact that the one with a sequence stands for.
func (s *State) LastPosition(sequence uint64) uint64 { return s.Position(sequence+1) - 1 }

// SequenceThrough returns that of the newest stored fact of which a tail has had all by a position.
func (s *State) SequenceThrough(position uint64) uint64 {
	return uint64(sort.Search(int(s.Sequence), func(i int) bool { return s.LastPosition(uint64(i)+1) > position }))
}

// PositionsFrom is the sequence up to which positions are no longer known.
func (s *State) PositionsFrom() uint64 { return s.positionsFrom }

// Unpublished returns, by array, the facts whose members' facts plain subscribers may not have been sent.
func (s *State) Unpublished() map[string][]events.Event { return maps.Clone(s.unpublished) }

func (s *State) notePublished(array string, data *events.ArrayPublished) {
	facts := s.unpublished[array]
	facts = facts[slices.IndexFunc(facts, func(fact events.Event) bool { return fact.ID == data.Fact })+1:]
	if len(facts) == 0 {
		delete(s.unpublished, array)
		return
	}
	s.unpublished[array] = facts
}
