// Package match is the matcher's core: it decides who gets which devices, and says why
// a job gets none. Placing, plan and why all run the same checks.
package match

import (
	"fmt"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// maxFactsPerRound lets the first jobs of a long queue start while the rest are matched.
const maxFactsPerRound = 500

// Round goes through the queue in order and places each job that fits whole. It returns
// the facts, and the time at which a job's back-off ends, if there is one.
func Round(st *state.State, now time.Time) (facts []events.Event, wake time.Time) {
	capacity := newFleet(st, false)
	// Capacity only shrinks within a round, so a shape that has failed once fails again.
	blocked := map[state.Shape]events.Reason{}
	for _, job := range st.Queue() {
		if len(facts) >= maxFactsPerRound {
			break
		}
		reason, isBlocked := blocked[job.Shape]
		if job.NotBefore.After(now) {
			reason = backoffReason(job)
			if wake.IsZero() || job.NotBefore.Before(wake) {
				wake = job.NotBefore
			}
		} else if !isBlocked {
			g := gangOf(job)
			if found := capacity.place(g); found != nil {
				capacity.book(found.tasks)
				facts = append(facts, job.Fact(&events.JobPlaced{
					Name: job.Name, Attempt: len(job.Attempts) + 1, Backend: found.backend, Tasks: found.tasks,
				}))
				continue
			}
			reason = g.summary(capacity.couldEverFit(g))
			blocked[job.Shape] = reason
		}
		if reason.Code != job.Waiting.Code {
			facts = append(facts, job.Fact(&events.JobWaiting{Name: job.Name, Reason: reason}))
		}
	}
	return facts, wake
}

// CouldEverFit reports whether a normalized spec would fit if the fleet were empty and well.
func CouldEverFit(st *state.State, spec *events.JobSpec) bool {
	return newFleet(st, true).place(newGang(spec)) != nil
}

func backoffReason(job *state.Job) events.Reason {
	last := job.Last()
	return events.Reason{
		Code:    events.CodeBackoff,
		Message: fmt.Sprintf("pausing before it is placed again; in attempt %d, %s", last.Number, last.Outcome.Reason.Message),
	}
}
