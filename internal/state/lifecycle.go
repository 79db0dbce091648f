package state

import (
	"time"

	"github.com/berth/berth/pkg/events"
)

func (s *State) accept(fact events.Event, data *events.JobAccepted) {
	if s.withID(data.ID) != nil || data.Array != "" {
		return // a repeat, or a member's own fact, which is in tails but says nothing new
	}
	job := s.newJob(fact, data)
	var previous *Job
	if len(s.ordered) > 0 {
		previous = s.ordered[len(s.ordered)-1].job
	}
	job.updateShapeFrom(previous)
	job.Within.addJob(job)
	s.addEntry(entryOf(job), job, fact.Time)
}

func (s *State) newJob(fact events.Event, data *events.JobAccepted) *Job {
	job := &Job{
		JobAccepted:  data,
		Accepted:     fact,
		Team:         fact.Team,
		Within:       s.reservationByID[data.Reservation],
		Paused:       data.Spec.Paused,
		LastEventID:  fact.ID,
		TraceParent:  fact.TraceParent,
		LastSequence: fact.Sequence,
	}
	if data.Spec.NotBefore != "" {
		job.NotBefore, _ = data.Spec.NotBefore.Resolve(fact.Time, nil) // intake has written it
	}
	job.countDependencies()
	return job
}

// addEntry lists a new entry, and queues its job or its block.
func (s *State) addEntry(entry *Entry, job *Job, at time.Time) {
	entry.array = s.arrayOf(entry)
	if entry.array != nil {
		s.extendArray(entry.array, entry)
	}
	s.index(entry)
	s.team(job.Team)
	s.queueOrAbandon(job, at)
	s.linkDependencies(job, at)
}

// queueOrAbandon queues a job, unless it can never run again.
func (s *State) queueOrAbandon(job *Job, at time.Time) {
	lostReservation := job.Within != nil && job.Within.Over() && !job.Spec.Spill
	if job.CancelledBy != "" || job.failedDependency != nil || lostReservation {
		s.abandon(job, at)
	} else if job.class == nil {
		s.setState(job, events.Queued, at)
	}
}

func (s *State) applyToJob(job *Job, fact events.Event) {
	if !s.changeJob(job, fact) {
		return
	}
	job.LastEventID = fact.ID
	job.TraceParent = fact.TraceParent
	job.LastSequence = fact.Sequence
	if job.Spec.Notify != nil {
		s.noticeJob(job, fact)
	}
	if attempt := job.live(len(job.Attempts)); attempt != nil {
		for _, task := range attempt.Tasks {
			s.markChanged(s.SiteOf(task))
		}
	}
}

// changeJob reports whether the fact had an effect.
func (s *State) changeJob(job *Job, fact events.Event) bool {
	switch data := fact.Data.(type) {
	case *events.JobWaiting:
		if job.State != events.Queued || job.Waiting == data.Reason {
			return false
		}
		job.setWaiting(data.Reason)
	case *events.JobHeld:
		if job.State != events.Queued {
			return false
		}
		s.setHold(job, data)
		s.evictVictims(job, fact)
	case *events.JobPaused:
		s.changeQueuedJob(job, fact.Time, func() { job.Paused = true })
	case *events.JobResumed:
		s.changeQueuedJob(job, fact.Time, func() { job.Paused = false })
	case *events.JobUpdated:
		s.update(job, data, fact.Time)
	case *events.JobCancelling:
		return s.cancel(job, fact, data)
	case *events.JobFinished:
		// Devices are free only once the launcher has recorded the attempt's end.
		if job.live(len(job.Attempts)) != nil || !data.State.Final() {
			return false
		}
		s.finish(job, data.Outcome, fact.Time)
	default:
		return s.changeAttempt(job, fact)
	}
	return true
}

func (s *State) cancel(job *Job, fact events.Event, data *events.JobCancelling) bool {
	if job.CancelledBy != "" && (job.Forced || !data.Force) {
		return false // only force can add to a cancellation
	}
	job.CancelledBy = data.By
	job.Cancellation = new(fact)
	job.Forced = data.Force
	if job.State == events.Queued {
		s.abandon(job, fact.Time)
	} else if attempt := job.live(len(job.Attempts)); attempt != nil && attempt.StoppingAt.IsZero() {
		attempt.StoppingAt = fact.Time
	}
	s.setState(job, events.Stopping, fact.Time)
	return true
}

func (s *State) finish(job *Job, outcome events.Outcome, at time.Time) {
	job.Outcome, job.FinishedAt = outcome, at
	delete(s.placed, job.ID)
	delete(s.abandoned, job.key())
	s.setState(job, outcome.State, at)
	for _, attempt := range job.Attempts {
		for _, task := range attempt.Tasks {
			s.SiteOf(task).LastFinish = s.Sequence
		}
	}
	entry, sub := s.Entry(job.ID), job.submission
	if !job.IsBlock() {
		entry.noteEnd(job, s.Sequence)
		s.ended = append(s.ended, entry)
	}
	if sub != nil {
		s.finishMembers(sub, job, at)
	} else {
		s.countSpecBytes(entry, -1)
	}
	if entry.array != nil {
		s.endMembers(entry.array, job.indices(), outcome.State, at)
	} else {
		s.addToHistory(entry)
	}
	end := ending{dependency: dependency{ID: job.ID, Name: job.Name, State: outcome.State}, isLast: true}
	job.Dependents = s.notifyDependents(job.Dependents, end, at)
}

func (s *State) update(job *Job, data *events.JobUpdated, at time.Time) {
	s.LastFreed = s.Sequence
	s.changeQueuedJob(job, at, func() {
		job.update(data)
		job.UpdateShape()
	})
}

// update replaces the spec rather than change it, since readers keep the one that they were given.
func (j *Job) update(data *events.JobUpdated) {
	updated := *j.JobAccepted
	updated.Spec.Time = data.Time
	updated.Spec.Priority = new(data.Priority)
	j.JobAccepted = &updated
}

// accepted is the job as it was before any update.
func (j *Job) accepted() *events.JobAccepted {
	if array, ok := j.Accepted.Data.(*events.ArrayAccepted); ok {
		return &array.JobAccepted
	}
	accepted, _ := j.Accepted.Data.(*events.JobAccepted)
	return accepted
}

func (j *Job) isUpdated() bool { return j.JobAccepted != j.accepted() }

func (j *Job) updates() *events.JobUpdated {
	return &events.JobUpdated{Time: j.Spec.Time, Priority: j.Priority()}
}
