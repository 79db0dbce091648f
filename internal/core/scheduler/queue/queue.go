// Package queue orders the jobs that wait: by rank, then by the team's use of its fair share, then
// by the user's use within the team, then by expected length, then by age. Read rank.go for the rules.
//
// The queue has one entry for each equivalence class, which is jobs that are alike. So a round
// costs the number of classes, and not of jobs.
package queue

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
)

// Queue hands out the queued jobs in order. Each placement counts as use at once, so equals take turns.
type Queue struct {
	// QuotasFixed promises that no job is placed meanwhile, so that quotas need not be checked again.
	QuotasFixed bool

	st     *state.State
	now    time.Time
	quotas Quotas
	// teams, like each list in the queue, has the one that goes first at its end.
	teams []*team
	// current is the last entry that was handed out. Its user and team must be sorted in again.
	current *Entry
	// perWeight is the GPU thousandths that a team is due for its weight, once that has been asked.
	perWeight float64
}

// Quotas is what the order needs to know of a queued job whose team has a quota.
type Quotas interface {
	IsWithinQuota(job *state.Job) bool
	CouldEverFit(job *state.Job) bool
}

// Position is where a job is in its equivalence class.
type Position struct {
	Class *state.EquivalenceClass
	Index int
}

// PositionOf returns that of a queued job. For any other it is zero.
func PositionOf(job *state.Job) Position {
	if job == nil || job.Class() == nil {
		return Position{}
	}
	return Position{job.Class(), job.Class().PositionOf(job)}
}

// Entry is the next job of an equivalence class.
type Entry struct {
	Position
	// Estimate is for the caller, which may keep its guess of each job's cost here.
	Estimate int64

	user   *user
	rank   rank
	length length
	// yielded says that the job has let others go first, rather than break up a whole node.
	yielded bool
	behind  bool       // another job of its class that could fit
	age     uint64     // the sequence at which the job was accepted
	job     *state.Job // once it has been asked for
}

// Job returns the entry's job. An array's member is made only then, since a forecast may pass a million.
func (e *Entry) Job() *state.Job {
	if e.job == nil {
		e.job = e.Class.At(e.Index)
	}
	return e.job
}

// Sample returns the entry's job, or the block that stands for it. That is enough for all that a class's jobs share.
func (e *Entry) Sample() *state.Job {
	if e.Index < len(e.Class.Jobs) {
		return e.Class.Jobs[e.Index]
	}
	return e.Class.Blocks[0]
}

type team struct {
	*state.Team
	use   float64
	users []*user
	// starving is the best rank among its jobs that starve, if any does.
	starving *rank
}

type user struct {
	team    *team
	use     float64
	entries []*Entry
}

func (u *user) first() *Entry { return u.entries[len(u.entries)-1] }

func (t *team) first() *Entry { return t.users[len(t.users)-1].first() }

func (t *team) share() float64 { return t.use / float64(t.FairWeight()) }

// These sort the one that goes first to the end.

func entryOrder(a, b *Entry) int { return compareEntries(b, a, 0, 0) }

func userOrder(a, b *user) int { return compareEntries(b.first(), a.first(), b.use, a.use) }

func teamOrder(a, b *team) int { return compareEntries(b.first(), a.first(), b.share(), a.share()) }

// New orders the state's queued jobs, and those of any extra classes.
func New(st *state.State, now time.Time, quotas Quotas, extra ...*state.EquivalenceClass) *Queue {
	q := &Queue{st: st, now: now, quotas: quotas}
	q.fill(slices.AppendSeq(extra, st.Classes()))
	for _, t := range q.teams {
		for _, u := range t.users {
			for _, e := range u.entries {
				q.promote(e)
			}
			slices.SortFunc(u.entries, entryOrder)
		}
		slices.SortFunc(t.users, userOrder)
	}
	slices.SortFunc(q.teams, teamOrder)
	return q
}

// fill lists an entry for each class under its user and team.
func (q *Queue) fill(classes []*state.EquivalenceClass) {
	teams, users := map[string]*team{}, map[[2]string]*user{}
	entries := make([]Entry, len(classes))
	for i, class := range classes {
		job := class.First()
		u := users[[2]string{job.Team, job.User}]
		if u == nil {
			if teams[job.Team] == nil {
				teams[job.Team] = q.addTeam(job.Team)
			}
			u = q.addUser(teams[job.Team], job.User)
			users[[2]string{job.Team, job.User}] = u
		}
		e := &entries[i]
		*e = Entry{Position: Position{Class: class}, user: u, age: class.Age(0)}
		e.rank, e.length = q.rankOf(e), q.lengthOf(e, 1)
		u.entries = append(u.entries, e)
		if t := u.team; q.starves(e) && (t.starving == nil || e.rank.compare(*t.starving) < 0) {
			t.starving = new(e.rank)
		}
	}
}

func (q *Queue) addTeam(name string) *team {
	t := &team{Team: q.st.Team(name)}
	t.use = q.useOf(&t.Usage)
	q.teams = append(q.teams, t)
	return t
}

func (q *Queue) addUser(t *team, name string) *user {
	u := &user{team: t, use: q.useOf(t.Users[name])}
	t.users = append(t.users, u)
	return u
}

// useOf adds the present to the past, so that a share is kept both at each moment and over days.
func (q *Queue) useOf(usage *state.Usage) float64 {
	if usage == nil {
		return 0
	}
	return float64(usage.Now) + usage.Mean(q.now, q.st.Policy.Queue.HalfLife)
}

// Next returns the entry whose turn it is, or nil. Unless the caller then calls Advance, the rest
// of its class gets no turn.
func (q *Queue) Next() *Entry {
	if q.current != nil {
		u := q.current.user
		u.team.users = resortLast(u.team.users, len(u.entries) > 0, userOrder)
		q.teams = resortLast(q.teams, len(u.team.users) > 0, teamOrder)
		q.current = nil
	}
	if len(q.teams) == 0 {
		return nil
	}
	q.current = q.teams[len(q.teams)-1].first()
	u := q.current.user
	u.entries = u.entries[:len(u.entries)-1]
	return q.current
}

// Advance charges the cost of an entry's job to its user and team, and queues the next job of its class.
func (q *Queue) Advance(e *Entry, cost int64) {
	u := e.user
	u.use += float64(cost)
	u.team.use += float64(cost)
	e.behind = true
	q.SkipTo(e, e.Index+1)
}

// SkipTo queues a later job of an entry's class.
func (q *Queue) SkipTo(e *Entry, index int) {
	u := e.user
	e.behind = e.behind || e.Class.Passes(e.Index, index)
	wasOf, hadYielded := e.Sample().Kind, e.yielded
	e.Index = index
	e.job, e.yielded = nil, false
	if e.Index == e.Class.Len() {
		return
	}
	e.age = e.Class.Age(e.Index)
	isAlike := !hadYielded && !e.Class.Spread.IsMixed() && e.Sample().Kind == wasOf
	if e.Index <= len(e.Class.Jobs) && !isAlike { // the members in blocks are all alike too
		e.length = q.lengthOf(e, 1)
	}
	// Behind an ordinary job of a class all are ordinary, and only a quota that fills can tell them apart.
	if e.rank.seniority != ordinary || (len(u.team.Quota) > 0 && !q.QuotasFixed) {
		e.rank = q.rankOf(e)
		q.promote(e)
	}
	u.entries = resortLast(append(u.entries, e), true, entryOrder)
}

// Yield queues an entry again as if its job were so many times as large, and reports whether it has. A job
// yields only once, and not if it has waited long.
func (q *Queue) Yield(e *Entry, times int64) bool {
	if times == 1 || e.yielded || e.rank.seniority != ordinary || e.rank.tier < withinQuota {
		return false
	}
	was := e.length
	e.yielded, e.length = true, q.lengthOf(e, times)
	if e.length == was {
		return false
	}
	e.user.entries = resortLast(append(e.user.entries, e), true, entryOrder)
	return true
}

// resortLast moves the last of an otherwise sorted list to its place, or drops it.
func resortLast[T any](list []T, keep bool, order func(a, b T) int) []T {
	rest, last := list[:len(list)-1], list[len(list)-1]
	if !keep {
		return rest
	}
	// Equals take turns, and a sweep goes on, so it mostly belongs at one of the ends.
	i := 0
	if len(rest) > 0 && order(rest[0], last) < 0 {
		if order(rest[len(rest)-1], last) < 0 {
			return list
		}
		i, _ = slices.BinarySearchFunc(rest, last, order)
	}
	copy(list[i+1:], rest[i:])
	list[i] = last
	return list
}
