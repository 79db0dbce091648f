package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/pkg/events"
)

// Apply folds the next fact in. Different services write without waiting for each other,
// so a fact may have been overtaken by the time it lands; it then has no effect, in every
// reader alike. The only error is a log that is too new for this build, and it is final.
func (s *State) Apply(fact events.Event) error {
	if s.tooNew != nil || fact.Sequence <= s.Sequence {
		return s.tooNew
	}
	if raised, ok := fact.Data.(*events.FormatRaised); ok && raised.Format > Format {
		s.tooNew = TooNewError{"the log", raised.Format}
		return s.tooNew
	}
	s.Sequence, s.clock = fact.Sequence, Latest(s.clock, fact.Time)
	if strings.HasPrefix(fact.Type(), "berth.service.") { // also one that this build does not know
		s.moveFence(fact)
	}

	switch data := fact.Data.(type) {
	case *events.FormatRaised:
		s.level = max(s.level, data.Format)
	case *events.SettingsChanged:
		if !maps.Equal(s.Policy.GPURates, data.GPURates) {
			s.recordRunningUsage(fact.Time)
		}
		formerLost := s.Policy.Timeouts.Lost
		s.Policy, s.FleetVersion = config.FillPolicy(data.Policy), s.Sequence
		for _, site := range s.siteByKey {
			if site.BackendKind == events.HostsBackend && formerLost > s.Policy.Timeouts.Lost {
				site.FormerLost = max(site.FormerLost, formerLost)
			}
			s.updateFingerprint(site)
			s.markChanged(site)
		}
	case *events.SecretStored:
		s.secrets[KeyOfSecret(fact.Team, data.Secret)] = data.Secret
	case *events.SecretRemoved:
		delete(s.secrets, KeyOfSecret(fact.Team, data.Secret))
	case *events.UserReplaced:
		s.replaceUser(data.Name, fact.Time)
	case *events.LogRestored:
		s.pauseAfterRestore(fact.Time)
	case *events.TeamChanged:
		s.setTeam(data.Team, true)
	case *events.TeamRemoved:
		s.setTeam(events.Team{Name: data.Name}, false)
	case *events.NodeReported, *events.NodeSilent, *events.NodeRemoved, *events.NodeDrained, *events.NodeResumed, *events.OfferReported,
		*events.GPUQuarantined, *events.GPUCleared:
		s.applyToSite(data)
	case *events.HistoryExpired:
		s.expire(data)
	case *events.JobAccepted:
		s.accept(fact, data)
	case *events.ArrayAccepted:
		s.acceptArray(fact, data)
	case *events.ArrayChanged:
		s.applyToMembers(fact, data)
	case *events.ArrayPublished:
		s.notePublished(fact.Subject, data)
	default:
		if fact.Noun() == events.NounReservation {
			s.applyToReservation(fact)
		} else if job := s.unfinished(fact.Subject); job != nil {
			s.applyToJob(job, fact)
		} else if member := s.openMember(fact.Subject); member != nil {
			s.applyToJob(member, fact)
		}
	}
	s.recordExpansion(fact)
	return nil
}

func (s *State) moveFence(fact events.Event) {
	writer := s.writers[ServiceOf(fact.Source)]
	if started, ok := fact.Data.(*events.ServiceStarted); ok {
		writer.Instance, writer.Takeover = started.Instance, fact.Sequence
	}
	writer.Fence = fact.Sequence
	s.writers[ServiceOf(fact.Source)] = writer
}

func (s *State) accept(fact events.Event, data *events.JobAccepted) {
	if s.entries[data.ID] != nil || data.Array != "" { // a member's own fact is in tails, but says nothing new
		return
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
		JobAccepted: data, Accepted: fact, Team: fact.Team, Within: s.reservationByID[data.Reservation], Paused: data.Spec.Paused,
		LastEventID: fact.ID, TraceParent: fact.TraceParent, LastSequence: fact.Sequence,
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

// queueOrAbandon abandons a job that can never run again.
func (s *State) queueOrAbandon(job *Job, at time.Time) {
	if job.CancelledBy != "" || job.failedDependency != nil || (job.Within != nil && job.Within.Over() && !job.Spec.Spill) {
		s.abandon(job, at)
	} else if job.class == nil {
		s.setState(job, events.Queued, at)
	}
}

func (s *State) applyToJob(job *Job, fact events.Event) {
	if !s.changeJob(job, fact) {
		return
	}
	job.LastEventID, job.TraceParent, job.LastSequence = fact.ID, fact.TraceParent, fact.Sequence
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
		if job.State == events.Queued && job.Waiting != data.Reason {
			job.setWaiting(data.Reason)
			return true
		}
	case *events.JobPlaced:
		return s.place(job, fact, data)
	case *events.JobHeld:
		if job.State == events.Queued {
			s.setHold(job, data)
			s.evictVictims(job, fact)
			return true
		}
	case *events.JobPreempted:
		attempt, by, reservation := job.live(data.Attempt), s.unfinished(data.By), s.reservationByID[data.By]
		needed := (job.Spec.Preemptible && by != nil && by.State == events.Queued) || (reservation != nil && !reservation.Over())
		if attempt != nil && job.State != events.Stopping && needed {
			s.evict(job, data, fact.Time)
			return true
		}
		if attempt != nil && attempt.EvictionUnannounced {
			attempt.EvictionUnannounced = false
			return true
		}
	case *events.JobPaused:
		s.changeQueuedJob(job, fact.Time, func() { job.Paused = true })
		return true
	case *events.JobResumed:
		s.changeQueuedJob(job, fact.Time, func() { job.Paused = false })
		return true
	case *events.JobRequeueing:
		attempt := job.live(data.Attempt)
		if attempt != nil && job.State != events.Stopping {
			reason := events.Reason{Code: events.CodeRequeued, Message: "requeued by " + data.By}
			attempt.RequeueKey = data.Key
			s.evict(job, &events.JobPreempted{Name: job.Name, Attempt: data.Attempt, Reason: reason}, fact.Time)
			return true
		}
	case *events.JobSignalled:
		if attempt := job.live(data.Attempt); attempt != nil {
			attempt.Signals = append(attempt.Signals, data)
			return true
		}
	case *events.JobUpdated:
		s.update(job, data, fact.Time)
		return true
	case *events.JobStarted:
		if attempt := job.live(data.Attempt); attempt != nil && attempt.StartedAt.IsZero() {
			attempt.StartedAt = fact.Time
			s.Entry(job.ID).array.noteStart(fact.Time)
			for _, task := range attempt.Tasks {
				site := s.SiteOf(task)
				site.Backoff.Refusals, site.LaunchFailures = 0, LaunchFailures{}
			}
			if attempt.State == events.Starting {
				attempt.State = events.Running
			}
			if job.State == events.Starting {
				s.setState(job, events.Running, fact.Time)
			}
			return true
		}
	case *events.AttemptStarting:
		if attempt := job.live(data.Attempt); attempt != nil && attempt.State == events.Starting {
			attempt.Doing = data.Message
			return true
		}
	case *events.TaskEnded:
		if attempt := job.live(data.Attempt); attempt != nil && data.Task >= 0 && data.Task < len(attempt.Tasks) && !attempt.Tasks[data.Task].Ended {
			attempt.Tasks[data.Task].Ended, attempt.Tasks[data.Task].ExitCode = true, data.ExitCode
			attempt.Tasks[data.Task].Kept = data.Kept
			attempt.Tasks[data.Task].Written = data.Written
			return true
		}
	case *events.AttemptStopping:
		if attempt := job.live(data.Attempt); attempt != nil && attempt.Outcome == nil {
			attempt.State, attempt.Outcome, attempt.StoppingAt = events.Stopping, &data.Outcome, fact.Time
			s.setState(job, events.Stopping, fact.Time)
			return true
		}
	case *events.AttemptEnded:
		return s.endAttempt(job, fact, data)
	case *events.JobCancelling:
		if job.CancelledBy == "" || (data.Force && !job.Forced) {
			job.CancelledBy, job.Cancellation, job.Forced = data.By, new(fact), data.Force
			if job.State == events.Queued {
				s.abandon(job, fact.Time)
			} else if attempt := job.live(len(job.Attempts)); attempt != nil && attempt.StoppingAt.IsZero() {
				attempt.StoppingAt = fact.Time
			}
			s.setState(job, events.Stopping, fact.Time)
			return true
		}
	case *events.JobFinished:
		// Devices are free only once the launcher has recorded the attempt's end.
		if job.live(len(job.Attempts)) == nil && data.State.Final() {
			s.finish(job, data.Outcome, fact.Time)
			return true
		}
	}
	return false
}

// evictVictims makes a hold and its evictions one decision, however many writes their facts take.
func (s *State) evictVictims(holder *Job, fact events.Event) {
	for _, id := range NewVictims(holder.Hold) {
		if victim := s.placed[id]; victim != nil {
			fact.Data = Eviction(victim, holder)
			s.applyToJob(victim, fact)
			victim.Last().EvictionUnannounced = victim.Last().Eviction == fact.Data
		}
	}
}

// NewVictims returns the IDs of the jobs that a hold's own fact evicts.
func NewVictims(hold *events.JobHeld) []string {
	if hold == nil {
		return nil
	}
	return hold.Victims[len(hold.Victims)-min(max(0, hold.Evicts), len(hold.Victims)):]
}

// Eviction says that a placed job is evicted for a queued one.
func Eviction(victim, holder *Job) *events.JobPreempted {
	return &events.JobPreempted{
		Name: victim.Name, Attempt: len(victim.Attempts), By: holder.ID,
		Reason: events.Reason{Code: events.CodePreempted, Message: "evicted for a job of team " + holder.Team},
	}
}

func (s *State) evict(job *Job, eviction *events.JobPreempted, at time.Time) {
	job.Last().Eviction, job.Last().StoppingAt = eviction, at
	s.setState(job, events.Stopping, at)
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
	job.Dependents = s.notifyDependents(job.Dependents, ending{dependency{ID: job.ID, Name: job.Name, State: outcome.State}, nil, true}, at)
}

func (s *State) place(job *Job, fact events.Event, data *events.JobPlaced) bool {
	if job.State != events.Queued || job.Paused || data.Attempt != len(job.Attempts)+1 || len(data.Tasks) == 0 {
		return false
	}
	within := s.reservationByID[data.Reservation]
	if data.Stage != job.NeedsStage() || (data.Reservation != "" && (within == nil || within.Over())) {
		return false
	}
	trial := map[*Site]Use{}
	for _, task := range data.Tasks {
		site := s.SiteOf(task)
		if site == nil {
			return false
		}
		use, touched := trial[site]
		if !touched {
			use = site.Use
		}
		if !site.hasRoom(use, task) {
			return false
		}
		trial[site] = use.With(site, task)
	}
	job.Attempts = append(job.Attempts, &Attempt{
		Number: data.Attempt, Backend: data.Backend, Tasks: slices.Clone(data.Tasks), Stage: data.Stage, Reservation: within,
		State: events.Starting, Sequence: fact.Sequence, PlacedAt: fact.Time,
	})
	if within != nil {
		job.Last().ReservedUntil = within.End
	}
	s.bookAttempt(job, +1, fact.Time)
	job.setWaiting(events.Reason{})
	job.class.Since = fact.Time
	s.placed[job.ID], s.LongestGrace = job, max(s.LongestGrace, job.Grace())
	next := events.Starting
	if data.Stage {
		next = events.Staging
	}
	s.setState(job, next, fact.Time)
	return true
}

func (s *State) endAttempt(job *Job, fact events.Event, data *events.AttemptEnded) bool {
	attempt := job.live(data.Attempt)
	if attempt == nil || !data.State.Final() {
		return false
	}
	s.bookAttempt(job, -1, fact.Time)
	s.recordUsage(job, fact.Time)
	s.backOff(attempt, data.Reason, fact.Time)
	if site, failures := s.LaunchFailuresAfter(job, data.Reason); site != nil {
		site.LaunchFailures = failures
	}
	s.LastFreed = s.Sequence
	for i := range attempt.Tasks {
		task := &attempt.Tasks[i]
		task.Ended = true
		if i < len(data.Tasks) {
			task.ExitCode = cmp.Or(task.ExitCode, data.Tasks[i].ExitCode)
			task.Kept = cmp.Or(task.Kept, data.Tasks[i].Kept)
			task.Written = data.Tasks[i].Written
		}
	}
	attempt.State, attempt.Outcome, attempt.EndedAt = data.State, &data.Outcome, fact.Time
	if !data.Requeued {
		s.setState(job, events.Stopping, fact.Time)
		return true
	}
	delete(s.placed, job.ID)
	if code := data.Reason.Code; attempt.Sequence < s.restored && (code == events.CodeTaskLost || code == events.CodeNodeLost) {
		job.Paused = true
	}
	job.NotBefore = data.NotBefore
	if attempt.Stage && data.State == events.Succeeded {
		job.StagedOn = attempt.Backend
		job.UpdateShape()
	}
	s.queueOrAbandon(job, fact.Time)
	return true
}

// bookAttempt puts the job's newest attempt on its sites and its team's account, or with sign -1 takes it off.
func (s *State) bookAttempt(job *Job, sign int, at time.Time) {
	tasks := job.Last().Tasks
	for i := range tasks {
		site := s.SiteOf(tasks[i])
		s.changeSite(site, func() { site.book(PlacedTask{job, &tasks[i]}, sign) })
	}
	s.chargeTeam(job, sign, at)
	s.countPlaced(job, sign)
}

func (s *State) countPlaced(job *Job, sign int) {
	if job.Spec.Preemptible {
		s.Evictable += sign
	}
	if key := job.ArrayKey(); key != (ArrayKey{}) {
		s.placedByArray[key] += sign
		if s.placedByArray[key] == 0 {
			delete(s.placedByArray, key)
		}
	}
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
	updated.Spec.Time, updated.Spec.Priority = data.Time, new(data.Priority)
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
