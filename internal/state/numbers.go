package state

import (
	"sort"
	"strconv"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// A job's number is the position of its acceptance, and a submission's members have those that follow.
// So it takes no counter, and is the same in a log of any release, from whichever snapshot it is read.

// Number returns that of the job, the member or the submission with an ID, or 0.
func (s *State) Number(id string) uint64 {
	if entry := s.withID(id); entry != nil {
		return entry.number
	}
	if sub, index := s.submissionOf(id); sub != nil {
		return s.withID(sub.ID).number + 1 + uint64(sub.rank(index))
	}
	return 0
}

// rank is Indices.Rank, without a walk over the ranges, of which an array with a step has one for each member.
func (sub *Submission) rank(index int) int {
	at := sort.Search(len(sub.Indices), func(i int) bool { return int(sub.Indices[i].Last) >= index })
	return int(sub.firstRanks[at]) + index - int(sub.Indices[at].First)
}

func firstRanksOf(indices events.Indices) []int32 {
	ranks := make([]int32, len(indices))
	for i := 1; i < len(indices); i++ {
		ranks[i] = ranks[i-1] + indices[i-1].Last - indices[i-1].First + 1
	}
	return ranks
}

// Number is 0 for no array, and for one of separate jobs, which has no acceptance of its own.
func (a *Array) Number() uint64 {
	if a == nil || len(a.Parts) == 0 || a.Parts[0].submission == nil {
		return 0
	}
	return a.Parts[0].number
}

// idOfNumber reverses Number. It is empty if nothing that is kept has that number.
func (s *State) idOfNumber(number uint64) string {
	after := sort.Search(len(s.ordered), func(i int) bool { return s.ordered[i].number > number })
	if after == 0 {
		return ""
	}
	entry := s.ordered[after-1]
	rank := number - entry.number
	if rank == 0 {
		return entry.ID
	} else if entry.submission == nil || rank > uint64(entry.submission.Indices.Len()) {
		return ""
	}
	return events.MemberID(entry.ID, entry.submission.Indices.Slice(int(rank)-1, 1).First())
}

// findNumber takes a number, which after # can be nothing else.
func (s *State) findNumber(caller Caller, reference string) (_ Target, found bool) {
	number, err := strconv.ParseUint(strings.TrimPrefix(reference, "#"), 10, 64)
	if err != nil || reference[0] == '0' {
		return Target{}, false
	}
	return s.findID(caller, s.idOfNumber(number))
}

// refuseIfAlsoPrefix keeps digits that were meant as the start of an ID from being taken for another job.
func (s *State) refuseIfAlsoPrefix(l Lookup, digits string, numbered Target) (Target, *events.Refusal) {
	numbered.cost += len(s.ordered)
	other, _ := s.findPrefix(l, digits) // digits that begin several IDs have never meant one of them
	if other.Reference() == "" || other.Reference() == numbered.Reference() {
		return numbered, nil
	}
	return Target{}, l.Refuse(events.CodeAmbiguous,
		"%s is the number of job %s and the start of the ID %s; write '#%[1]s' for the number, or more of the ID",
		digits, numbered.Reference(), other.Reference())
}

// numbersWithoutPositions is by sequence, and has those that a snapshot's positions no longer give.
func (s *State) numbersWithoutPositions() map[uint64]uint64 {
	numbers := map[uint64]uint64{}
	for _, entry := range s.ordered {
		if entry.Sequence > s.positionsFrom {
			break
		}
		numbers[entry.Sequence] = entry.number
	}
	return numbers
}
