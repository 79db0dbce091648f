package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// Ended is a job, or a whole array, that has ended. Its details expire first, and then its summary, if it leaves one.
type Ended struct {
	Team     string
	Sequence uint64
	At       time.Time
	Weight
}

// Weight is what history costs.
type Weight struct {
	// Jobs and SpecBytes count what goes with the details, and SummaryBytes what stays after them.
	Jobs, SpecBytes, SummaryBytes int64
}

// summaryBytes is about what the state spends on an entry.
const summaryBytes = 512

// maxFailuresKept is how many of an array's failed members keep their details for as long as its summary stays.
const maxFailuresKept = 100

// Summary is what is left of a job whose details have expired. It answers a repeated key, and whoever waits for the job.
type Summary struct {
	SpecDigest  string         `json:"spec_digest"`
	SubmittedAt time.Time      `json:"submitted_at"`
	Outcome     events.Outcome `json:"outcome"`
}

// summaryJob is a job with nothing in its spec but what finds it.
func (e *Entry) summaryJob() *Job {
	accepted := &events.JobAccepted{
		ID: e.ID, Key: e.Key, Name: e.Name, User: e.User, SpecDigest: e.Summary.SpecDigest,
		Warnings: []string{"this job has ended, and its spec, attempts and output have expired"},
		Spec:     events.JobSpec{Name: e.Name, Tags: e.Tags},
	}
	if e.Array != "" {
		accepted.Spec.Array = &events.ArrayMember{Name: e.Array, Index: e.Index, Limit: e.ArrayLimit}
	}
	fact := events.Event{ID: "expired-" + e.ID, Source: Source("intake"), Subject: e.ID, Time: e.Summary.SubmittedAt, Team: e.Team, Sequence: e.Sequence, Data: accepted}
	return &Job{
		JobAccepted: accepted, Accepted: fact, Team: e.Team, AttemptSpec: &accepted.Spec,
		Expired: true, State: e.Ended, Outcome: e.Summary.Outcome, FinishedAt: e.FinishedAt, LastSequence: e.EndSequence,
	}
}

// History returns the jobs and the arrays that have ended, in that order. An array is there as its first part.
func (s *State) History() []*Entry { return s.history }

// HistoryWeight is the sum over History.
func (s *State) HistoryWeight() Weight { return s.historyWeight }

// Expired is the number of entries that have expired, wholly or down to a summary.
func (s *State) Expired() int { return s.expired }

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
		if e.Summary == nil {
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

// leavesSummary is true of a job with a key of its user's, of a failure, which a wait for its tag or its name
// must not miss, and of a rerun, which alone says that the job before it no longer counts.
func (e *Entry) leavesSummary() bool {
	return !e.Unkeyed || e.Summary != nil || e.array != nil || e.Ended == events.Failed || e.Replaces != ""
}

func (w *Weight) add(other Weight, sign int64) {
	w.Jobs += sign * other.Jobs
	w.SpecBytes += sign * other.SpecBytes
	w.SummaryBytes += sign * other.SummaryBytes
}

func byEnd(a, b *Entry) int {
	return cmp.Or(cmp.Compare(a.AsEnded().Sequence, b.AsEnded().Sequence), cmp.Compare(a.Sequence, b.Sequence))
}

func (s *State) addToHistory(entry *Entry) {
	s.history = append(s.history, entry)
	s.historyWeight.add(entry.AsEnded().Weight, +1)
}

func (s *State) removeFromHistory(entry *Entry) {
	at, _ := slices.BinarySearchFunc(s.history, entry, byEnd)
	s.history = slices.Delete(s.history, at, at+1)
	s.historyWeight.add(entry.AsEnded().Weight, -1)
}

func (s *State) expire(data *events.HistoryExpired) {
	changed := map[*Entry]*Entry{} // into a summary, or into nil for one that goes
	if data.Teams == nil {         // format level 1 has one border for all, and knows of neither summaries nor whole arrays
		for _, entry := range s.ended {
			if entry.EndSequence <= data.Through && s.entries[entry.ID] != nil {
				changed[entry] = nil
			}
		}
	}
	for _, head := range s.history {
		switch border, end := data.Teams[head.Team], head.AsEnded(); {
		case end.Sequence <= border.Summaries:
			for _, part := range head.expiresWith() {
				changed[part] = nil
			}
		case end.Sequence <= border.Details && end.Jobs > 0:
			s.summarise(head, changed)
		}
	}
	s.expired += len(changed)
	s.replaceEntries(changed)
	s.expireReservations(data.Before)
	s.expireSites(data.Through)
}

// expiresWith returns the entries that expire together with one of History.
func (e *Entry) expiresWith() []*Entry {
	if e.array != nil {
		return e.array.Parts
	}
	return []*Entry{e}
}

// summarise drops the details of one of History.
func (s *State) summarise(head *Entry, changed map[*Entry]*Entry) {
	if !head.leavesSummary() && !s.guardsName(head, changed) {
		changed[head] = nil
		return
	}
	failures := 0
	keeps := func(entry *Entry) bool {
		if entry.array == nil || entry.Ended != events.Failed {
			return false
		}
		failures++
		return failures <= maxFailuresKept
	}
	for _, part := range slices.Backward(head.expiresWith()) {
		if part.submission != nil {
			s.summariseMembers(part.submission, keeps)
		} else if part.Summary == nil && !keeps(part) {
			changed[part] = s.summaryOf(part)
		}
	}
	if head.array != nil {
		head.array.Summarised = true
	}
}

// guardsName reports whether the entry's name would pass to an older job that has ended, if the entry went.
func (s *State) guardsName(entry *Entry, changed map[*Entry]*Entry) bool {
	if s.newestByName[jobName{entry.Team, entry.User, entry.Name}] != entry {
		return false
	}
	for older := entry.previousOfName; older != nil; older = older.previousOfName {
		into, isChanged := changed[older]
		if ended, _ := older.end(); ended != "" && (!isChanged || into != nil) {
			return true
		}
	}
	return false
}

// summaryOf makes a new entry, since a snapshot that is being written may have the old one.
func (s *State) summaryOf(entry *Entry) *Entry {
	job, summary := s.Open(entry), *entry
	summary.Summary = &Summary{job.SpecDigest, job.Accepted.Time, job.Outcome}
	summary.Reservation, summary.Environment, summary.job, summary.archive, summary.Line = "", "", nil, nil, 0
	return &summary
}

// summariseMembers puts finished members back into blocks, by their states and exit codes.
func (s *State) summariseMembers(sub *Submission, keeps func(*Entry) bool) {
	for _, index := range slices.Sorted(maps.Keys(sub.jobs)) {
		entry := sub.jobs[index]
		if keeps(entry) {
			continue
		}
		block := sub.template.Only(events.IndicesFrom(index, index))
		block.State, block.FinishedAt, block.LastSequence = entry.Ended, entry.FinishedAt, entry.EndSequence
		block.Outcome = events.Outcome{State: entry.Ended, ExitCode: new(0), Reason: events.Reason{Code: events.CodeCompleted}}
		if entry.Ended != events.Succeeded {
			block.Outcome = s.Open(entry).Outcome
		}
		block.Outcome.Reason = events.Reason{Code: block.Outcome.Reason.Code, Message: "its details have expired"}
		sub.Serial++
		block.Serial, block.Expired = sub.Serial, true
		sub.blocks = append(sub.blocks, block)
		s.merge(block)
		delete(sub.jobs, index)
	}
	sub.jobs = maps.Collect(maps.All(sub.jobs)) // a map that is only deleted from never shrinks
}

// replaceEntries lists the kept jobs anew, since a map that is only deleted from never shrinks.
func (s *State) replaceEntries(changed map[*Entry]*Entry) {
	kept := make([]*Entry, 0, len(s.ordered))
	for _, entry := range s.ordered {
		if into, isChanged := changed[entry]; !isChanged {
			kept = append(kept, entry)
		} else if into != nil {
			kept = append(kept, into)
		}
	}
	s.reindex(kept)
	s.ended = slices.DeleteFunc(slices.Clone(s.ended), func(entry *Entry) bool { return s.Entry(entry.ID) != entry })
	s.archived = len(s.ended)
	if open := slices.IndexFunc(s.ended, func(entry *Entry) bool { return entry.archive == nil }); open >= 0 {
		s.archived = open
	}
}

func (s *State) expireReservations(before time.Time) {
	named := map[string]bool{}
	for _, entry := range s.ordered {
		named[entry.Reservation] = true
	}
	for _, r := range slices.Clone(s.reservations) {
		r.jobs = slices.DeleteFunc(r.jobs, func(job *Job) bool { return !s.isOpen(job) })
		r.submissions = slices.DeleteFunc(r.submissions, func(sub *Submission) bool { return s.entries[sub.ID] == nil })
		if r.Over() && r.ClosedAt.Before(before) && !named[r.ID] {
			s.removeReservation(r)
		}
	}
}

// isOpen reports whether the state still has this very job, off the shelves.
func (s *State) isOpen(job *Job) bool {
	entry := s.Entry(job.ID)
	return entry != nil && entry.job == job
}

// OldestDetails returns the sequence at which the oldest job that will keep its details finished, or
// else one past the newest fact. Jobs of a team that ended up to its border do not count.
func (s *State) OldestDetails(borders map[string]events.TeamExpiry) uint64 {
	for _, entry := range s.ended {
		border, sequence := borders[entry.Team], entry.EndSequence
		if a := entry.array; a != nil {
			sequence = a.endSequence
			if a.Unfinished > 0 || (entry.Ended == events.Failed && sequence > border.Summaries) {
				return entry.EndSequence
			}
		}
		if sequence > max(border.Details, border.Summaries) {
			return entry.EndSequence
		}
	}
	return s.Sequence + 1
}

// expireSites keeps a fleet whose nodes come and go from growing for ever. What an admin has
// said of a node must outlast it, since its agent may come back.
func (s *State) expireSites(through uint64) {
	going := map[*Site]bool{}
	for _, site := range s.siteByKey {
		if site.Removed && max(site.Changed, site.LastFinish) <= through && !site.IsOffer && !site.Retired && !site.Drained && len(site.Quarantines) == 0 {
			going[site] = true
		}
	}
	if len(going) == 0 {
		return
	}
	for entry := range s.eachEntry() {
		if entry.job == nil {
			continue
		}
		for _, attempt := range entry.job.Attempts {
			for _, task := range attempt.Tasks {
				delete(going, s.SiteOf(task))
			}
		}
	}
	for _, r := range s.reservations {
		maps.DeleteFunc(going, func(site *Site, _ bool) bool { return r.Has(site) })
	}
	maps.DeleteFunc(s.siteByKey, func(_ siteKey, site *Site) bool { return going[site] })
}
