package scheduler

import (
	"sort"

	"github.com/berth/berth/internal/core/scheduler/queue"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// The jobs of a mixed class differ in their amounts, so one that waits need not stop those behind it. To try
// each of them in every round would cost the square of their number.

// mixedClasses is what a round has decided in those.
type mixedClasses struct {
	waiting []queue.Position // of the first job that waits in each
	// hasHead has those classes, and says whether a job that could ever fit has been told why it waits.
	hasHead map[*state.EquivalenceClass]bool
	told    map[*state.Job]bool // or started
}

// NextHopeful returns the position of the next job of a class that may proceed although the entry's has not, or 0.
func (r *Round) NextHopeful(entry *queue.Entry, decision Decision) int {
	class, next := entry.Class, entry.Index+1
	if !class.Spread.IsMixed() || decision.isGated || next == class.Len() {
		return 0
	}
	if class.Jobs[next].Hold != nil || r.Fleet.Exhaustive() {
		return next
	}
	most, anyMay := r.mostThatMayProceed(class)
	for ; anyMay && next < class.Len(); next++ {
		if class.Jobs[next].Amounts().AreWithin(most) {
			return next
		}
	}
	return 0
}

func leastOf(class *state.EquivalenceClass) (least state.Amounts) {
	for i, tallies := range class.Spread {
		least[i] = tallies[0].Amount
	}
	return least
}

// probeKey is a class's first job as of its newest fact, with other amounts.
type probeKey struct {
	first    *state.Job
	sequence uint64
	amounts  state.Amounts
}

const mostProbes = 10_000

// probe returns an imagined job of a class. Each round asks for much the same ones, and a job is large.
func (s *Scheduler) probe(class *state.EquivalenceClass, amounts state.Amounts) *state.Job {
	key := probeKey{class.First(), class.First().LastSequence, amounts}
	job := s.probes[key]
	if job == nil {
		if s.probes == nil || len(s.probes) >= mostProbes {
			s.probes = map[probeKey]*state.Job{}
		}
		job = key.first.WithAmounts(amounts)
		s.probes[key] = job
	}
	return job
}

// mostThatMayProceed finds the most of each amount with which a job could proceed, if it had the least of the others.
func (r *Round) mostThatMayProceed(class *state.EquivalenceClass) (most state.Amounts, anyMay bool) {
	mayProceed := func(amounts state.Amounts) bool {
		g := r.LimitedGangOf(r.scheduler.probe(class, amounts))
		return r.place(g) != nil || r.hold(g, r.Holds.Choose) != nil
	}
	least := leastOf(class)
	if !mayProceed(least) {
		return most, false
	}
	for i, tallies := range class.Spread {
		most[i] = tallies[sort.Search(len(tallies)-1, func(at int) bool {
			more := least
			more[i] = tallies[at+1].Amount
			return !mayProceed(more)
		})].Amount
	}
	return most, true
}

// noteMixed leaves it to tellMixedClasses to say why a job waits, unless it is the first or has a hold.
func (r *Round) noteMixed(entry *queue.Entry, decision Decision) {
	m := &r.mixed
	hasHead, waits := m.hasHead[entry.Class]
	if !waits && !decision.Proceeds() {
		if m.told == nil {
			m.hasHead, m.told = map[*state.EquivalenceClass]bool{}, map[*state.Job]bool{}
		}
		m.waiting, waits = append(m.waiting, entry.Position), true
	}
	if hasHead && !decision.Proceeds() && decision.Waits.Code != events.CodeHeld {
		return
	}
	r.recordWaiting(entry.Job(), decision.Waits)
	if waits {
		m.told[entry.Job()] = true
		m.hasHead[entry.Class] = hasHead || (!decision.Proceeds() && decision.Waits.Code != events.CodeNeverFits)
	}
}

// tellMixedClasses comes last, since a job behind one that waits may still start.
func (r *Round) tellMixedClasses() {
	for _, first := range r.mixed.waiting {
		class := first.Class
		jobs, hasHead := class.Jobs[first.Index+1:], r.mixed.hasHead[class]
		var forAll events.Code // a job that has been told this need not be looked at
		if hasHead {
			forAll = events.CodeInLine
		} else if !r.CouldEverFit(r.GangOf(r.scheduler.probe(class, leastOf(class)))) {
			forAll = events.CodeNeverFits
		}
		if forAll != "" {
			jobs = class.JobsToTell(first.Index, forAll)
		}
		for _, job := range jobs {
			if r.IsFull() {
				return
			}
			if r.mixed.told[job] || (forAll != "" && job.Waiting.Code == forAll) {
				continue
			}
			reason := inLine
			if g := r.LimitedGangOf(job); !hasHead || !r.CouldEverFit(g) {
				reason = r.Refuse(g)
				hasHead = hasHead || reason.Code != events.CodeNeverFits
			}
			r.recordWaiting(job, reason)
		}
	}
}
