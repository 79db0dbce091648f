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

// Expired is the number of entries that have expired, wholly or down to a summary.
func (s *State) Expired() int { return s.expired }

func (s *State) expire(data *events.HistoryExpired) {
	changed := replacements{}
	// Format level 1 has one border for all teams, and knows of neither summaries nor whole arrays.
	if data.Teams == nil {
		for _, entry := range s.ended {
			if entry.EndSequence <= data.Through && s.withID(entry.ID) != nil {
				changed[entry] = nil
			}
		}
	}
	var summarised []*Entry
	for _, head := range s.history {
		border, end := data.Teams[head.Team], head.AsEnded()
		switch {
		case end.Sequence <= border.Summaries:
			for _, part := range head.expiresWith() {
				changed[part] = nil
			}
		case end.Sequence <= border.Details && end.Jobs > 0:
			s.summarise(head, changed)
			summarised = append(summarised, head)
		default:
			continue
		}
		s.historyWeight.Add(end.Weight, -1)
	}
	s.expired += len(changed)
	keepOnlySummaries(changed.summaries())
	s.replaceEntries(changed, changed.in(summarised), data.Teams != nil)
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
		} else if !part.Expired && !keeps(part) {
			changed[part] = new(*part) // a snapshot that is being written may have the old one
		}
	}
	if head.array != nil {
		head.array.Summarised = true
	}
}

// guardsName reports whether the entry's name would pass to an older job that has ended, if the entry went.
func (s *State) guardsName(entry *Entry, changed replacements) bool {
	if s.newestNamed(jobName{entry.Team, entry.User, entry.Name}) != entry {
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
func (s *State) replaceEntries(changed replacements, summarised []*Entry, arraysWhole bool) {
	kept := changed.in(s.ordered)
	if arraysWhole && len(kept) >= len(s.ordered)*3/4 {
		s.ordered = kept
		s.mendIndexes(changed, summarised)
	} else {
		s.reindex(kept)
	}
	s.ended = slices.DeleteFunc(slices.Clone(s.ended), func(entry *Entry) bool {
		_, isChanged := changed[entry]
		_, _, mayBeMember := events.SplitMemberID(entry.ID)
		return isChanged || (mayBeMember && s.Entry(entry.ID) != entry)
	})
	s.archived = len(s.ended)
	if open := slices.IndexFunc(s.ended, func(entry *Entry) bool { return entry.archive == nil }); open >= 0 {
		s.archived = open
	}
}

// replacements has what becomes of some entries: a summary, or nil for one that goes.
type replacements map[*Entry]*Entry

func (r replacements) summaries() []*Entry {
	return slices.DeleteFunc(slices.Collect(maps.Values(r)), func(into *Entry) bool { return into == nil })
}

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
func (s *State) mendIndexes(changed replacements, summarised []*Entry) {
	for old, into := range changed {
		name := jobName{old.Team, old.User, old.Name}
		s.byID.replace(old.ID, old, into)
		s.byKey.replace(old.Key, old, into)
		if s.newestByName.get(name) == old.Sequence {
			s.newestByName.replace(name, old, changed.ofName(old))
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
	for _, head := range summarised {
		if array := head.array; array != nil {
			array.Parts = changed.in(array.Parts)
			array.recount()
		}
		s.historyWeight.Add(head.AsEnded().Weight, +1)
	}
	s.history = changed.in(s.history)
}

func (s *State) expireReservations(before time.Time) {
	named := map[string]bool{}
	for _, entry := range s.ordered {
		if !entry.Expired && entry.Reservation != "" {
			named[entry.Reservation] = true
		}
	}
	for _, r := range slices.Clone(s.reservations) {
		r.jobs = slices.DeleteFunc(r.jobs, func(job *Job) bool { return !s.isOpen(job) })
		r.submissions = slices.DeleteFunc(r.submissions, func(sub *Submission) bool { return s.withID(sub.ID) == nil })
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
