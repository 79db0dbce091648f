package simulation_test

import (
	"slices"

	"github.com/berth/berth/pkg/events"
)

// isLive reports whether an attempt which a service has seen placed has yet to end.
func (h *history) isLive(attempt int) bool { return h.last == nil || h.last.Attempt < attempt }

// takeOnce notes a signal or a requeue. One that the attempt's end has overtaken may be written again.
func (c *checker) takeOnce(job *history, fact events.Event, takesEffect bool) {
	if slices.Contains(job.obeyed, fact.CausationID) {
		c.fail(repeated, "%s has a second %s of the request %s", job.ID, fact.Type(), fact.CausationID)
	}
	if takesEffect {
		job.obeyed = append(job.obeyed, fact.CausationID)
	}
}

// evict notes that the log has told an attempt to stop, unless it is stopping already.
func (h *history) evict(attempt int) (takesEffect bool) {
	if h.cancelled || max(h.endingUpTo, h.evictedUpTo) >= attempt {
		return false
	}
	h.evictedUpTo = attempt
	return true
}

// seeControl follows what users and the matcher ask of placed jobs.
func (c *checker) seeControl(job *history, fact events.Event) {
	switch data := fact.Data.(type) {
	case *events.JobCancelling:
		job.cancelled, job.forced = true, job.forced || data.Force
	case *events.JobSignalled:
		c.takeOnce(job, fact, job.isLive(data.Attempt))
		if job.isLive(data.Attempt) {
			job.signals[data.Attempt] = append(job.signals[data.Attempt], string(data.Signal))
		}
	case *events.JobRequeueing:
		c.takeOnce(job, fact, job.evict(data.Attempt))
	case *events.JobHeld:
		c.seeHold(job, data)
	case *events.JobPreempted:
		job.toldUpTo = max(job.toldUpTo, data.Attempt)
		if c.jobs[data.By] != nil && job.heldFor != data.By {
			c.fail(halfEvicted, "%s is evicted for %s, whose hold does not say so", job.ID, data.By)
		} else if c.jobs[data.By] == nil && !c.over[data.By] {
			job.evict(data.Attempt)
		}
	case *events.AttemptEnded:
		if data.Reason.Code == events.CodePreempted && job.toldUpTo < data.Attempt {
			c.fail(halfEvicted, "attempt %d of %s ended without its job.preempted", data.Attempt, job.ID)
		}
		if data.Reason.Code == events.CodeRequeued && (job.evictedUpTo != data.Attempt || !data.Requeued) {
			c.fail(wrongOutcome, "attempt %d of %s ended as requeued: %+v", data.Attempt, job.ID, data)
		}
	}
}

// seeHold evicts the victims there and then. No later matcher may find them still to be evicted.
func (c *checker) seeHold(holder *history, hold *events.JobHeld) {
	stranded := !holder.Spec.Spill && c.over[holder.Reservation]
	for _, id := range hold.Victims[len(hold.Victims)-hold.Evicts:] {
		victim := c.jobs[id]
		attempt := len(victim.placements)
		if victim.heldUpTo == attempt {
			c.fail(halfEvicted, "a second hold evicts attempt %d of %s", attempt, id)
		}
		victim.heldFor = holder.ID
		if !holder.cancelled && !stranded && victim.evict(attempt) {
			victim.heldUpTo = attempt
		}
	}
}

// delivered holds the signals that a process has had against those in the log.
func (c *checker) delivered(p *process) {
	c.counts["signals delivered"]++
	if asked := c.jobs[p.id.Job].signals[p.id.Attempt]; !slices.Equal(p.signals, asked[:min(len(asked), len(p.signals))]) {
		c.fail(repeated, "%s has had the signals %q, and the log has %q", p.id, p.signals, asked)
	}
}

func (c *checker) killed(p *process) {
	c.counts["tasks killed by force"]++
	if !c.jobs[p.id.Job].forced {
		c.fail(stoppedAmiss, "%s was killed", p.id)
	}
}

// owes reports whether the log has something for a process that has yet to reach it.
func (c *checker) owes(p *process) bool {
	job := c.jobs[p.id.Job]
	untold := job.cancelled || job.evictedUpTo == p.id.Attempt || len(job.signals[p.id.Attempt]) > len(p.signals)
	return job.isLive(p.id.Attempt) && (job.forced || (untold && p.signalled == ""))
}
