package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
)

// line hands out the queued jobs in order: by claim, then by the team's use of its fair
// share, then by the user's use within the team, then by age. Each placement counts as
// use at once, so equals take turns.
type line struct {
	r      *round
	teams  []*lineTeam // like each list in the line, it has the next last
	target seat        // of the job that is being explained
	out    *turn       // the last that was handed out, whose user and team must find their places again
}

type lineTeam struct {
	*state.Team
	use   float64
	users []*lineUser
	// stuck is the strongest claim of its firm jobs that have waited long and do not fit in its quota.
	stuck *claim
}

func (t *lineTeam) share() float64 { return t.use / float64(t.FairWeight()) }

type lineUser struct {
	team  *lineTeam
	use   float64
	turns []*turn
}

// turn is the next job of a run.
type turn struct {
	run   *state.EquivalenceClass
	at    int
	user  *lineUser
	claim claim
	age   uint64     // the sequence at which its job was accepted
	known *state.Job // its job, once that has been asked for
	cost  int64      // of each of its jobs, once a forecast has guessed it
}

// job copies a block's member only when it is needed, since a forecast may pass a million.
func (t *turn) job() *state.Job {
	if t.known == nil {
		t.known = t.run.At(t.at)
	}
	return t.known
}

// like returns the turn's job, or the block that stands for it, for all that a run's jobs share.
func (t *turn) like() *state.Job {
	if t.at < len(t.run.Jobs) {
		return t.run.Jobs[t.at]
	}
	return t.run.Blocks[0]
}

// seat is where a job is in its run.
type seat struct {
	run *state.EquivalenceClass
	at  int
}

func seatOf(job *state.Job) seat {
	if job == nil || job.Class() == nil {
		return seat{}
	}
	return seat{job.Class(), job.Class().PositionOf(job)}
}

func (t *turn) isAt(s seat) bool { return t.run == s.run && t.at == s.at }

// claim is what puts a job ahead whatever its team has used. Lower goes first.
type claim struct {
	start        int64 // of a job that has evicted
	since        int64
	lessPriority int32
	notEvicting  int8
	notBooked    int8
	notEntitled  int8
	standing     standing
}

type standing int8

const (
	holdsNodes standing = iota
	outOfPatience
	ordinary
)

func (c claim) compare(other claim) int {
	return cmp.Or(cmp.Compare(c.notEvicting, other.notEvicting), cmp.Compare(c.start, other.start),
		cmp.Compare(c.notBooked, other.notBooked), cmp.Compare(c.notEntitled, other.notEntitled),
		cmp.Compare(c.lessPriority, other.lessPriority), cmp.Compare(c.standing, other.standing), cmp.Compare(c.since, other.since))
}

func newLine(r *round, extra ...*state.EquivalenceClass) *line {
	l := &line{r: r}
	teams, users := map[string]*lineTeam{}, map[[2]string]*lineUser{}
	runs := slices.AppendSeq(extra, r.st.Classes())
	turns := make([]turn, len(runs))
	for i, run := range runs {
		key := [2]string{run.First().Team, run.First().User}
		if l.byAgeAlone() {
			key = [2]string{}
		}
		user := users[key]
		if user == nil {
			team := teams[key[0]]
			if team == nil {
				team = &lineTeam{Team: r.st.Team(key[0])}
				team.use, teams[key[0]], l.teams = l.use(&team.Usage), team, append(l.teams, team)
			}
			user = &lineUser{team: team, use: l.use(team.Users[key[1]])}
			users[key], team.users = user, append(team.users, user)
		}
		t := &turns[i]
		*t = turn{run: run, user: user, age: run.Age(0)}
		t.claim, user.turns = l.claimOf(t), append(user.turns, t)
		if team := user.team; l.isStuck(t) && (team.stuck == nil || t.claim.compare(*team.stuck) < 0) {
			team.stuck = new(t.claim)
		}
	}
	for _, user := range users {
		for _, t := range user.turns {
			l.entitle(t)
		}
		slices.SortFunc(user.turns, laterTurn)
	}
	for _, team := range l.teams {
		slices.SortFunc(team.users, laterUser)
	}
	slices.SortFunc(l.teams, laterTeam)
	return l
}

func (l *line) byAgeAlone() bool { return l.r.Policy == FIFO || l.r.Policy == Greedy }

// use adds the present to the past, so that a share is kept both at each moment and over days.
func (l *line) use(usage *state.Usage) float64 {
	if usage == nil {
		return 0
	}
	return float64(usage.Now) + usage.Mean(l.r.now, l.r.st.Policy.Queue.HalfLife)
}

func (l *line) claimOf(t *turn) claim {
	if l.byAgeAlone() {
		return claim{}
	}
	job := t.like()
	c := claim{notEvicting: 1, notBooked: 1, notEntitled: 1, lessPriority: int32(-job.Priority()), standing: ordinary}
	if hasEvicted(job) {
		// First, or its victims would have been evicted in vain; and before those whose victims take longer.
		return claim{start: job.Hold.Start.UnixNano(), since: int64(job.HeldSince)}
	}
	if job.Within != nil && !job.Spec.Spill && !job.NeedsStage() {
		c.notBooked = 0 // or a borrower would get its nodes first
	}
	// Patience counts from the run's last placement, so an old sweep gets one job ahead, not all.
	if job.Hold != nil {
		c.standing, c.since = holdsNodes, int64(job.HeldSince)
	} else if t.at == 0 && l.r.now.Sub(t.run.Since) >= time.Duration(l.r.st.Policy.Queue.Patience) {
		c.standing, c.since = outOfPatience, t.run.Since.Unix()
	}
	return c
}

func (l *line) hasQuota(t *turn) bool {
	return len(t.user.team.Quota) > 0 && t.claim.notEntitled == 1 && t.claim.notBooked == 1 && !t.like().Spec.Preemptible
}

func (l *line) isStuck(t *turn) bool {
	if !l.hasQuota(t) || t.claim.standing == ordinary || t.like().IsGated(l.r.now) {
		return false
	}
	g := l.r.gangOf(t.like())
	return len(l.r.ledger.entitled(g)) == 0 && l.r.present.couldEverFit(g)
}

// entitle moves a firm job ahead if it is within its team's quota, but not past a job of that
// team which is stuck, or small jobs could keep the quota from a large one for ever.
func (l *line) entitle(t *turn) {
	stuck := t.user.team.stuck
	if l.hasQuota(t) && (stuck == nil || t.claim.compare(*stuck) < 0) && len(l.r.ledger.entitled(l.r.gangOf(t.like()))) > 0 {
		t.claim.notEntitled = 0
	}
}

func (u *lineUser) next() *turn { return u.turns[len(u.turns)-1] }

func (t *lineTeam) next() *turn { return t.users[len(t.users)-1].next() }

func laterTurn(a, b *turn) int { return later(a, b, 0, 0) }

func laterUser(a, b *lineUser) int { return later(a.next(), b.next(), a.use, b.use) }

func laterTeam(a, b *lineTeam) int { return later(a.next(), b.next(), a.share(), b.share()) }

func later(a, b *turn, useOfA, useOfB float64) int {
	switch {
	case a.claim != b.claim:
		return b.claim.compare(a.claim)
	case useOfA != useOfB:
		return cmp.Compare(useOfB, useOfA)
	}
	if a.age != b.age {
		return cmp.Compare(b.age, a.age)
	}
	// Members of one array that have come to differ.
	return cmp.Compare(b.job().Index(), a.job().Index())
}

// reseat moves the last of a list to its place in the order, or drops it.
func reseat[T any](list []T, stays bool, order func(a, b T) int) []T {
	rest, last := list[:len(list)-1], list[len(list)-1]
	if !stays {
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

// pop returns the next turn, or nil. Its run is out of the line unless it is advanced.
func (l *line) pop() *turn {
	if l.out != nil {
		user, team := l.out.user, l.out.user.team
		team.users = reseat(team.users, len(user.turns) > 0, laterUser)
		l.teams, l.out = reseat(l.teams, len(team.users) > 0, laterTeam), nil
	}
	if len(l.teams) > 0 {
		l.out = l.teams[len(l.teams)-1].next()
		l.out.user.turns = l.out.user.turns[:len(l.out.user.turns)-1]
	}
	return l.out
}

// advance charges a turn's job to its user and team, and lines up the next job of its run.
func (l *line) advance(t *turn, cost int64) {
	t.user.use += float64(cost)
	t.user.team.use += float64(cost)
	t.at, t.known = t.at+1, nil
	if t.at == t.run.Len() {
		return
	}
	// Behind an ordinary job of a run all are ordinary, and only a quota that fills can tell them apart.
	t.age = t.run.Age(t.at)
	if t.claim.standing != ordinary || (len(t.user.team.Quota) > 0 && !l.r.forecasting) {
		t.claim = l.claimOf(t)
		l.entitle(t)
	}
	t.user.turns = reseat(append(t.user.turns, t), true, laterTurn)
}
