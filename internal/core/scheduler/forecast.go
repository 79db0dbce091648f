package scheduler

import (
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// forecastBudget bounds a forecast: the jobs ahead times the sites. Past it the place in
// line is still counted, but the start is not known.
const forecastBudget = 50_000

// forecast is when a job is expected to start.
type forecast struct {
	position int
	start    time.Time // zero if it is not known
	nodes    []string
	price    events.Price
}

// forecast lets each job ahead that wants the same nodes take them in turn, for its whole time limit.
func (m *Scheduler) forecast(st *state.State, target *state.Job, now time.Time) forecast {
	r := m.newRound(st, now)
	own := r.gangOf(target)
	r.forecasting = true
	var wanted []*state.Site
	for _, site := range st.Sites() {
		if own.couldUse(site) {
			wanted = append(wanted, site)
		}
	}
	rivals := map[kind]bool{}
	isRival := func(job *state.Job) bool {
		key := r.kindOf(job.Shape, job.User)
		if _, known := rivals[key]; !known {
			rivals[key] = r.competes(r.gangOf(job), own, wanted)
		}
		return rivals[key] && !job.IsGated(now)
	}
	// Planning for those at the front is wasted where the budget is far from reaching the target.
	counted := forecast{position: 1 + r.passAhead(target, isRival, nil)}
	if (counted.position-1)*len(st.Sites()) >= 2*forecastBudget {
		return counted
	}
	f, budget := forecast{position: 1}, forecastBudget
	ahead := r.passAhead(target, isRival, func(t *turn, guess int64) (cost int64) {
		budget -= len(st.Sites())
		if budget <= 0 {
			return guess
		}
		h := r.plan(r.gangOf(t.job()), true)
		if h == nil {
			return guess
		}
		if h.start.Equal(now) {
			f.position-- // it is about to start
		}
		r.expect(h, true)
		return state.FairShareCost(h.tasks)
	})
	f.position += ahead
	if budget > 0 {
		if h := r.plan(own, true); h != nil {
			f.start, f.nodes, f.price = h.start, h.nodes, h.price
		}
	}
	return f
}

// passAhead counts the rivals whose turns come before the target's. Their costs to their
// teams decide that order; each is a guess from its shape, unless costOf knows better.
func (r *round) passAhead(target *state.Job, isRival func(*state.Job) bool, costOf func(t *turn, guess int64) int64) (ahead int) {
	queue := r.lineWith(target)
	for turn := queue.pop(); turn != nil && !turn.isAt(queue.target); turn = queue.pop() {
		if turn.at == 0 {
			if turn.run != target.Class() && !isRival(turn.like()) {
				continue
			}
			turn.cost = max(1, r.shapeOf(turn.like()).leastMilli)
		}
		cost := turn.cost
		ahead++
		if costOf != nil {
			cost = costOf(turn, cost)
		}
		queue.advance(turn, cost)
	}
	return ahead
}

func (r *round) competes(g, own *gang, wanted []*state.Site) bool {
	if g.hasGPUs() == own.hasGPUs() && g.scope() == own.scope() {
		for _, site := range wanted {
			if g.couldUse(site) {
				return r.present.couldEverFit(g)
			}
		}
	}
	return false
}

// lineWith is the line with a job in it that may be imagined.
func (r *round) lineWith(job *state.Job) *line {
	target := seatOf(job)
	var extra []*state.EquivalenceClass
	if target.run == nil {
		target.run = state.ClassOfOne(job, r.now)
		extra = append(extra, target.run)
	}
	queue := newLine(r, extra...)
	queue.target = target
	return queue
}
