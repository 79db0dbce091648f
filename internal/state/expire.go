package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// maxFailuresKept is how many of an array's failed members keep their details as long as its summary stays.
const maxFailuresKept = 100

// Summary is what is left of a job whose details have expired. It answers a request that repeats the
// job's key, and whoever waits for the job.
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
	fact := events.Event{
		ID:       "expired-" + e.ID,
		Source:   Source("intake"),
		Subject:  e.ID,
		Time:     e.Summary.SubmittedAt,
		Team:     e.Team,
		Sequence: e.Sequence,
		Data:     accepted,
	}
	return &Job{
		JobAccepted:  accepted,
		Accepted:     fact,
		Team:         e.Team,
		AttemptSpec:  &accepted.Spec,
		Expired:      true,
		State:        e.Ended,
		Outcome:      e.Summary.Outcome,
		FinishedAt:   e.FinishedAt,
		LastSequence: e.EndSequence,
	}
}

// Expired is the number of entries that have expired, wholly or down to a summary.
func (s *State) Expired() int { return s.expired }

// leavesSummary is true of three kinds of job. One with a key that its user chose may be submitted again.
// One that failed must not be missed by a wait for its tag or name. And only a rerun says that the job
// before it no longer counts.
func (e *Entry) leavesSummary() bool {
	return !e.Unkeyed || e.Summary != nil || e.array != nil || e.Ended == events.Failed || e.Replaces != ""
}

func (s *State) expire(data *events.HistoryExpired) {
	changed := replacements{}
	// Format level 1 has one border for all teams, and knows of neither summaries nor whole arrays.
	if data.Teams == nil {
		for _, entry := range s.ended {
			if entry.EndSequence <= data.Through && s.entries[entry.ID] != nil {
				changed[entry] = nil
			}
		}
	}
	var summarised []*Array
	for _, head := range s.history {
		border, end := data.Teams[head.Team], head.AsEnded()
		switch {
		case end.Sequence <= border.Summaries:
			for _, part := range head.expiresWith() {
				changed[part] = nil
			}
		case end.Sequence <= border.Details && end.Jobs > 0:
			s.summarise(head, changed)
			if head.array != nil {
				summarised = append(summarised, head.array)
			}
		}
	}
	s.expired += len(changed)
	s.replaceEntries(changed, summarised, data.Teams != nil)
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
func (s *State) summarise(head *Entry, changed replacements) {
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
			changed[part] = summaryOf(part)
		}
	}
	if head.array != nil {
		head.array.Summarised = true
	}
}

// guardsName reports whether the entry's name would pass to an older job that has ended, if the entry went.
func (s *State) guardsName(entry *Entry, changed replacements) bool {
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
func summaryOf(entry *Entry) *Entry {
	summary := *entry
	summary.Summary = entry.summary()
	summary.Reservation = ""
	summary.Environment = ""
	summary.Snapshot = ""
	summary.job = nil
	summary.archive = nil
	summary.Line = 0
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
		block.State = entry.Ended
		block.FinishedAt = entry.FinishedAt
		block.LastSequence = entry.EndSequence
		block.Outcome = events.Outcome{
			State:    entry.Ended,
			ExitCode: new(0),
			Reason:   events.Reason{Code: events.CodeCompleted},
		}
		if entry.Ended != events.Succeeded {
			block.Outcome = entry.summary().Outcome
		}
		block.Outcome.Reason = events.Reason{Code: block.Outcome.Reason.Code, Message: "its details have expired"}
		sub.Serial++
		block.Serial = sub.Serial
		block.Expired = true
		sub.blocks = append(sub.blocks, block)
		s.merge(block)
		delete(sub.jobs, index)
	}
	sub.jobs = maps.Collect(maps.All(sub.jobs)) // a map that is only deleted from never shrinks
}

// replaceEntries mends the indexes if few entries have changed, and arrays have gone only whole. Otherwise it makes
// them anew, since a map that is only deleted from never shrinks.
func (s *State) replaceEntries(changed replacements, summarised []*Array, arraysWhole bool) {
	kept := changed.in(s.ordered)
	if arraysWhole && len(kept) >= len(s.ordered)*3/4 {
		s.ordered = kept
		s.mendIndexes(changed, summarised)
	} else {
		s.reindex(kept)
	}
	s.ended = slices.DeleteFunc(slices.Clone(s.ended), func(entry *Entry) bool { return s.Entry(entry.ID) != entry })
	s.archived = len(s.ended)
	if open := slices.IndexFunc(s.ended, func(entry *Entry) bool { return entry.archive == nil }); open >= 0 {
		s.archived = open
	}
}

// replacements has what becomes of some entries: a summary, or nil for one that goes.
type replacements map[*Entry]*Entry

func (r replacements) in(entries []*Entry) []*Entry {
	kept := make([]*Entry, 0, len(entries))
	for _, entry := range entries {
		if into, isChanged := r[entry]; !isChanged {
			kept = append(kept, entry)
		} else if into != nil {
			kept = append(kept, into)
		}
	}
	return kept
}

// ofName returns what is left of an entry, or else of the nearest before it of its name.
func (r replacements) ofName(entry *Entry) *Entry {
	for ; entry != nil; entry = entry.previousOfName {
		if into, isChanged := r[entry]; !isChanged || into != nil {
			return cmp.Or(into, entry)
		}
	}
	return nil
}

// mendIndexes leaves them as reindex would, but touches the large maps only for what has changed.
func (s *State) mendIndexes(changed replacements, summarised []*Array) {
	for old, into := range changed {
		name := jobName{old.Team, old.User, old.Name}
		replace(s.entries, old.ID, old, into)
		replace(s.entriesByKey, old.Key, old, into)
		if s.newestByName[name] == old {
			replace(s.newestByName, name, old, changed.ofName(old))
		}
		if into == nil && old.array != nil {
			delete(s.arrays, old.array.ID)
		}
	}
	for _, entry := range s.ordered {
		if previous := changed.ofName(entry.previousOfName); previous != entry.previousOfName {
			entry.followInName(previous)
		}
	}
	for _, array := range summarised {
		array.Parts = changed.in(array.Parts)
		array.recount()
	}
	s.history, s.historyWeight = changed.in(s.history), Weight{}
	for _, entry := range s.history {
		s.historyWeight.Add(entry.AsEnded().Weight, +1)
	}
}

func replace[Key comparable](index map[Key]*Entry, key Key, old, into *Entry) {
	switch {
	case index[key] != old:
	case into == nil:
		delete(index, key)
	default:
		index[key] = into
	}
}

func (s *State) expireReservations(before time.Time) {
	named := map[string]bool{}
	for _, entry := range s.ordered {
		if entry.Reservation != "" {
			named[entry.Reservation] = true
		}
	}
	for _, r := range slices.Clone(s.reservations) {
		r.jobs = slices.DeleteFunc(r.jobs, func(job *Job) bool { return !s.isOpen(job) })
		r.submissions = slices.DeleteFunc(r.submissions, func(sub *Submission) bool { return s.entries[sub.ID] == nil })
		if r.Over() && r.ClosedAt.Before(before) && !named[r.ID] {
			s.removeReservation(r)
		}
	}
}

// isOpen reports whether the state still has this very job, and not in an archive.
func (s *State) isOpen(job *Job) bool {
	entry := s.Entry(job.ID)
	return entry != nil && entry.job == job
}

// OldestDetails returns the sequence at which the oldest job that will keep its details finished, or
// else one past the newest fact. Jobs of a team that ended up to its border do not count.
func (s *State) OldestDetails(borders map[string]events.TeamExpiry) uint64 {
	for _, entry := range s.ended {
		border := borders[entry.Team]
		sequence := entry.EndSequence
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
		isUnused := site.Removed && max(site.Changed, site.LastFinish) <= through
		isMarkedByAdmin := site.Retired || site.Drained || len(site.Quarantines)+len(site.Maintenance) > 0
		if isUnused && !site.IsOffer && !isMarkedByAdmin {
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
