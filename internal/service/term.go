package service

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/events"
)

// Term is the time for which an instance is the active one, from its takeover to its first failure.
type Term struct {
	// Takeover is the sequence at which the term began. Later terms have higher ones.
	Takeover uint64

	env      Env
	service  string
	writer   *eventlog.Writer
	recorder *telemetry.Recorder
	cause    string // the takeover's ID, which is the cause of the facts that have no other
}

// Read calls read with the state, unless the state shows that the term is over.
func (t *Term) Read(read func(*state.State)) (err error) {
	t.env.Log.Read(func(st *state.State) {
		if _, active := t.writer.Active(st); !active {
			err = eventlog.ErrDeposed
			return
		}
		read(st)
	})
	return err
}

// Confirm returns an error unless the log, as it is stored now, shows that the term goes on.
func (t *Term) Confirm(ctx context.Context) error {
	return cmp.Or(t.env.Log.CatchUp(ctx), t.Read(func(*state.State) {}))
}

// Decide commits the facts that a core draws from the state.
func (t *Term) Decide(ctx context.Context, core func(*state.State) []events.Event) error {
	var facts []events.Event
	if err := t.Read(func(st *state.State) { facts = core(st) }); err != nil {
		return err
	}
	return t.Commit(ctx, facts)
}

// Commit writes facts as one group, and returns once they are on disk and in the state. It
// fills in their IDs, times, causes and trace context. After an error, work must return.
// It is for one goroutine at a time.
func (t *Term) Commit(ctx context.Context, facts []events.Event) error {
	if len(facts) == 0 {
		return nil
	}
	// A fact that would mislead an older reader is preceded by one that raises the format level.
	var raise []events.Event
	t.env.Log.Read(func(st *state.State) { raise = st.Raise(facts) })
	if err := t.Commit(ctx, raise); err != nil {
		return err
	}
	began := time.Now()
	spans, jobs := t.stamp(facts)
	err := t.writer.Append(ctx, facts)
	for _, span := range spans {
		if err != nil {
			span.SetStatus(codes.Error, err.Error())
		}
		span.End()
	}
	if err != nil {
		t.recorder.CommitFailed()
		return err
	}
	took := time.Since(began)
	t.recorder.Committed(facts, t.endedPhases(facts, jobs), took)
	return nil
}

// endedPhases returns the phases of their jobs that facts have ended, once they are in the state.
func (t *Term) endedPhases(facts []events.Event, jobs []*state.Job) []telemetry.Phase {
	phases := make([]telemetry.Phase, 0, len(facts))
	t.env.Log.Read(func(st *state.State) {
		for i, job := range jobs {
			if job != nil && job.Array != "" {
				job = st.Job(job.ID) // it may have had no job of its own before
			}
			if job != nil {
				phases = telemetry.AppendPhases(phases, &facts[i], job)
			}
		}
	})
	return phases
}

// stamp chains each fact about a job to the one before it, so that one trace follows the job.
// It returns the span of each, and its job if the state has that.
func (t *Term) stamp(facts []events.Event) ([]trace.Span, []*state.Job) {
	type link struct{ id, traceParent string }
	previous := make(map[string]link, len(facts))
	jobs := make([]*state.Job, len(facts))
	t.env.Log.Read(func(st *state.State) {
		for i := range facts {
			job := st.Job(facts[i].Subject)
			if job != nil {
				jobs[i] = job
				previous[job.ID] = link{job.LastEventID, job.TraceParent}
			}
		}
	})
	now := time.Now().UTC()
	spans := make([]trace.Span, len(facts))
	for i := range facts {
		fact := &facts[i]
		aboutJob := fact.Noun() == events.NounJob
		var before link
		if aboutJob {
			before = previous[fact.Subject]
		}
		fact.ID = t.writer.NewID()
		fact.Time = now
		fact.CausationID = cmp.Or(fact.CausationID, before.id, t.cause, fact.ID)
		parent := cmp.Or(before.traceParent, fact.TraceParent)
		spans[i], fact.TraceParent = telemetry.StartFact(t.env.Tracer, t.service, fact, parent)
		if aboutJob {
			previous[fact.Subject] = link{fact.ID, fact.TraceParent}
		}
	}
	return spans, jobs
}
