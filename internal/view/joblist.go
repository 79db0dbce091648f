package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/decide/match"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	rowsPerPage = 50
	// rowsPerRun keeps a sweep from burying the rest of the queue.
	rowsPerRun = 3
	// jobsPerTurn is how many jobs a list looks through before the fold gets its turn.
	jobsPerTurn = 1000
)

// JobFilter selects a page of the dashboard's lists of jobs.
type JobFilter struct {
	// Search is words, each of which must begin the ID or be part of the name, the team, the user or a tag.
	Search     string
	Team, User string
	// State is queued, running (which stands for all that are placed) or a final state.
	State events.State
	// Like is the ID of a queued job, and selects those that wait in one run with it.
	Like   string
	Offset int
}

// JobList is a page of the jobs that a filter selects.
type JobList struct {
	Rows    []JobRow `json:"rows"`
	Total   int      `json:"total"` // rows on all pages
	PerPage int      `json:"per_page"`
	// Counts has the jobs that the filter would select, by its State.
	Counts map[events.State]int `json:"counts"`
}

// JobRow is a job in one line.
type JobRow struct {
	ID          string              `json:"id"`
	Name        string              `json:"name"`
	Team        string              `json:"team"`
	User        string              `json:"user"`
	Tags        []string            `json:"tags,omitempty"`
	State       events.State        `json:"state"`
	Reason      events.Reason       `json:"reason"`
	Needs       string              `json:"needs"`
	Priority    int                 `json:"priority"`
	Array       *events.ArrayMember `json:"array,omitempty"`
	Site        string              `json:"site,omitempty"`  // of the first task of its newest attempt
	Tasks       int                 `json:"tasks,omitempty"` // of that attempt
	SubmittedAt time.Time           `json:"submitted_at"`
	StartedAt   *time.Time          `json:"started_at,omitempty"` // of its newest attempt
	FinishedAt  *time.Time          `json:"finished_at,omitempty"`
	HeldUntil   *time.Time          `json:"held_until,omitempty"` // when the nodes that are held for it will be free
	Alike       int                 `json:"alike,omitempty"`      // in the queue: how many jobs like it follow, and have no row
}

// ListJobs lists jobs, newest first. It opens only the finished ones that it shows.
func ListJobs(read Reader, caller state.Caller, filter JobFilter) JobList {
	var kept []*state.Entry
	read(func(st *state.State) { kept = slices.Clone(st.Kept()) })
	slices.Reverse(kept)
	list, selects := newJobList(), filter.selector(read, caller)
	inTurns(read, kept, jobsPerTurn, func(st *state.State, entry *state.Entry) {
		if !selects(st, entry) {
			return
		}
		group := entry.Ended
		if group == "" {
			if group = st.Open(entry).State; group != events.Queued {
				group = events.Running
			}
		}
		if list.Counts[group]++; (filter.State == "" || filter.State == group) && list.countRow(filter) {
			list.Rows = append(list.Rows, rowOf(st, st.Open(entry)))
		}
	})
	return list
}

// ListQueue lists the queued jobs in the order of their turns, with a few rows for each run of like ones.
func ListQueue(read Reader, caller state.Caller, filter JobFilter, now time.Time) JobList {
	type place struct {
		job   *state.Job
		alike int
	}
	var line []place
	read(func(st *state.State) {
		for job, at := range match.Order(st, now, rowsPerRun) {
			var behind []*state.Job
			if at+1 == rowsPerRun {
				behind = job.Run().Jobs[min(rowsPerRun, len(job.Run().Jobs)):]
			}
			if filter.Search == "" {
				line = append(line, place{job, len(behind)})
				continue
			}
			// A job far back in its run must be found too. Working out its turn would take too long.
			line = append(line, place{job: job})
			for _, later := range behind {
				line = append(line, place{job: later})
			}
		}
	})
	list, selects := newJobList(), filter.selector(read, caller)
	inTurns(read, line, jobsPerTurn, func(st *state.State, p place) {
		if p.job.State != events.Queued || !selects(st, st.Picks(state.Target{Job: p.job.ID})[0].Entry) {
			return
		}
		if list.Counts[events.Queued] += 1 + p.alike; list.countRow(filter) {
			row := rowOf(st, p.job)
			row.Alike = p.alike
			list.Rows = append(list.Rows, row)
		}
	})
	return list
}

func newJobList() JobList {
	return JobList{Rows: []JobRow{}, PerPage: rowsPerPage, Counts: map[events.State]int{}}
}

// countRow counts a row, and reports whether it is on the page.
func (l *JobList) countRow(filter JobFilter) bool {
	l.Total++
	return l.Total > filter.Offset && len(l.Rows) < rowsPerPage
}

func (f JobFilter) selector(read Reader, caller state.Caller) func(*state.State, *state.Entry) bool {
	words := strings.Fields(strings.ToLower(f.Search))
	var run *state.Run
	read(func(st *state.State) {
		if like := st.Job(f.Like); like != nil && caller.Sees(like.Team) {
			run = like.Run()
		}
	})
	return func(st *state.State, job *state.Entry) bool {
		return caller.Sees(job.Team) && (f.Team == "" || f.Team == job.Team) && (f.User == "" || f.User == job.User) &&
			(f.Like == "" || (run != nil && job.Ended == "" && st.Open(job).Run() == run)) &&
			!slices.ContainsFunc(words, func(word string) bool { return !mentions(job, word) })
	}
}

func mentions(job *state.Entry, word string) bool {
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), word) }
	return strings.HasPrefix(job.ID, word) || has(job.Name) || has(job.Team) || has(job.User) || slices.ContainsFunc(job.Tags, has)
}

func rowOf(st *state.State, job *state.Job) JobRow {
	row := JobRow{
		ID: job.ID, Name: job.Name, Team: job.Team, User: job.User, Tags: job.Spec.Tags, State: job.State, Reason: reason(st, job),
		Array: job.Spec.Array, Needs: needsOf(job.Spec.Pools), Priority: job.Priority(), SubmittedAt: job.Accepted.Time, FinishedAt: timeOrNil(job.FinishedAt),
	}
	if attempt := job.Last(); attempt != nil && job.State != events.Queued && len(attempt.Tasks) > 0 {
		row.Site, row.Tasks, row.StartedAt = attempt.Tasks[0].Site(), len(attempt.Tasks), timeOrNil(attempt.StartedAt)
	}
	if job.Hold != nil {
		row.HeldUntil = timeOrNil(job.Hold.Start)
	}
	return row
}

// needsOf words a gang like 4 × H100:8.
func needsOf(pools []events.Pool) string {
	parts := make([]string, len(pools))
	for i, pool := range pools {
		switch choices := pool.Resources.GPU; {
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
