// Package idle turns the agents' readings of their GPUs into facts: how hard each job works, and which
// one has been idle for longer than its team allows. Read meter.go first, and then limit.go.
package idle

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	// Every is how often Step should be called.
	Every = 2 * time.Second
	// longestStep is the most time that one reading stands for, after a stall.
	longestStep    = time.Minute
	samplesPerFact = 1000
)

// Loads gives the current readings of a node's GPUs, by their IDs.
type Loads func(*state.Site) map[string]*events.GPULoad

// Meter sums up readings until they are worth a fact. The zero value is ready.
type Meter struct {
	open map[string]*sample // by job
	// watched is the jobs that need a look even without a reading: those that have just had one, or have a warning.
	watched []string
	last    time.Time
}

// sample has sums over time, in seconds.
type sample struct {
	events.LoadSample
	team                    string
	seconds, percent, least float64
}

// reading is all of one attempt's GPUs at one time.
type reading struct {
	known, unknown, sum, least int
	memoryMiB                  int64
	idleMilli                  map[string]int
	busy                       bool
	// idleSince is when the last of the idle ones became so, and oldest is when the stalest was read.
	idleSince, oldest time.Time
}

func read(st *state.State, attempt *state.Attempt, loads Loads) reading {
	r := reading{least: 100, idleSince: attempt.StartedAt}
	for i := range attempt.Tasks {
		task := &attempt.Tasks[i]
		if len(task.GPUs) == 0 {
			continue
		}
		loadOf := loads(st.SiteOf(*task))
		for _, gpu := range task.GPUs {
			load := loadOf[gpu.ID]
			if load == nil || load.At.Before(attempt.PlacedAt) { // that would be the last job's
				r.unknown++
				continue
			}
			r.known++
			r.sum += load.Percent
			r.least = min(r.least, load.Percent)
			r.memoryMiB = max(r.memoryMiB, load.MemoryUsedMiB)
			r.oldest = state.Earliest(r.oldest, load.At)
			if load.IdleSince == nil {
				r.busy = true
				continue
			}
			if r.idleMilli == nil {
				r.idleMilli = map[string]int{}
			}
			r.idleMilli[st.ModelOf(task)] += gpu.Milli
			r.idleSince = state.Latest(r.idleSince, *load.IdleSince)
		}
	}
	return r
}

// Step counts the time since the last call for every attempt on a backend, and returns the facts that are due.
func (m *Meter) Step(st *state.State, backend string, loads Loads, now time.Time) (facts []events.Event) {
	if m.open == nil {
		m.open, m.last = map[string]*sample{}, now
		for job := range st.EachPlaced() { // an earlier meter may have warned any
			m.watched = append(m.watched, job.ID)
		}
	}
	from := state.Latest(m.last, now.Add(-longestStep))
	m.last = now
	var due []string
	jobs := m.jobsToRead(st, loads)
	m.watched = nil
	for job := range jobs {
		attempt := job.Last()
		if attempt.Backend != backend || attempt.State.Final() {
			continue
		}
		r := read(st, attempt, loads)
		if r.known > 0 {
			m.add(job, r, state.Latest(from, attempt.PlacedAt), now)
		}
		if verdict := enforce(job, time.Duration(st.Team(job.Team).MaxIdle), r, now); verdict != nil {
			facts = append(facts, job.Fact(verdict))
		}
		if r.known > 0 || attempt.Idle != nil {
			m.watched = append(m.watched, job.ID)
		}
		if s := m.open[job.ID]; s != nil {
			width := interval(s.From.Sub(attempt.PlacedAt))
			if r.known == 0 || now.Truncate(width).After(s.From) {
				due = append(due, job.ID)
			}
		}
	}
	slices.SortFunc(facts, func(a, b events.Event) int { return strings.Compare(a.Subject, b.Subject) })
	return append(m.close(due), facts...)
}

// jobsToRead spares a look at each job where no readings come.
func (m *Meter) jobsToRead(st *state.State, loads Loads) map[*state.Job]bool {
	jobs := make(map[*state.Job]bool, len(m.watched))
	for _, id := range m.watched {
		if st.IsPlaced(id) {
			jobs[st.Job(id)] = true
		}
	}
	for _, site := range st.Sites() {
		if len(site.Tasks) > 0 && len(loads(site)) > 0 {
			for _, placed := range site.Tasks {
				jobs[placed.Job] = true
			}
		}
	}
	return jobs
}

// interval gives a young job a fine plot and an old one few facts. Since samples end at its multiples,
// a team's jobs share their facts.
func interval(age time.Duration) time.Duration {
	for _, width := range []time.Duration{10 * time.Minute, 5 * time.Minute, time.Minute, 30 * time.Second} {
		if age >= 10*width {
			return width
		}
	}
	return 10 * time.Second
}

func (m *Meter) add(job *state.Job, r reading, from, until time.Time) {
	seconds := until.Sub(from).Seconds()
	if seconds <= 0 {
		return
	}
	s := m.open[job.ID]
	if s == nil {
		s = &sample{team: job.Team}
		s.Job, s.Attempt, s.From, s.IdleHours = job.ID, job.Last().Number, from.UTC(), map[string]float64{}
		m.open[job.ID] = s
	}
	s.Until = until.UTC()
	s.seconds += seconds
	s.percent += seconds * float64(r.sum) / float64(r.known)
	s.least += seconds * float64(r.least)
	s.MemoryUsedMiB = max(s.MemoryUsedMiB, r.memoryMiB)
	for model, milli := range r.idleMilli {
		s.IdleHours[model] += until.Sub(from).Hours() * float64(milli) / events.WholeGPU
	}
}

// Before returns the facts with the last samples of the attempts that they end in front.
func (m *Meter) Before(facts []events.Event) []events.Event {
	var ending []string
	for _, fact := range facts {
		if _, ends := fact.Data.(*events.AttemptEnded); ends && m.open[fact.Subject] != nil {
			ending = append(ending, fact.Subject)
		}
	}
	return slices.Insert(facts, 0, m.close(ending)...)
}

func (m *Meter) close(jobs []string) (facts []events.Event) {
	byTeam := map[string][]events.LoadSample{}
	for _, job := range slices.Sorted(slices.Values(jobs)) {
		s := m.open[job]
		delete(m.open, job)
		s.Percent, s.LeastPercent = int(math.Round(s.percent/s.seconds)), int(math.Round(s.least/s.seconds))
		byTeam[s.team] = append(byTeam[s.team], s.LoadSample)
	}
	for _, team := range slices.Sorted(maps.Keys(byTeam)) {
		for samples := range slices.Chunk(byTeam[team], samplesPerFact) {
			measured := &events.UsageMeasured{Samples: samples}
			facts = append(facts, events.Event{Team: team, Subject: team, Data: measured})
		}
	}
	return facts
}
