package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/spec"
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
		s.tooNew = fmt.Errorf("the log is at format level %d, and this berth reads up to level %d; upgrade berth", raised.Format, Format)
		return s.tooNew
	}
	s.Sequence = fact.Sequence
	service := strings.TrimPrefix(fact.Source, sourcePrefix)
	writer := s.writers[service]
	writer.Fence = fact.Sequence

	switch data := fact.Data.(type) {
	case *events.ServiceStarted:
		writer.Instance, writer.Takeover = data.Instance, fact.Sequence
	case *events.SettingsChanged:
		s.Policy = spec.FillPolicy(data.Policy)
	case *events.SecretStored:
		s.secrets[KeyOfSecret(fact.Team, data.Secret)] = data.Secret
	case *events.SecretRemoved:
		delete(s.secrets, KeyOfSecret(fact.Team, data.Secret))
	case *events.NodeReported:
		s.reportSite(siteKey{name: data.Name}, data.Node)
	case *events.NodeSilent:
		if site := s.Node(data.Name); site != nil && site.Revision == data.Revision && site.Health != events.Lost {
			site.Health = data.Health
		}
	case *events.NodeRemoved:
		s.removeSite(s.Node(data.Name))
	case *events.OfferReported:
		site := s.reportSite(siteKey{data.Name, true}, events.Node{Machine: data.Machine})
		if site.Limit = data.Limit; data.Limit <= 0 {
			s.removeSite(site)
		}
	case *events.JobAccepted:
		s.accept(fact, data)
	default:
		if job := s.jobs[fact.Subject]; job != nil && !job.State.Final() && s.applyToJob(job, fact) {
			job.LastEventID, job.TraceParent, job.LastSequence = fact.ID, fact.TraceParent, fact.Sequence
		}
	}
	s.writers[service] = writer
	return nil
}

func (s *State) accept(fact events.Event, data *events.JobAccepted) {
	if s.jobs[data.ID] != nil {
		return
	}
	job := &Job{
		JobAccepted: data, Accepted: fact, Team: fact.Team, Shape: shapeOf(data.Spec),
		LastEventID: fact.ID, TraceParent: fact.TraceParent, LastSequence: fact.Sequence,
	}
	s.jobs[job.ID] = job
	s.accepted = append(s.accepted, job)
	if job.Name != "" {
		s.newestByName[jobName{job.Team, job.User, job.Name}] = job
	}
	s.setState(job, events.Queued)
}

// applyToJob reports whether the fact had an effect.
func (s *State) applyToJob(job *Job, fact events.Event) bool {
	switch data := fact.Data.(type) {
	case *events.JobWaiting:
		if job.State == events.Queued && job.Waiting != data.Reason {
			job.Waiting = data.Reason
			return true
		}
	case *events.JobPlaced:
		return s.place(job, fact, data)
	case *events.JobStarted:
		if attempt := job.live(data.Attempt); attempt != nil && attempt.StartedAt.IsZero() {
			attempt.StartedAt = fact.Time
			if attempt.State == events.Starting {
				attempt.State = events.Running
			}
			if job.State == events.Starting {
				s.setState(job, events.Running)
			}
			return true
		}
	case *events.TaskEnded:
		if attempt := job.live(data.Attempt); attempt != nil && data.Task >= 0 && data.Task < len(attempt.Tasks) && !attempt.Tasks[data.Task].Ended {
			attempt.Tasks[data.Task].Ended, attempt.Tasks[data.Task].ExitCode = true, data.ExitCode
			return true
		}
	case *events.AttemptStopping:
		if attempt := job.live(data.Attempt); attempt != nil && attempt.Outcome == nil {
			attempt.State, attempt.Outcome, attempt.StoppingAt = events.Stopping, &data.Outcome, fact.Time
			s.setState(job, events.Stopping)
			return true
		}
	case *events.AttemptEnded:
		return s.endAttempt(job, fact, data)
	case *events.JobCancelling:
		if job.CancelledBy == "" {
			job.CancelledBy, job.Cancellation = data.By, new(fact)
			if job.State == events.Queued {
				s.abandoned[job.ID] = job
			}
			s.setState(job, events.Stopping)
			return true
		}
	case *events.JobFinished:
		// Devices are free only once the launcher has recorded the attempt's end.
		if job.live(len(job.Attempts)) == nil && data.State.Final() {
			job.Outcome, job.FinishedAt = data.Outcome, fact.Time
			delete(s.placed, job.ID)
			delete(s.abandoned, job.ID)
			s.setState(job, data.State)
			return true
		}
	}
	return false
}

func (s *State) place(job *Job, fact events.Event, data *events.JobPlaced) bool {
	if job.State != events.Queued || data.Attempt != len(job.Attempts)+1 || len(data.Tasks) == 0 {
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
		if !site.holds(use, task) {
			return false
		}
		trial[site] = use.With(site, task)
	}
	for _, task := range data.Tasks {
		s.SiteOf(task).book(task, +1)
	}
	job.Attempts = append(job.Attempts, &Attempt{
		Number: data.Attempt, Backend: data.Backend, Tasks: slices.Clone(data.Tasks),
		State: events.Starting, Sequence: fact.Sequence, PlacedAt: fact.Time,
	})
	job.Waiting = events.Reason{}
	s.placed[job.ID] = job
	s.setState(job, events.Starting)
	return true
}

func (s *State) endAttempt(job *Job, fact events.Event, data *events.AttemptEnded) bool {
	attempt := job.live(data.Attempt)
	if attempt == nil || !data.State.Final() {
		return false
	}
	for i := range attempt.Tasks {
		task := &attempt.Tasks[i]
		s.SiteOf(*task).book(*task, -1)
		if task.Ended = true; i < len(data.Tasks) {
			task.ExitCode = cmp.Or(task.ExitCode, data.Tasks[i].ExitCode)
		}
	}
	attempt.State, attempt.Outcome, attempt.EndedAt = data.State, &data.Outcome, fact.Time
	next := events.Stopping
	if data.Requeued {
		delete(s.placed, job.ID)
		if job.CancelledBy != "" {
			s.abandoned[job.ID] = job
		} else {
			next, job.NotBefore = events.Queued, data.NotBefore
		}
	}
	s.setState(job, next)
	return true
}

// setState keeps the queue in step with the job's state.
func (s *State) setState(job *Job, next events.State) {
	if wasQueued := job.State == events.Queued; wasQueued != (next == events.Queued) {
		i, _ := slices.BinarySearchFunc(s.queue, job, queueOrder)
		switch {
		case !wasQueued:
			s.queue = slices.Insert(s.queue, i, job)
		case i == 0:
			s.queue = s.queue[1:] // the usual case, without moving a long queue
		default:
			s.queue = slices.Delete(s.queue, i, i+1)
		}
	}
	job.State = next
}
