package scheduler

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// maxFactsPerRound lets the first jobs of a long queue start while the rest are matched.
const maxFactsPerRound = 500

// round is one pass through the queue, on scratch copies of all that it changes.
type round struct {
	*Scheduler
	st  *state.State
	now time.Time

	present  *fleet // the fleet as it is, with this round's placements
	outlook         // and as it will be once the holds are met
	ledger   *ledger
	calendar *calendar
	holding  []*state.Job           // as the round began
	behind   map[string]int         // how many of their holds on each node this round has yet to renew or end
	free     []int64                // GPU thousandths on the nodes, by sort
	arrays   map[state.ArrayKey]int // placed or held for in this round
	// Capacity only shrinks within a round, so what has stopped one job stops its likes.
	stopped map[stoppedKey]events.Reason

	forecasting bool
	without     *state.Job // is passed over, because a changed copy of it is being tried

	facts []events.Event
	wake  time.Time
}

type stoppedKey struct {
	kind
	team string // only where quotas and ceilings make teams differ
}

func (m *Scheduler) newRound(st *state.State, now time.Time) *round {
	m.rules = st.Rules
	m.learn(st)
	r := &round{
		Scheduler: m, st: st, now: now, ledger: newLedger(st, false), calendar: newCalendar(st, now),
		holding: st.Holding(), arrays: map[state.ArrayKey]int{}, stopped: map[stoppedKey]events.Reason{},
	}
	for _, sort := range st.DeviceTypes() {
		r.free = append(r.free, sort.Free)
	}
	r.present = &fleet{overlay: &overlay{}, layout: m.layout, st: st, packer: m.packer, indexes: &m.indexes, holds: &r.outlook, calendar: r.calendar}
	r.outlook = newOutlook(r.present, &m.roll, now)
	r.ledger.bookReserved(now)
	if len(r.holding) > 0 {
		r.behind = map[string]int{}
	}
	for _, job := range r.holding {
		for _, name := range job.Hold.Nodes {
			r.behind[name]++
			r.contest(st.Node(name))
		}
	}
	return r
}

// play takes the jobs in order. With a target it ends when that job's turn has come, or when
// one before it in its run must wait.
func (r *round) play(queue *line, target *state.Job) {
	without := seatOf(r.without)
	for {
		if target == nil && len(r.facts) >= maxFactsPerRound {
			r.wakeBy(r.now)
			break
		}
		turn := queue.pop()
		if turn == nil {
			r.releaseOtherHolds()
			break
		}
		if turn.isAt(queue.target) {
			break
		}
		if turn.isAt(without) {
			queue.advance(turn, 0)
			continue
		}
		cost, reason := r.take(turn.job())
		if reason.Code == "" || reason.Code == events.CodePreempting {
			r.tell(turn.job(), reason)
			queue.advance(turn, cost)
			continue
		}
		if target == nil {
			r.tellRun(turn, reason)
		} else if turn.run == target.Class() {
			break
		}
		if r.Policy == FIFO && reason.Code == events.CodeBusy {
			break
		}
	}
}

// take gives a job its turn. It returns what the job now costs its team, or why it waits.
func (r *round) take(job *state.Job) (cost int64, waits events.Reason) {
	if reason := r.gate(job); reason.Code != "" {
		return 0, reason
	}
	key := stoppedKey{kind: r.kindOf(job.Shape, job.User)}
	if r.ledger.matters() {
		key.team = job.Team
	}
	if reason, isStopped := r.stopped[key]; isStopped && job.Hold == nil {
		return 0, reason
	}
	g := r.asks(job)
	if r.freeFor(g) >= g.leastMilli {
		if found := r.placeNow(g); found != nil {
			r.start(job, found)
			return state.FairShareCost(found.tasks), events.Reason{}
		}
	}
	var held *hold
	if !r.keepsNothing(g) {
		held = r.hold(g)
	}
	if ways := r.ways(g); held == nil && len(ways) > 1 && g.barred != nil {
		held = r.hold(ways[len(ways)-2]) // no ceiling keeps it from its own nodes
	}
	if held == nil {
		r.stopped[key] = r.refuse(g)
		return 0, r.stopped[key]
	}
	r.arrays[job.ArrayKey()]++
	waits = held.reason(g, false)
	if waits.Code == events.CodePreempting {
		return state.FairShareCost(held.tasks), waits
	}
	r.stopped[key] = g.busy()
	return 0, waits
}

// asks returns a job's gang with what it may not have at its turn.
func (r *round) asks(job *state.Job) *gang {
	g := r.ledger.limit(r.gangOf(job))
	g.heldBehind = r.behind // the outlook knows the holds of the jobs ahead
	return g
}

// renew notes that this round has decided on the hold that a job came with, if any.
func (r *round) renew(job *state.Job) {
	if job.Hold == nil || r.renewed[job] {
		return
	}
	r.renewed[job] = true
	for _, name := range job.Hold.Nodes {
		r.behind[name]--
		if r.behind[name] == 0 {
			delete(r.behind, name)
		}
	}
}

// keepsNothing reports whether a new hold would have nothing to gather and nobody to evict.
func (r *round) keepsNothing(g *gang) bool {
	return g.job.Hold == nil && r.st.Evictable == 0 && r.freeFor(g) == 0
}

// freeFor bounds the GPU thousandths that are free for a gang, which spares most looks at a full fleet.
func (r *round) freeFor(g *gang) (milli int64) {
	if !g.hasGPUs() || len(r.layout.offers) > 0 {
		return math.MaxInt64
	}
	for at, sort := range r.st.DeviceTypes() {
		if slices.ContainsFunc(g.pools, func(d *demand) bool { return d.accepts(sort.GPU.Model) }) {
			milli += r.free[at]
		}
	}
	return milli
}

// Paused is why a job that is paused waits.
var Paused = events.Reason{Code: events.CodePaused, Message: "paused; berth resume lets it start"}

// gate says what keeps a job from asking for nodes at all.
func (r *round) gate(job *state.Job) events.Reason {
	switch array := job.ArrayKey(); {
	case job.Paused:
		return Paused
	case job.Awaits > 0:
		return events.Reason{Code: events.CodeDependency, Message: "waits for the jobs that it runs after"}
	case job.IsGated(r.now):
		r.wakeBy(job.NotBefore)
		return events.Reason{Code: events.CodeNotBefore, Message: "waits until " + events.FormatTime(job.NotBefore.UTC())}
	case job.NotBefore.After(r.now):
		r.wakeBy(job.NotBefore)
		last := job.Last()
		return events.Reason{
			Code:    events.CodeBackoff,
			Message: fmt.Sprintf("pausing before it is placed again; in attempt %d, %s", last.Number, last.Outcome.Reason.Message),
		}
	case array.Limit > 0 && r.st.PlacedOf(array)+r.arrays[array] >= array.Limit:
		return events.Reason{Code: events.CodeArrayLimit, Message: fmt.Sprintf("its array runs at most %s at once", count(array.Limit, "job"))}
	}
	return r.awaitsOpening(job)
}

func (r *round) start(job *state.Job, found *placement) {
	r.present.book(found.tasks)
	for _, task := range found.tasks {
		site := r.st.SiteOf(task)
		for _, gpu := range task.GPUs {
			r.free[site.DeviceTypes[site.IndexOf(gpu.ID)]] -= int64(gpu.Milli)
		}
	}
	r.admit(job, found)
	r.wakeToEvict(job, found.tasks)
	r.wakeToClear(job, found.tasks)
	r.ledger.book(job, found.tasks, true)
	r.arrays[job.ArrayKey()]++
	r.renew(job) // the placement ends any hold
	placed := &events.JobPlaced{Name: job.Name, Attempt: len(job.Attempts) + 1, Backend: found.backend, Tasks: found.tasks, Stage: job.NeedsStage()}
	if found.within != nil {
		placed.Reservation = found.within.ID
	}
	r.facts = append(r.facts, job.Fact(placed))
}

// refuse says why a job neither starts nor holds nodes.
func (r *round) refuse(g *gang) events.Reason {
	if !r.present.couldEverFit(g) {
		return r.neverFits(g)
	}
	if reason := r.ledger.waitForRoom(g, r.present); reason.Code != "" {
		return reason
	}
	if until, cause := r.restsUntil(g); !until.IsZero() {
		return events.Reason{Code: events.CodeResting, Message: "needs " + g.describe() + "; its backend is tried again after a pause, since " + cause}
	}
	if len(r.st.Calendar()) > 0 && !g.confined() && r.freeFor(g) >= g.leastMilli {
		unreserved := *r.present
		unreserved.calendar = nil
		if unreserved.place(g) != nil {
			return events.Reason{Code: events.CodeReserved, Message: "needs " + g.describe() + ", and what is free is reserved"}
		}
	}
	return g.busy()
}

func (r *round) wakeBy(at time.Time) { r.wake = state.Earliest(r.wake, at) }

// tell writes why a job waits, if that has changed.
func (r *round) tell(job *state.Job, reason events.Reason) {
	if reason.Code != "" && reason.Code != job.Waiting.Code {
		r.facts = append(r.facts, job.Fact(&events.JobWaiting{Name: job.Name, Reason: reason}))
	}
}

// lasting is the reasons that hold for all of a run, and seldom change.
var lasting = []events.Code{events.CodeNeverFits, events.CodeDependency, events.CodeNotOpen, events.CodePaused, events.CodeNotBefore}

// tellRun tells the first job of a run its reason. The rest get one that lasts, or a sweep
// would write ten thousand facts each time that the first job's reason flips.
func (r *round) tellRun(turn *turn, reason events.Reason) {
	r.tell(turn.job(), reason)
	if !slices.Contains(lasting, reason.Code) {
		reason = events.Reason{Code: events.CodeInLine, Message: "waits behind its user's earlier jobs of the same kind"}
	}
	for _, block := range turn.run.BlocksAfter(turn.at) {
		if block.Waiting.Code != reason.Code {
			r.facts = append(r.facts, block.Facts(&events.JobWaiting{Name: block.Name, Reason: reason})...)
		}
	}
	if turn.at >= len(turn.run.Jobs) {
		return
	}
	isUntold := func(job *state.Job) bool { return job.Waiting.Code != reason.Code }
	rest, untold := turn.run.Jobs[turn.at+1:], len(turn.run.Jobs)-turn.run.CountWaiting(reason.Code)
	for _, job := range turn.run.Jobs[:turn.at+1] {
		if isUntold(job) {
			untold--
		}
	}
	// Most jobs join a run at its end, so this seldom has far to go.
	from := len(rest)
	for untold > 0 {
		from--
		if isUntold(rest[from]) {
			untold--
		}
	}
	for ; from < len(rest) && len(r.facts) < maxFactsPerRound; from++ {
		r.tell(rest[from], reason)
	}
}
