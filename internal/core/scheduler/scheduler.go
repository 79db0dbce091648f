// Package scheduler is the matcher's core: it decides which queued job gets which devices.
// Read Scheduler.Round in scheduler.go first, and then round.go. The scenarios in testdata show
// the rules at work.
//
// Each step of a round has its own package:
//
//	queue       the order in which jobs get their turns
//	quota       what each team may have, and what it is guaranteed
//	placement   the best nodes and devices for a whole gang
//	preemption  holds, backfill and evictions, for the jobs that cannot start
//
// Package explain stands on top. It answers plan and why by replaying a round up to one job's turn.
package scheduler

import (
	"time"

	"github.com/berth/berth/internal/core/scheduler/placement"
	"github.com/berth/berth/internal/core/scheduler/preemption"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Scheduler runs rounds on one state as it grows. It remembers only what it could work out
// again, so a new one decides as an old one would. The zero value is ready.
type Scheduler struct {
	// NoHolds is for jobs that leave unless they start at once. Nothing is held or evicted for them.
	NoHolds bool
	// Placement has placement's options, and what it has cached.
	Placement placement.Cache

	preemption preemption.Cache
	probes     map[probeKey]*state.Job
}

// Round makes one pass through the queue. It returns the facts that it has decided on, and the
// time by which there must be another round even if nothing happens.
func (s *Scheduler) Round(st *state.State, now time.Time) (facts []events.Event, wake time.Time) {
	if st.Queued() == 0 && len(st.Windows()) == 0 && !st.MayOverspend() {
		return nil, time.Time{}
	}

	// 1. Take a scratch copy of the fleet and of the teams' accounts.
	r := s.NewRound(st, now)

	// 2. Evict the jobs that would still be on the nodes of a reservation or of maintenance when that starts,
	// and those that their teams cannot pay for.
	r.Holds.AnnounceEvictions()
	r.Holds.EvictForReservations()
	r.Holds.EvictForBudgets()
	if st.Queued() == 0 {
		return r.Result()
	}

	// 3. Order the queue.
	jobs := r.OrderQueue()

	// 4. Give each job its turn: start it, or hold nodes and evict for it, or say why it waits.
	for entry := jobs.Next(); entry != nil && !r.IsFull(); entry = jobs.Next() {
		r.takeTurn(jobs, entry)
	}

	// 5. End the holds that were not renewed.
	return r.Finish()
}
