package telemetry

import (
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// The names of the phases' spans.
const (
	phaseQueued   = "job queued"
	phaseStarting = "job starting"
	phaseRunning  = "job running"
	phaseWhole    = "job"
)

// Phase is a stretch of a job's life that a fact has ended. Its span is made only then, from the
// times in the state, so no process has to remember an open one through a restart.
type Phase struct {
	name     string
	from, to time.Time
	job      *events.JobAccepted
	team     string
	parent   string
	fact     *events.Event
}

// QueuedSince is when a job began to wait for an attempt, counted from 1.
func QueuedSince(job *state.Job, attempt int) time.Time {
	if attempt > 1 {
		return job.Attempts[attempt-2].EndedAt
	}
	return job.Accepted.Time
}

// AppendPhases adds the phases that a fact has ended, given its job with the fact folded in.
// An overtaken fact ends none.
func AppendPhases(phases []Phase, fact *events.Event, job *state.Job) []Phase {
	add := func(name string, from, to time.Time) {
		if to.Equal(fact.Time) {
			// Writers' clocks differ, so a fact may seem to come before the last.
			phases = append(phases, Phase{
				name:   name,
				from:   state.Earliest(from, to),
				to:     to,
				job:    job.JobAccepted,
				team:   job.Team,
				parent: job.Accepted.TraceParent,
				fact:   fact,
			})
		}
	}
	attempt := func(number int) *state.Attempt {
		if number < 1 || number > len(job.Attempts) {
			return &state.Attempt{}
		}
		return job.Attempts[number-1]
	}
	switch data := fact.Data.(type) {
	case *events.JobPlaced:
		placed := attempt(data.Attempt)
		add(phaseQueued, QueuedSince(job, placed.Number), placed.PlacedAt)
	case *events.JobStarted:
		started := attempt(data.Attempt)
		add(phaseStarting, started.PlacedAt, started.StartedAt)
	case *events.AttemptEnded:
		ended := attempt(data.Attempt)
		if ended.StartedAt.IsZero() {
			add(phaseStarting, ended.PlacedAt, ended.EndedAt)
		} else {
			add(phaseRunning, ended.StartedAt, ended.EndedAt)
		}
	case *events.JobFinished:
		add(phaseWhole, job.Accepted.Time, job.FinishedAt)
		if len(job.Attempts) == 0 {
			add(phaseQueued, job.Accepted.Time, job.FinishedAt)
		}
	}
	return phases
}

func (p Phase) record(tracer trace.Tracer) {
	_, span := tracer.Start(extract(p.parent), p.name, trace.WithTimestamp(p.from))
	if span.IsRecording() {
		span.SetAttributes(
			attribute.String("berth.job.id", p.job.ID),
			attribute.String("berth.name", p.job.Name),
			attribute.String("berth.team", p.team),
			attribute.String("berth.user", p.job.User),
		)
		summarize(p.fact).describe(span)
	}
	span.End(trace.WithTimestamp(p.to))
}
