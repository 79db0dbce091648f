package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// namedJobs is how many jobs the ledger tells apart at least. It keeps the largest.
	namedJobs = 10_000
	// mostStretches bounds the record of one job or array.
	mostStretches = 48
)

// JobAccount is a job or a whole array. Without an ID it is a user's smaller jobs that have the same tags.
type JobAccount struct {
	ID   string   `json:"id,omitzero"`
	Name string   `json:"name,omitzero"`
	Team string   `json:"team"`
	User string   `json:"user"`
	Tags []string `json:"tags,omitempty"`
}

func jobAccountOf(job *Job) JobAccount {
	account := JobAccount{job.ID, job.Name, job.Team, job.User, job.Spec.Tags}
	if sub := job.submission; sub != nil { // the tag that berth gives an array says no more than its ID
		account.ID = sub.ID
		account.Tags = slices.DeleteFunc(slices.Clone(account.Tags), func(tag string) bool { return tag == sub.Tag })
	}
	return account
}

func (a *JobAccount) key() string {
	if a.ID != "" {
		return a.ID
	}
	return strings.Join(slices.Concat([]string{"", a.Team, a.User}, a.Tags), "\n")
}

// jobRecord is what a JobAccount has held.
type jobRecord struct {
	JobAccount
	Stretches []stretch `json:"stretches"` // by their starts
}

// stretch is amounts that count as spread evenly over a time, in Unix milliseconds.
type stretch struct {
	From  int64 `json:"from"`
	Until int64 `json:"until"`
	Held
}

func (s stretch) length() int64 { return s.Until - s.From }

func (s stretch) joined(other stretch) stretch {
	return stretch{min(s.From, other.From), max(s.Until, other.Until), s.Plus(other.Held)}
}

func (s stretch) within(since, until time.Time) Held {
	overlap := min(s.Until, until.UnixMilli()) - max(s.From, since.UnixMilli())
	return s.times(float64(max(0, overlap)) / float64(s.length()))
}

func (r rate) stretch(from, until time.Time) stretch {
	return stretch{from.UnixMilli(), max(until.UnixMilli(), from.UnixMilli()+1), r.during(until.Sub(from).Hours())}
}

// add joins what falls within one hour, so that an array's members cost little.
func (r *jobRecord) add(added stretch) {
	const hour = int64(time.Hour / time.Millisecond)
	at, _ := slices.BinarySearchFunc(r.Stretches, added.From+1, func(s stretch, from int64) int {
		return cmp.Compare(s.From, from)
	})
	if at > 0 {
		if both := r.Stretches[at-1].joined(added); both.From/hour == both.Until/hour {
			r.Stretches[at-1] = both
			return
		}
	}
	r.Stretches = slices.Insert(r.Stretches, at, added)
	if len(r.Stretches) > mostStretches {
		r.Stretches = joinShortest(r.Stretches, stretch.joined, stretch.length)
	}
}

func (r *jobRecord) within(since, until time.Time) (held Held) {
	for _, s := range r.Stretches {
		held = held.Plus(s.within(since, until))
	}
	return held
}

func (s *State) recordFor(account JobAccount, added stretch) {
	key := account.key()
	if s.jobLedger[key] == nil {
		s.jobLedger[key] = &jobRecord{JobAccount: account}
	}
	s.jobLedger[key].add(added)
}

// trimJobLedger forgets what is old, and the names of the smallest jobs. The accounts still have their hours.
func (s *State) trimJobLedger(now time.Time) {
	if len(s.jobLedger) <= namedJobs+namedJobs/4 {
		return
	}
	type sized struct {
		*jobRecord
		key   string
		hours float64
	}
	records := make([]sized, 0, len(s.jobLedger))
	for key, record := range s.jobLedger {
		held := record.within(now.Add(-hourlyFor), now)
		records = append(records, sized{record, key, max(held.GPUHours, held.IdleHours)})
	}
	slices.SortFunc(records, func(a, b sized) int {
		return cmp.Or(cmp.Compare(b.hours, a.hours), strings.Compare(a.key, b.key))
	})
	// Tags are unbounded too, so only some of the room that this makes goes to their sums.
	for _, small := range records[namedJobs:] {
		if small.ID != "" || small.hours == 0 {
			delete(s.jobLedger, small.key)
		}
	}
	for _, small := range records[namedJobs:] {
		if small.ID != "" && len(small.Tags) > 0 && small.hours > 0 {
			for _, added := range small.Stretches {
				s.recordFor(JobAccount{Team: small.Team, User: small.User, Tags: small.Tags}, added)
			}
		}
	}
	for i := len(records) - 1; len(s.jobLedger) > namedJobs+namedJobs/8; i-- {
		delete(s.jobLedger, records[i].key)
	}
}

// SpentByJob visits what jobs have held in a period, one job perhaps several times. It leaves out what
// the ledger no longer has by job.
func (s *State) SpentByJob(of Owners, since, until, now time.Time, visit func(*JobAccount, Held)) {
	for _, record := range s.jobLedger {
		if held := record.within(since, until); held != (Held{}) && of(record.Team, record.User) {
			visit(&record.JobAccount, held)
		}
	}
	for job := range s.EachPlaced() {
		if !of(job.Team, job.User) {
			continue
		}
		hours := Earliest(until, now).Sub(Latest(since, s.unrecordedFrom(job))).Hours()
		if hours > 0 && !job.Last().State.Final() {
			for _, r := range s.ratesOf(job, nil) {
				visit(new(jobAccountOf(job)), r.during(hours))
			}
		}
	}
}

func (s *State) storedJobLedger() (records []jobRecord) {
	for _, key := range slices.Sorted(maps.Keys(s.jobLedger)) {
		records = append(records, jobRecord{s.jobLedger[key].JobAccount, slices.Clone(s.jobLedger[key].Stretches)})
	}
	return records
}
