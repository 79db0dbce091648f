package view

import (
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// A cursor has an entry's sequence, and in its low bits how many of that entry's rows have been given.
const rowBits = 20

// lister fills one page of a list of jobs.
type lister struct {
	st        *state.State
	q         events.JobsQuery
	selection *state.Selection
	page      page
	next      uint64 // the cursor, once the page is full
}

// page takes a list's rows, in one of its forms.
type page interface {
	addJob(*state.Job, *state.Entry)
	addStatus(events.Job, *state.Entry)
	weight() int // 0 while it is empty
}

// Jobs is a page of the jobs that a query selects.
func Jobs(st *state.State, caller state.Caller, q events.JobsQuery) (events.JobsPage, error) {
	p := &statuses{st: st, brief: q.Brief, jobs: []events.Job{}}
	next, err := fillPage(st, caller, q, p)
	return events.JobsPage{Jobs: p.jobs, Next: next}, err
}

func fillPage(st *state.State, caller state.Caller, q events.JobsQuery, page page) (next uint64, _ error) {
	intents := map[events.Purpose]state.Intent{
		"": state.Read, events.ForWait: state.Await, events.ForChange: state.Change,
	}
	intent, known := intents[q.For]
	if !known {
		return 0, caller.Refuse(events.CodeInvalid, "for is %s or %s, not %.40q", events.ForWait,
			events.ForChange, q.For)
	}
	selection, refusal := st.Select(caller, intent, q.Selector())
	if refusal != nil {
		return 0, refusal
	}
	q.All = q.All || len(q.States) > 0 || len(q.Jobs) > 0
	l := lister{st: st, q: q, selection: selection, page: page}
	sequence := q.After >> rowBits
	given := int(q.After & (1<<rowBits - 1))
	for _, entry := range selection.Candidates(max(1, sequence) - 1) {
		if entry.Sequence != sequence {
			given = 0
		}
		if !l.list(entry, given) {
			break
		}
	}
	if q.For != "" && q.After == 0 && page.weight() == 0 {
		return 0, selection.Nothing()
	}
	return l.next, nil
}

// list adds an entry's rows but for the first so many, and reports whether there was room.
func (l *lister) list(entry *state.Entry, given int) bool {
	array := entry.InArray()
	if array == nil || !l.q.Arrays {
		return l.listJobs(l.pick(entry), given)
	} else if array.Parts[0] != entry || (!l.q.All && array.Unfinished == 0) {
		return true
	}
	var picks []state.Pick
	var indices events.Indices
	members, rows := 0, 0
	add := func(row func()) bool {
		rows++
		return rows <= given || l.add(entry, rows-1, row)
	}
	for _, part := range array.Parts {
		pick := l.selection.Pick(part)
		// Members that have been rerun are listed only if they were asked for by their IDs.
		for index := range pick.Indices.Minus(pick.Current().Indices).All() {
			if l.selection.IsNamed(part) && !add(func() { l.page.addJob(l.st.JobOf(pick, index), entry) }) {
				return false
			}
		}
		pick = pick.Current()
		if pick.Indices != nil {
			picks = append(picks, pick)
			members = members + pick.Indices.Len()
			indices.Add(pick.Indices)
		}
	}
	switch members {
	case array.Size:
		return add(func() { l.page.addStatus(Members(l.st, array, picks), entry) })
	case 1:
		return add(func() { l.page.addJob(l.st.JobOf(picks[0], indices.First()), entry) })
	}
	for _, chunk := range state.Chunks(indices) {
		if !add(func() { l.page.addStatus(Members(l.st, array, within(picks, chunk)), entry) }) {
			return false
		}
	}
	return true
}

func within(picks []state.Pick, indices events.Indices) (narrowed []state.Pick) {
	for _, pick := range picks {
		pick.Indices = pick.Indices.Intersect(indices)
		if pick.Indices != nil {
			narrowed = append(narrowed, pick)
		}
	}
	return narrowed
}

// pick returns what the list has of an entry. A job that has been rerun, or of which only a summary is left,
// is history that a plain list leaves out; but a wait must not miss the latter.
func (l *lister) pick(entry *state.Entry) state.Pick {
	if (!l.q.All && entry.Ended != "") ||
		(entry.Expired && entry.InArray() == nil && l.q.For == "" && !l.selection.IsNamed(entry)) {
		return state.Pick{}
	}
	pick := l.selection.Pick(entry)
	if !l.q.All && entry.Submission() != nil {
		return pick.InStates(func(state events.State) bool { return !state.Final() })
	}
	return pick
}

// listJobs numbers a submission's rows by all its members, so that a cursor holds although the selection changes.
func (l *lister) listJobs(pick state.Pick, given int) bool {
	if pick.Indices == nil {
		return true
	}
	all := pick.Indices
	if sub := pick.Entry.Submission(); sub != nil {
		all = sub.Indices
	}
	for index := range pick.Indices.Intersect(all.Slice(given, events.MaxArraySize)).All() {
		if l.isFull(pick.Entry) {
			l.next = pick.Entry.Sequence<<rowBits | uint64(all.Rank(index))
			return false
		}
		l.page.addJob(l.st.JobOf(pick, index), pick.Entry)
	}
	return true
}

// add adds an entry's row with a number, unless the page is full.
func (l *lister) add(entry *state.Entry, row int, add func()) bool {
	if l.isFull(entry) {
		l.next = entry.Sequence<<rowBits | uint64(row)
		return false
	}
	add()
	return true
}

// statuses fills a JobsPage.
type statuses struct {
	st    *state.State
	brief bool
	jobs  []events.Job
	units int
}

func (p *statuses) weight() int { return p.units }

func (p *statuses) addJob(job *state.Job, entry *state.Entry) { p.addStatus(Job(p.st, job), entry) }

func (p *statuses) addStatus(job events.Job, entry *state.Entry) {
	const rangesPerUnit = 64
	FitTasks(&job, 0, pageWeight/2)
	specBytes := int(entry.SpecBytes)
	if p.brief {
		specBytes = max(0, specBytes-dropCommands(&job.Spec))
	}
	if len(p.jobs) == pageWeight/16 { // a status is large, so a long page should not grow step by step
		p.jobs = slices.Grow(p.jobs, pageWeight-len(p.jobs))
	}
	p.jobs = append(p.jobs, job)
	p.units += 1 + specBytes/1024 + len(job.Attempts)
	p.units += (len(job.Indices)+len(job.Failed))/rangesPerUnit + len(job.Range)/1024
	for _, attempt := range job.Attempts {
		p.units += len(attempt.Tasks)
	}
}

// dropCommands returns about how many bytes that saves.
func dropCommands(spec *events.JobSpec) (saved int) {
	spec.Command, spec.Pools = events.Command{}, slices.Clone(spec.Pools)
	for i := range spec.Pools {
		saved += len(spec.Pools[i].Command.String())
		spec.Pools[i].Command = events.Command{}
	}
	return saved
}

func (l *lister) isFull(next *state.Entry) bool {
	return l.page.weight() > 0 && l.page.weight()+int(next.SpecBytes)/1024 >= pageWeight
}
