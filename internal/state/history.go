package state

import (
	"cmp"
	"slices"
	"time"
)

// Ended is a job, or a whole array, that has ended. Its details expire first, and later its summary, if
// it leaves one.
type Ended struct {
	Team     string
	Sequence uint64
	At       time.Time
	Weight
}

// Weight is how much memory some history takes.
type Weight struct {
	// Jobs and SpecBytes count what goes with the details, and SummaryBytes what stays after them.
	Jobs, SpecBytes, SummaryBytes int64
}

// summaryBytes is about what the state spends on an entry.
const summaryBytes = 512

// History returns the jobs and the arrays that have ended, in that order. An array is there as its first part.
func (s *State) History() []*Entry { return s.history }

// HistoryWeight is the sum over History.
func (s *State) HistoryWeight() Weight { return s.historyWeight }

// SpecBytesOf is the size of the specs of a user's jobs that have not ended.
func (s *State) SpecBytesOf(team, user string) int64 {
	return s.specBytes[jobName{team: team, user: user}]
}

// countSpecBytes counts an entry's spec against its user, or with sign -1 no longer.
func (s *State) countSpecBytes(entry *Entry, sign int64) {
	s.specBytes[jobName{team: entry.Team, user: entry.User}] += sign * entry.SpecBytes
}

// AsEnded describes one of History.
func (e *Entry) AsEnded() Ended {
	a := e.array
	if a == nil {
		ended := Ended{Team: e.Team, Sequence: e.EndSequence, At: e.FinishedAt}
		if !e.Expired {
			ended.Jobs, ended.SpecBytes = 1, e.SpecBytes
		}
		if e.leavesSummary() {
			ended.SummaryBytes = summaryBytes
		}
		return ended
	}
	ended := Ended{Team: e.Team, Sequence: a.endSequence, At: a.FinishedAt, Weight: a.weight}
	if a.Summarised {
		ended.Jobs, ended.SpecBytes = 0, 0
	}
	return ended
}

// Add adds another weight, or with sign -1 takes it away.
func (w *Weight) Add(other Weight, sign int64) {
	w.Jobs += sign * other.Jobs
	w.SpecBytes += sign * other.SpecBytes
	w.SummaryBytes += sign * other.SummaryBytes
}

func byEnd(a, b *Entry) int {
	return cmp.Or(cmp.Compare(a.AsEnded().Sequence, b.AsEnded().Sequence), cmp.Compare(a.Sequence, b.Sequence))
}

func (s *State) addToHistory(entry *Entry) {
	s.history = append(s.history, entry)
	s.historyWeight.Add(entry.AsEnded().Weight, +1)
}

func (s *State) removeFromHistory(entry *Entry) {
	at, _ := slices.BinarySearchFunc(s.history, entry, byEnd)
	s.history = slices.Delete(s.history, at, at+1)
	s.historyWeight.Add(entry.AsEnded().Weight, -1)
}
