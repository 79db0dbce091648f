package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	rowsPerPage = 50
	// rowsPerClass keeps like jobs from burying the rest of the queue.
	rowsPerClass = 3
	// jobsPerBatch is how many jobs a list looks through before it lets the fold go on.
	jobsPerBatch = 1000
)

// JobFilter selects a page of the dashboard's lists of jobs.
type JobFilter struct {
	// Search is words, each of which must begin the ID or be part of the name, the team, the user or a tag.
	// A word may also name members, like grid[4].
	Search     string
	Team, User string
	// State is queued, running (which stands for all that are placed) or a final state.
	State events.State
	// Like is the ID of a job, and selects the queued ones that are, or were, in its equivalence class.
	Like   string
	Offset int
}

// JobList is a page of the jobs that a filter selects.
type JobList struct {
	Rows    []JobRow `json:"rows"`
	Total   int      `json:"total"` // rows on all pages
	PerPage int      `json:"per_page"`
	// Counts has the jobs that the filter would select, by its State. Each member of an array counts.
	Counts map[events.State]int `json:"counts"`
}

// JobRow is a job or an array in one line.
type JobRow struct {
	ID          string               `json:"id"`
	Name        string               `json:"name"`
	Team        string               `json:"team"`
	User        string               `json:"user"`
	Tags        []string             `json:"tags,omitempty"`
	State       events.State         `json:"state"` // or paused
	Reason      events.Reason        `json:"reason"`
	Needs       string               `json:"needs"`
	Priority    int                  `json:"priority"`
	Index       *int                 `json:"index,omitempty"`  // of a member
	Size        int                  `json:"size,omitempty"`   // of an array
	Counts      map[events.State]int `json:"counts,omitempty"` // of an array: the members that the search finds
	Site        string               `json:"site,omitempty"`   // of the first task of its newest attempt
	Tasks       int                  `json:"tasks,omitempty"`  // of that attempt
	SubmittedAt time.Time            `json:"submitted_at"`
	RanMillis   int64                `json:"ran_ms,omitempty"`     // in its attempts that have ended
	StartedAt   *time.Time           `json:"started_at,omitempty"` // of an array, or of the attempt that runs
	FinishedAt  *time.Time           `json:"finished_at,omitempty"`
	HeldUntil   *time.Time           `json:"held_until,omitempty"` // when the nodes that are held for it will be free
	Alike       int                  `json:"alike,omitempty"`      // in the queue: how many jobs like it follow, and have no row
}

// ListJobs lists jobs and arrays, newest first. It opens only the finished ones that it shows.
func ListJobs(read Reader, caller state.Caller, filter JobFilter) JobList {
	var kept []*state.Entry
	read(func(st *state.State) { kept = slices.Clone(st.Entries()) })
	slices.Reverse(kept)
	list := newListing(read, caller, filter)
	inBatches(read, kept, jobsPerBatch, func(st *state.State, entry *state.Entry) { list.add(st, place{entry: entry}) })
	return list.JobList
}

// ListQueue lists the queued jobs in the order of their turns, with a few rows for each equivalence class.
// An array has one row, at the turn of its next member.
func ListQueue(read Reader, caller state.Caller, filter JobFilter, now time.Time) JobList {
	var line []place
	read(func(st *state.State) {
		listed := map[*state.Array]bool{}
		for job, at := range scheduler.Order(st, now, rowsPerClass) {
			entry := partOf(st, job)
			array := entry.InArray()
			switch {
			case listed[array]:
			case array != nil:
				listed[array] = true
				for _, part := range slices.Backward(array.Parts) {
					line = append(line, place{entry: part, next: job})
				}
			case at+1 < rowsPerClass:
				line = append(line, place{entry: entry})
			case filter.Search == "":
				line = append(line, place{entry: entry, alike: job.Class().Len() - rowsPerClass})
			default:
				// A job far back in its class must be found too. Working out its turn would take too long.
				for _, later := range job.Class().Jobs[at:] {
					line = append(line, place{entry: st.Entry(later.ID)})
				}
			}
		}
	})
	filter.State = events.Queued
	list := newListing(read, caller, filter)
	inBatches(read, line, jobsPerBatch, list.add)
	return list.JobList
}

// place is a job or a part of an array, as a list comes to it. An array's first part comes last.
type place struct {
	entry *state.Entry
	alike int
	next  *state.Job // in the queue, the member whose turn comes first
}

// listing fills a JobList.
type listing struct {
	JobList
	filter JobFilter
	caller state.Caller
	words  []word
	like   map[*state.EquivalenceClass]bool
	found  map[*state.Array]*finds
}

// finds is what a search has found of an array so far.
type finds struct {
	counts  map[events.State]int
	members int
	last    state.Pick
}

func newListing(read Reader, caller state.Caller, filter JobFilter) *listing {
	l := &listing{filter: filter, caller: caller, words: wordsOf(filter.Search), found: map[*state.Array]*finds{}}
	l.JobList = JobList{Rows: []JobRow{}, PerPage: rowsPerPage, Counts: map[events.State]int{}}
	read(func(st *state.State) {
		like := st.Job(filter.Like)
		if like != nil && caller.Sees(like.Team) {
			l.like = st.ClassesLike(like)
		}
	})
	return l
}

func (l *listing) add(st *state.State, p place) {
	entry, f := p.entry, l.filter
	switch {
	case !l.caller.Sees(entry.Team),
		cmp.Or(f.Team, entry.Team) != entry.Team,
		cmp.Or(f.User, entry.User) != entry.User:
	case f.Like != "" && (entry.Ended != "" || !l.like[st.Open(entry).Class()]):
	case entry.InArray() != nil:
		l.addPart(st, p)
	case !entry.Expired && !slices.ContainsFunc(l.words, func(w word) bool { return !mentions(entry, w.text) }):
		shown := entry.Ended
		if shown == "" {
			shown = st.Open(entry).State
		}
		if l.count(shown, 1+p.alike) && l.countRow() {
			row := rowOf(st, st.Open(entry))
			row.Alike = p.alike
			l.Rows = append(l.Rows, row)
		}
	}
}

// addPart counts members by their ranges, and with an array's first part gives it a row.
func (l *listing) addPart(st *state.State, p place) {
	array := p.entry.InArray()
	if pick := findMembers(p.entry, l.words); pick.Indices != nil {
		if l.found[array] == nil {
			l.found[array] = &finds{counts: map[events.State]int{}}
		}
		found := l.found[array]
		found.members = found.members + pick.Indices.Len()
		found.last = pick
		eachDisplayState(pick,
			func(shown events.State, indices events.Indices) { found.counts[shown] += indices.Len() })
	}
	// An array that has expired since the list began has no parts.
	found := l.found[array]
	if found == nil || len(array.Parts) == 0 || array.Parts[0].ID != p.entry.ID {
		return
	}
	wanted := false
	for shown, members := range found.counts {
		wanted = l.count(shown, members) || wanted
	}
	switch {
	case !wanted || !l.countRow():
	case found.members == 1 && array.Size > 1:
		l.Rows = append(l.Rows, rowOf(st, st.JobOf(found.last, found.last.Indices.First())))
	default:
		l.Rows = append(l.Rows, rowOfArray(st, array, found.counts, p.next))
	}
}

// count counts jobs, and reports whether the filter wants their state.
func (l *listing) count(shown events.State, jobs int) bool {
	group := groupOf(shown)
	l.Counts[group] += jobs
	return l.filter.State == "" || l.filter.State == group
}

// countRow counts a row, and reports whether it is on the page.
func (l *listing) countRow() bool {
	l.Total++
	return l.Total > l.filter.Offset && len(l.Rows) < rowsPerPage
}

func rowOfArray(st *state.State, array *state.Array, counts map[events.State]int, next *state.Job) JobRow {
	first := st.Open(array.Parts[0])
	row := JobRow{Needs: needsOf(first.Spec.Pools), Priority: first.Priority()}
	if next != nil {
		row = rowOf(st, next)
	}
	row.ID, row.Name, row.Team, row.User = array.ID, nameOfArray(array), first.Team, first.User
	row.Tags = ownTags(first)
	row.Index, row.RanMillis = nil, 0
	row.Size = array.Size
	row.State, row.Counts = displayStateOfAll(counts), counts
	row.SubmittedAt, row.StartedAt, row.FinishedAt = first.Accepted.Time, timeOrNil(array.StartedAt), nil
	if array.Unfinished == 0 {
		row.FinishedAt = timeOrNil(array.FinishedAt)
	}
	return row
}

// ownTags leaves out the tag that a job has from its array.
func ownTags(job *state.Job) []string {
	return slices.DeleteFunc(slices.Clone(job.Spec.Tags), func(tag string) bool { return tag == job.ArrayKey().Name })
}

func rowOf(st *state.State, job *state.Job) JobRow {
	row := JobRow{
		ID: job.ID, Name: job.Name, Team: job.Team, User: job.User, Tags: ownTags(job),
		State: displayStateOf(job), Reason: reason(st, job), Needs: needsOf(job.Spec.Pools), Priority: job.Priority(),
		SubmittedAt: job.Accepted.Time, FinishedAt: timeOrNil(job.FinishedAt),
	}
	if job.Spec.Array != nil {
		row.Index = new(job.Index())
	}
	attempt := job.Last()
	if attempt != nil && job.State != events.Queued && len(attempt.Tasks) > 0 {
		row.Site, row.Tasks = attempt.Tasks[0].Site(), len(attempt.Tasks)
	}
	for _, attempt := range job.Attempts {
		switch {
		case attempt.Stage || attempt.StartedAt.IsZero():
		case attempt.EndedAt.IsZero():
			row.StartedAt = new(attempt.StartedAt)
		default:
			row.RanMillis += max(1, attempt.EndedAt.Sub(attempt.StartedAt).Milliseconds())
		}
	}
	if job.Hold != nil {
		row.HeldUntil = timeOrNil(job.Hold.Start)
	}
	return row
}

// needsOf describes a gang, like 4 × H100:8.
func needsOf(pools []events.Pool) string {
	parts := make([]string, len(pools))
	for i, pool := range pools {
		choices := pool.Resources.GPU
		switch {
		case len(choices) == 0 || choices[0].Devices() == 0:
			parts[i] = "CPU"
		case len(choices) == 1 && choices[0].Model == "" && choices[0].Count > 1:
			parts[i] = choices.String() + " GPUs"
		case len(choices) == 1 && choices[0].Model == "":
			parts[i] = choices.String() + " GPU"
		default:
			parts[i] = choices.String()
		}
		if pool.Size() > 1 {
			parts[i] = fmt.Sprintf("%d × %s", pool.Size(), parts[i])
		}
	}
	return strings.Join(parts, " + ")
}
