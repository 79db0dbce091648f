package state

import (
	"maps"
	"slices"

	"github.com/berth/berth/pkg/events"
)

// Ended returns the kept jobs that have finished, in that order.
func (s *State) Ended() []*Entry { return s.ended }

// Expired is the number of jobs that are no longer kept.
func (s *State) Expired() int { return s.expired }

// SpecBytesOf is the size of the specs of a user's jobs that have not ended.
func (s *State) SpecBytesOf(team, user string) int64 {
	return s.specBytes[jobName{team: team, user: user}]
}

// EndedSpecBytes is the size of the specs of Ended.
func (s *State) EndedSpecBytes() int64 { return s.specBytes[jobName{}] }

func (s *State) weigh(entry *Entry, sign int64) {
	var under jobName
	if entry.Ended == "" {
		under = jobName{team: entry.Team, user: entry.User}
	}
	s.specBytes[under] += sign * entry.SpecBytes
}

// expire lists the kept jobs anew, since a map that is only deleted from never shrinks.
func (s *State) expire(data *events.HistoryExpired) {
	goes := func(entry *Entry) bool { return entry.Ended != "" && entry.EndSequence <= data.Through }
	all, ended := s.kept, len(s.ended)
	s.ended = slices.DeleteFunc(slices.Clone(s.ended), goes)
	gone := ended - len(s.ended)
	s.expired, s.shelved = s.expired+gone, max(0, s.shelved-gone)
	s.makeIndexes(len(all)-gone, len(s.entriesByKey), len(s.newestByName))
	clear(s.specBytes)
	for _, r := range s.reservations {
		r.jobs = nil
	}
	named := map[string]bool{}
	for _, entry := range all {
		if !goes(entry) {
			s.index(entry)
			named[entry.Reservation] = true
		}
	}
	for _, r := range slices.Clone(s.reservations) {
		if r.Over() && r.ClosedAt.Before(data.Before) && !named[r.ID] {
			s.forget(r)
		}
	}
	s.expireSites(data.Through)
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
	for _, entry := range s.kept {
		if entry.Ended != "" {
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
