package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pkg/events"
)

// Entry is what finds a kept job, and what is known of it without opening it.
type Entry struct {
	ID          string   `json:"id"`
	Key         string   `json:"key,omitzero"`
	Team        string   `json:"team"`
	User        string   `json:"user"`
	Name        string   `json:"name,omitzero"`
	Sequence    uint64   `json:"sequence"` // of its acceptance
	Tags        []string `json:"tags,omitzero"`
	Array       string   `json:"array,omitzero"`
	ArrayLimit  int      `json:"array_limit,omitzero"`
	Reservation string   `json:"reservation,omitzero"`
	Environment string   `json:"environment,omitzero"`
	SpecBytes   int64    `json:"spec_bytes,omitzero"`

	// These are zero until the job has finished.
	Ended       events.State `json:"ended"`
	FinishedAt  time.Time    `json:"finished_at"`
	EndSequence uint64       `json:"end_sequence"`

	job   *Job // nil once it is on a shelf
	shelf *shelf
	Line  int `json:"line"` // on that shelf
}

func entryOf(job *Job) *Entry {
	array := job.ArrayKey()
	entry := &Entry{
		ID: job.ID, Key: job.Key, Team: job.Team, User: job.User, Name: job.Name, Sequence: job.Accepted.Sequence, Tags: job.Spec.Tags,
		Array: array.Name, ArrayLimit: array.Limit, Reservation: job.Reservation, Environment: job.Environment, SpecBytes: job.SpecBytes, job: job,
	}
	if job.State.Final() {
		entry.Ended, entry.FinishedAt, entry.EndSequence = job.State, job.FinishedAt, job.LastSequence
	}
	return entry
}

// makeIndexes lists no job, and has room for so many jobs, keys and names.
func (s *State) makeIndexes(jobs, keys, names int) {
	s.kept, s.entries = make([]*Entry, 0, jobs), make(map[string]*Entry, jobs)
	s.entriesByKey, s.newestByName = make(map[string]*Entry, keys), make(map[jobName]*Entry, names)
}

// index lists a job that is newer than all that are listed.
func (s *State) index(entry *Entry) {
	s.entries[entry.ID], s.kept = entry, append(s.kept, entry)
	s.weigh(entry, +1)
	if entry.Key != "" {
		s.entriesByKey[entry.Key] = entry
	}
	if entry.Name != "" {
		s.newestByName[jobName{entry.Team, entry.User, entry.Name}] = entry
	}
	if entry.job != nil && entry.job.Within != nil {
		entry.job.Within.jobs = append(entry.job.Within.jobs, entry.job)
	}
}

// Entry returns that of the job with this ID, or nil.
func (s *State) Entry(id string) *Entry { return s.entries[id] }

// Kept returns the entry of every job that is kept, in order of acceptance.
func (s *State) Kept() []*Entry { return s.kept }

// KeptAfter returns those accepted after a sequence.
func (s *State) KeptAfter(sequence uint64) []*Entry {
	start, found := slices.BinarySearchFunc(s.kept, sequence, func(entry *Entry, want uint64) int { return cmp.Compare(entry.Sequence, want) })
	if found {
		start++
	}
	return s.kept[start:]
}

// Job returns the job with this ID, or nil.
func (s *State) Job(id string) *Job { return s.Open(s.entries[id]) }

// JobByKey returns the job that has a request's key, or nil.
func (s *State) JobByKey(key string) *Job { return s.Open(cmp.Or(s.entriesByKey[key], s.entries[key])) }

// unfinished returns the job with this ID, unless it has finished.
func (s *State) unfinished(id string) *Job {
	if entry := s.entries[id]; entry != nil && entry.Ended == "" {
		return entry.job
	}
	return nil
}

// Arrivals opens every job that is kept, in order of acceptance. It is for a state that shelves none.
func (s *State) Arrivals() []*Job {
	jobs := make([]*Job, len(s.kept))
	for i, entry := range s.kept {
		jobs[i] = s.Open(entry)
	}
	return jobs
}

// ArrayOf returns all the jobs of the array that one is in, oldest first.
func (s *State) ArrayOf(member *Entry) []*Entry {
	return slices.DeleteFunc(slices.Clone(s.kept), func(other *Entry) bool {
		return other.Array != member.Array || other.ArrayLimit != member.ArrayLimit || other.Team != member.Team || other.User != member.User
	})
}

type jobName struct{ team, user, name string }

// Find takes an ID, the name of one of the caller's jobs (the newest), or a unique
// prefix of an ID, in that order. Other teams' jobs do not exist for a member.
func (s *State) Find(caller Caller, reference string) (*Entry, *events.Refusal) {
	if entry := s.entries[reference]; entry != nil && caller.Sees(entry.Team) {
		return entry, nil
	}
	if entry := s.newestByName[jobName{caller.Team, caller.User, reference}]; entry != nil {
		return entry, nil
	}
	var found *Entry
	for _, entry := range s.kept {
		if reference == "" || !strings.HasPrefix(entry.ID, reference) || !caller.Sees(entry.Team) {
			continue
		}
		if found != nil {
			return nil, caller.Refuse(events.CodeAmbiguous, "%q could be job %s or %s; give more of the ID", reference, found.ID, entry.ID)
		}
		found = entry
	}
	if found == nil {
		return nil, caller.Refuse(events.CodeNotFound, "there is no job %.80q; berth jobs --all lists them", reference)
	}
	return found, nil
}

// FindJob opens the job that Find finds.
func (s *State) FindJob(caller Caller, reference string) (*Job, *events.Refusal) {
	entry, refusal := s.Find(caller, reference)
	return s.Open(entry), refusal
}
