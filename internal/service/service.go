// Package service is the shell that every service shares: standing by, taking over,
// writing facts with their IDs, causes and spans, and starting again after a failed write.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/events"
)

// Env is what a service runs in.
type Env struct {
	Conn   *nats.Conn
	Log    *eventlog.Log
	Logger *slog.Logger
	Tracer trace.Tracer
	// Kinds is the kinds of backend that the settings may use.
	Kinds []config.Kind
	// Monitor is the process's.
	Monitor *telemetry.Monitor
	// Ready is called, perhaps more than once, when the service is at work or stands by.
	Ready func()
	// Room, if set, returns an error that wraps bus.ErrFull while too little is left for new work.
	Room func() error
	// Failed, if set, is told why a term has ended or could not begin.
	Failed func(error)
}

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 400 * time.Millisecond // it adds to a failover
	// steadyAfter is how long a term must last for its end to be news.
	steadyAfter = 10 * time.Second
)

// Lead runs work whenever this instance is the active one of a service, until ctx ends or
// the log cannot be read. Work keeps its memory in local variables and returns on any error;
// it is then run afresh on the state as it really is, which is also how a restart works.
func (e Env) Lead(ctx context.Context, service string, work func(context.Context, *Term) error) error {
	recorder := e.Monitor.Recorder(service, e.Tracer, e.Logger)
	defer recorder.Close()
	var told string
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		err := e.serveTerm(ctx, service, recorder, work)
		switch {
		case ctx.Err() != nil:
			return nil // being stopped is no failure
		case e.Log.Err() != nil:
			return e.Log.Err()
		case errors.Is(err, eventlog.ErrDeposed):
			e.Logger.Info("standing by: another instance has taken over")
		case fmt.Sprint(err) != told || time.Since(began) > steadyAfter:
			e.Logger.Warn("starting again", "cause", err)
		}
		told = fmt.Sprint(err)
		if time.Since(began) > steadyAfter {
			pause = firstPause
		}
		if e.Failed != nil {
			e.Failed(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (e Env) serveTerm(ctx context.Context, service string, recorder *telemetry.Recorder, work func(context.Context, *Term) error) error {
	writer, err := e.Log.Candidate(ctx, service, e.Ready)
	if err != nil {
		return err
	}
	defer writer.Close()
	term := &Term{env: e, service: service, writer: writer, recorder: recorder}
	started := []events.Event{writer.Started()}
	if err := term.Commit(ctx, started); err != nil {
		return err
	}
	term.cause = started[0].ID
	if err := term.Read(func(st *state.State) { term.Takeover, _ = writer.Active(st) }); err != nil {
		return err
	}
	recorder.TookOver()
	defer recorder.StoodDown()

	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		err := e.Log.Wait(ctx, func(st *state.State) bool {
			_, active := writer.Active(st)
			return !active
		})
		end(cmp.Or(err, eventlog.ErrDeposed))
	}()
	err = work(ctx, term)
	return cmp.Or(context.Cause(ctx), err)
}

// Term is one spell as the active instance.
type Term struct {
	// Takeover is the sequence at which the term began. Later terms have higher ones.
	Takeover uint64

	env      Env
	service  string
	writer   *eventlog.Writer
	recorder *telemetry.Recorder
	cause    string // of facts that no request and no job's fact has led to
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
	t.recorder.Committed(facts, phases, took)
	return nil
}

// stamp chains each fact about a job to the one before it, so that one trace follows the job.
// It returns the span of each, and its job if the state has that.
func (t *Term) stamp(facts []events.Event) ([]trace.Span, []*state.Job) {
	type link struct{ id, traceParent string }
	previous := make(map[string]link, len(facts))
	jobs := make([]*state.Job, len(facts))
	t.env.Log.Read(func(st *state.State) {
		for i := range facts {
			if job := st.Job(facts[i].Subject); job != nil {
				jobs[i], previous[job.ID] = job, link{job.LastEventID, job.TraceParent}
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
		fact.ID, fact.Time = t.writer.NewID(), now
		fact.CausationID = cmp.Or(fact.CausationID, before.id, t.cause, fact.ID)
		spans[i], fact.TraceParent = telemetry.StartFact(t.env.Tracer, t.service, fact, cmp.Or(before.traceParent, fact.TraceParent))
		if aboutJob {
			previous[fact.Subject] = link{fact.ID, fact.TraceParent}
		}
	}
	return spans, jobs
}

// Follow runs a core whenever the state changes or the time that it has asked for comes, until ctx ends.
func (e Env) Follow(ctx context.Context, term *Term, core func(*state.State, time.Time) ([]events.Event, time.Time)) error {
	feed := e.Log.Watch()
	defer feed.Close()
	e.Ready()
	for {
		var wake time.Time
		err := term.Decide(ctx, func(st *state.State) (facts []events.Event) {
			facts, wake = core(st, time.Now().UTC())
			return facts
		})
		if err != nil {
			return err
		}
		select {
		case <-feed.Wake():
		case <-At(wake):
		case <-ctx.Done():
			return nil
		}
	}
}

// longestSleep bounds how late a time is noticed after the clock is set or the machine was suspended.
const longestSleep = time.Minute

// At returns a channel that receives by a time, or never for the zero time.
func At(wake time.Time) <-chan time.Time {
	if wake.IsZero() {
		return nil
	}
	return time.After(min(time.Until(wake), longestSleep))
}
