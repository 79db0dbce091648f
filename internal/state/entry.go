package state

import (
	"cmp"
	"encoding/binary"
	"iter"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/berth/berth/pkg/events"
)

// Entry is the index record of a job or a submission: what finds it, and what is known of it without
// opening it, which may mean reading an archive.
type Entry struct {
	// A walk over half a million reads only these, which share a line of the processor's cache.
	Team        string    `json:"team,omitzero"`
	FinishedAt  time.Time `json:"finished_at,omitzero"`
	EndSequence uint64    `json:"end_sequence,omitzero"`
	array       *Array
	Expired     bool `json:"expired,omitzero"` // its archive has only a summary
	Unkeyed     bool `json:"unkeyed,omitzero"`
	namesArray  bool // as of its acceptance, since a later part may have another name

	previousOfName *Entry // the one before it with the same user and name
	replacedBy     string
	number         uint64

	Sequence    uint64   `json:"sequence,omitzero"` // of its acceptance
	ID          string   `json:"id,omitzero"`
	Key         string   `json:"key,omitzero"`
	User        string   `json:"user,omitzero"`
	Name        string   `json:"name,omitzero"`
	Tags        []string `json:"tags,omitzero"`
	Array       string   `json:"array,omitzero"` // the name in its ArrayKey
	ArrayLimit  int      `json:"array_limit,omitzero"`
	Index       int      `json:"index,omitzero"`
	Replaces    string   `json:"replaces,omitzero"`
	Reservation string   `json:"reservation,omitzero"`
	Environment string   `json:"environment,omitzero"`
	Snapshot    string   `json:"snapshot,omitzero"`
	SpecBytes   int64    `json:"spec_bytes,omitzero"`

	// These, FinishedAt and EndSequence are zero until the job has finished, and always for a submission.
	Ended events.State `json:"ended,omitzero"`
	Sites []string     `json:"sites,omitzero"` // of its last attempt
	// Shape is the start of its GangShape, so that of many jobs that are alike only one need be opened.
	Shape uint64 `json:"shape,omitzero"`

	// It has one of these three.
	job        *Job
	submission *Submission
	archive    *archive
	Line       int `json:"line,omitzero"` // in that archive
}

func entryOf(job *Job) *Entry {
	array := job.ArrayKey()
	entry := &Entry{
		ID:          job.ID,
		Key:         job.Key,
		Unkeyed:     job.Unkeyed,
		Team:        job.Team,
		User:        job.User,
		Name:        job.Name,
		Sequence:    job.Accepted.Sequence,
		Tags:        job.Spec.Tags,
		Array:       array.Name,
		ArrayLimit:  array.Limit,
		Index:       job.Index(),
		Replaces:    job.Replaces,
		Reservation: job.Reservation,
		Environment: job.Environment,
		Snapshot:    job.Spec.Snapshot,
		SpecBytes:   job.SpecBytes,
		job:         job,
	}
	switch {
	case job.submission != nil && job == job.submission.template:
		entry.job = nil
		entry.submission = job.submission
		entry.Tags = append(slices.Clip(entry.Tags), array.Name)
	case job.Array != "":
		// A member is found through its submission, and there may be a million.
		entry = &Entry{
			ID:       job.ID,
			Team:     job.Team,
			Name:     job.Name,
			Sequence: entry.Sequence,
			Index:    entry.Index,
			job:      job,
		}
	}
	if job.State.Final() {
		entry.noteEnd(job, job.LastSequence)
	}
	return entry
}

func (e *Entry) noteEnd(job *Job, sequence uint64) {
	e.Ended = job.State
	e.FinishedAt = job.FinishedAt
	e.EndSequence = sequence
	e.Index = job.Index()
	e.Sites = job.sites()
	e.Shape = binary.BigEndian.Uint64(job.GangShape[:])
}

// lastTasks is where the job is, or where it has ended.
func (j *Job) lastTasks() []events.Task {
	if j.State == events.Queued || j.Last() == nil {
		return nil
	}
	return j.Last().Tasks
}

func (j *Job) sites() (names []string) {
	for _, task := range j.lastTasks() {
		names = append(names, task.Site())
	}
	return slices.Compact(names)
}

func (e *Entry) isOn(site string) bool {
	if e.Ended != "" {
		return slices.Contains(e.Sites, site)
	}
	return slices.ContainsFunc(e.job.lastTasks(), func(task events.Task) bool { return task.Site() == site })
}

// InArray returns the array that the entry is a part or a member of, or nil.
func (e *Entry) InArray() *Array { return e.array }

// Submission returns the entry's, or nil for a job's.
func (e *Entry) Submission() *Submission { return e.submission }

// ReplacedBy returns the ID of the job's rerun, if it has had one.
func (e *Entry) ReplacedBy() string { return e.replacedBy }

// currentIndices returns what of the entry has not been rerun.
func (e *Entry) currentIndices() events.Indices {
	switch {
	case e.submission != nil:
		return e.submission.Current
	case e.replacedBy != "":
		return nil
	}
	return events.IndicesFrom(e.Index, e.Index)
}

// index lists an entry that is newer than all that are listed.
func (s *State) index(entry *Entry) {
	if entry.number == 0 {
		entry.number = s.Position(entry.Sequence)
	}
	s.byID.set(entry.ID, entry)
	s.ordered = append(s.ordered, entry)
	if entry.Key != "" {
		s.byKey.set(entry.Key, entry)
	}
	if entry.Name != "" {
		s.listName(entry)
	}
	if old := s.withID(entry.Replaces); old != nil {
		old.replacedBy = entry.ID
	}
	if entry.Ended == "" && (entry.submission == nil || entry.submission.unfinished > 0) {
		s.countSpecBytes(entry, +1)
	}
}

// reindex works out all that follows from some entries, which are in order of acceptance.
func (s *State) reindex(kept []*Entry) {
	s.ordered = make([]*Entry, 0, len(kept))
	s.byID = make(entryIndex[string], len(kept))
	s.byKey = make(entryIndex[string], len(s.byKey))
	s.newestByName = make(entryIndex[jobName], cmp.Or(len(s.newestByName), len(kept)))
	s.history, s.historyWeight = nil, Weight{}
	clear(s.specBytes)
	for _, array := range s.arrays {
		array.Parts = nil
	}
	for _, entry := range kept {
		if entry.array == nil {
			entry.array = s.arrayOf(entry)
		}
		if entry.array != nil {
			entry.array.listPart(entry)
		}
		s.index(entry)
	}
	maps.DeleteFunc(s.arrays, func(_ string, array *Array) bool { return len(array.Parts) == 0 })
	for _, entry := range kept {
		array := entry.array
		hasEnded := array == nil && entry.Ended != ""
		if array != nil && array.Parts[0] == entry {
			array.recount()
			hasEnded = array.Unfinished == 0
		}
		if hasEnded {
			s.addToHistory(entry)
		}
	}
	slices.SortFunc(s.history, byEnd)
}

// eachEntry yields the kept entries, each followed by those of its members by index.
func (s *State) eachEntry() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for _, entry := range s.ordered {
			if !yield(entry) {
				return
			}
			if entry.submission == nil {
				continue
			}
			for _, index := range slices.Sorted(maps.Keys(entry.submission.jobs)) {
				if !yield(entry.submission.jobs[index]) {
					return
				}
			}
		}
	}
}

// Entry returns that of the job or the submission with this ID, or nil. A member has one only once it
// has a job of its own.
func (s *State) Entry(id string) *Entry {
	if entry := s.withID(id); entry != nil {
		return entry
	}
	if sub, index := s.submissionOf(id); sub != nil {
		return sub.jobs[index]
	}
	return nil
}

// Entries returns that of every separate job and every submission, in order of acceptance.
func (s *State) Entries() []*Entry { return s.ordered }

// EntriesAfter returns those accepted after a sequence.
func (s *State) EntriesAfter(sequence uint64) []*Entry { return entriesAfter(s.ordered, sequence) }

func entriesAfter(entries []*Entry, sequence uint64) []*Entry {
	return entries[sort.Search(len(entries), func(i int) bool { return entries[i].Sequence > sequence }):]
}

// Job returns the job with this ID, or nil. A member without a job of its own is a new copy each time.
func (s *State) Job(id string) *Job {
	if entry := s.withID(id); entry != nil && entry.submission == nil {
		return s.Open(entry)
	}
	if sub, index := s.submissionOf(id); sub != nil {
		return s.Member(sub, index)
	}
	return nil
}

// EntryByKey returns the entry that has a request's key, or nil.
func (s *State) EntryByKey(key string) *Entry {
	return cmp.Or(s.acceptedAt(s.byKey.get(key)), s.withID(key))
}

// unfinished returns the job with this ID, unless it has finished or has no job of its own.
func (s *State) unfinished(id string) *Job {
	if entry := s.Entry(id); entry != nil && entry.Ended == "" {
		return entry.job
	}
	return nil
}

// AllJobs opens every job, members too, in order of acceptance. It is slow on a state with archives.
func (s *State) AllJobs() (jobs []*Job) {
	for _, entry := range s.ordered {
		if entry.submission == nil {
			jobs = append(jobs, s.Open(entry))
			continue
		}
		for index := range entry.submission.Indices.All() {
			jobs = append(jobs, s.Member(entry.submission, index))
		}
	}
	return jobs
}
