package state

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"time"

	"github.com/berth/berth/pkg/events"
)

// Array is the one record of an array. Its members come from its parts: a Submission for the array
// and for each rerun, or separate jobs that give the same array.name.
type Array struct {
	ID string `json:"id"`
	// StartedAt is when its first member started.
	StartedAt time.Time `json:"started_at,omitzero"`
	// Summarised says that its members' details have expired.
	Summarised bool        `json:"summarised,omitzero"`
	Dependents []Dependent `json:"dependents,omitzero"`

	// The rest follows from the parts. A member that has been rerun no longer counts in it.
	Parts      []*Entry       `json:"-"`
	Name       string         `json:"-"` // empty if its parts have different ones
	Indices    events.Indices `json:"-"`
	Size       int            `json:"-"`
	Unfinished int            `json:"-"`
	FinishedAt time.Time      `json:"-"` // of the last member to finish so far

	failed, cancelled int
	endSequence       uint64
	weight            Weight // while it has its details
}

// ArrayKey is what the jobs that share a limit have in common. It is zero for a job that is in no array.
type ArrayKey struct {
	Team, User, Name string
	Limit            int
}

// ArrayKey returns the key of the job's array.
func (j *Job) ArrayKey() ArrayKey {
	switch {
	case j.submission != nil:
		return ArrayKey{j.Team, j.User, j.submission.Tag, j.submission.Limit}
	case j.Spec.Array != nil:
		return ArrayKey{j.Team, j.User, j.Spec.Array.Name, j.Spec.Array.Limit}
	}
	return ArrayKey{}
}

// IDEncoding has none of the letters that are misread.
var IDEncoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz")

// IDLength gives 70 bits.
const IDLength = 14

// ID is that of the array which separate jobs with this key form.
func (k ArrayKey) ID() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d", k.Team, k.User, k.Name, k.Limit))
	return IDEncoding.EncodeToString(sum[:10])[:IDLength]
}

// PlacedOf returns how many jobs of an array hold resources.
func (s *State) PlacedOf(array ArrayKey) int { return s.placedByArray[array] }

// Array returns the array with this ID, or nil.
func (s *State) Array(id string) *Array { return s.arrays[id] }

// Team is the team whose array it is.
func (a *Array) Team() string { return a.Parts[0].Team }

// Ended is how the array has ended, or empty if it has not.
func (a *Array) Ended() events.State {
	switch {
	case a.Unfinished > 0:
		return ""
	case a.failed > 0:
		return events.Failed
	case a.cancelled > 0:
		return events.Cancelled
	}
	return events.Succeeded
}

// Picks returns the members that count, or of those only the ones with some indices.
func (a *Array) Picks(only events.Indices) (picks []Pick) {
	for _, part := range a.Parts {
		indices := part.currentIndices()
		if only != nil {
			indices = indices.Intersect(only)
		}
		if len(indices) > 0 {
			picks = append(picks, Pick{part, indices})
		}
	}
	return picks
}

// arrayOf returns the array that an entry is a part of, which it makes if need be, or nil.
func (s *State) arrayOf(entry *Entry) *Array {
	if entry.Array == "" {
		return nil
	}
	id := ArrayKey{entry.Team, entry.User, entry.Array, entry.ArrayLimit}.ID()
	if entry.submission != nil {
		id = entry.submission.Array
	}
	if s.arrays[id] == nil {
		s.arrays[id] = &Array{ID: id}
	}
	return s.arrays[id]
}

func (a *Array) listPart(part *Entry) {
	if len(a.Parts) == 0 {
		a.Name = part.Name
	} else if a.Name != part.Name && part.submission == nil { // only a separate job can stand for a name alone
		a.Name = ""
	}
	a.Parts = append(a.Parts, part)
}

// countPart counts a part as it stands.
func (a *Array) countPart(part *Entry) {
	a.Indices.Add(part.currentIndices())
	a.weight.SummaryBytes += summaryBytes
	if sub := part.submission; sub != nil {
		a.weight.Jobs += int64(len(sub.jobs))
		a.weight.SummaryBytes += part.SpecBytes
		a.noteEnd(sub.FinishedAt, sub.EndSequence)
		a.countPick(Pick{part, sub.Current}, +1)
		return
	}
	if !part.Expired {
		a.weight.Jobs++
		a.weight.SpecBytes += part.SpecBytes
	}
	a.noteEnd(part.FinishedAt, part.EndSequence)
	a.count(part.Ended, part.currentIndices().Len())
}

func (a *Array) countPick(pick Pick, sign int) {
	pick.EachState(func(state events.State, indices events.Indices) { a.count(state, sign*indices.Len()) })
}

func (a *Array) count(state events.State, members int) {
	a.Size += members
	switch state {
	case events.Succeeded:
	case events.Failed:
		a.failed += members
	case events.Cancelled:
		a.cancelled += members
	default:
		a.Unfinished += members
	}
}

// noteStart takes a nil array, for a job that is in none.
func (a *Array) noteStart(at time.Time) {
	if a != nil {
		a.StartedAt = Earliest(a.StartedAt, at)
	}
}

func (a *Array) noteEnd(at time.Time, sequence uint64) {
	if sequence > a.endSequence {
		a.FinishedAt, a.endSequence = at, sequence
	}
}

// recount works out anew all that follows from the parts.
func (a *Array) recount() {
	*a = Array{
		ID:         a.ID,
		StartedAt:  a.StartedAt,
		Summarised: a.Summarised,
		Dependents: a.Dependents,
		Parts:      a.Parts,
		Name:       a.Name,
	}
	for _, part := range a.Parts {
		a.countPart(part)
	}
}

// extendArray adds a part that has just been accepted, in place of any members that it reruns.
func (s *State) extendArray(a *Array, part *Entry) {
	if len(a.Parts) > 0 && a.Unfinished == 0 {
		s.removeFromHistory(a.Parts[0])
	}
	if part.submission != nil {
		for _, pick := range a.Picks(part.submission.Indices) {
			a.countPick(pick, -1)
			pick.Entry.submission.Current.Remove(pick.Indices)
		}
	} else if old := s.withID(part.Replaces); old != nil && old.array == a {
		a.count(old.Ended, -1)
	}
	a.Summarised = false
	a.listPart(part)
	a.countPart(part)
}

// endMembers counts members that have just finished.
func (s *State) endMembers(a *Array, indices events.Indices, state events.State, at time.Time) {
	a.count(events.Running, -indices.Len())
	a.count(state, indices.Len())
	a.noteEnd(at, s.Sequence)
	if a.Unfinished == 0 {
		s.addToHistory(a.Parts[0])
	}
	a.Dependents = s.notifyDependents(a.Dependents, a.ending(state, indices), at)
}
