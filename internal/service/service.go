// Package service is the shell that every service shares: standing by, taking over,
// writing facts with their IDs, causes and spans, and starting again after a failed write.
// Read service.go first, and then term.go.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go"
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
	// Room, if set, returns an error that wraps streams.ErrFull while too little is left for new work.
	Room func() error
	// Failed, if set, is told why a term has ended or could not begin.
	Failed func(error)
}

// The pause before a new term doubles with each failure. It stays short, since it adds to a failover.
const (
	firstPause   = 50 * time.Millisecond
	longestPause = 400 * time.Millisecond
)

// steadyAfter is how long a term must last for its end to count as a first failure.
const steadyAfter = 10 * time.Second

// Lead runs work whenever this instance is the active one of a service, until ctx ends or
// the log cannot be read. Work keeps its memory in local variables and returns on any error;
// it is then run afresh on the state as it really is, which is also how a restart works.
func (e Env) Lead(ctx context.Context, service string, work func(context.Context, *Term) error) error {
	recorder := e.Monitor.Recorder(service, e.Tracer, e.Logger)
	defer recorder.Close()
	pauses := &backoff.ExponentialBackOff{InitialInterval: firstPause, MaxInterval: longestPause, Multiplier: 2}
	var lastLogged string // so that a failure which repeats is logged once
	for {
		began := time.Now()
		err := e.serveTerm(ctx, service, recorder, work)
		if time.Since(began) > steadyAfter {
			pauses.Reset()
			lastLogged = ""
		}
		switch {
		case ctx.Err() != nil:
			return nil // being stopped is no failure
		case e.Log.Err() != nil:
			return e.Log.Err()
		case errors.Is(err, eventlog.ErrDeposed):
			e.Logger.Info("standing by: another instance has taken over")
		case fmt.Sprint(err) != lastLogged:
			e.Logger.Warn("starting again", "cause", err)
		}
		lastLogged = fmt.Sprint(err)
		if e.Failed != nil {
			e.Failed(err)
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
		}
	}
}

// serveTerm stands by, takes over, and runs work until it fails or another instance takes over.
func (e Env) serveTerm(
	ctx context.Context,
	service string,
	recorder *telemetry.Recorder,
	work func(context.Context, *Term) error,
) error {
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

// Follow runs a core whenever the state changes or the time that it has asked for comes, until ctx ends.
func (e Env) Follow(
	ctx context.Context,
	term *Term,
	core func(*state.State, time.Time) ([]events.Event, time.Time),
) error {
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
