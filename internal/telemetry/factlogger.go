package telemetry

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/berth/berth/pkg/events"
)

const (
	linesPerSecond     = 20
	linesAtOnce        = 200
	reportLeftOutEvery = 5 * time.Second
	// closeTimeout is how long a log that nobody reads can hold up a stop.
	closeTimeout = time.Second
)

// factLogger logs the facts that one service writes. Except at the level debug, it leaves lines out
// rather than let a burst of jobs, or a slow reader of the log, hold that service up.
type factLogger struct {
	logger     *slog.Logger
	everything bool
	allowance  *rate.Limiter
	facts      chan events.Event
	leftOut    atomic.Int64
	written    chan struct{}
}

func openFactLogger(logger *slog.Logger) *factLogger {
	l := &factLogger{
		logger:     logger,
		everything: logger.Enabled(context.Background(), slog.LevelDebug),
		allowance:  rate.NewLimiter(linesPerSecond, linesAtOnce),
		facts:      make(chan events.Event, linesAtOnce),
		written:    make(chan struct{}),
	}
	go l.write()
	return l
}

func (l *factLogger) add(fact *events.Event) {
	switch {
	case l.everything:
		l.facts <- *fact
	case !l.logger.Enabled(context.Background(), levelOf(fact)):
	case len(l.facts) < cap(l.facts) && l.allowance.AllowN(fact.Time, 1):
		l.facts <- *fact // there is no other sender
	default:
		l.leftOut.Add(1)
	}
}

func (l *factLogger) close() {
	close(l.facts)
	select {
	case <-l.written:
	case <-time.After(closeTimeout):
	}
}

func (l *factLogger) write() {
	defer close(l.written)
	defer l.reportLeftOut()
	ticks := time.Tick(reportLeftOutEvery)
	for {
		select {
		case fact, open := <-l.facts:
			if !open {
				return
			}
			l.writeLine(&fact)
		case <-ticks:
			l.reportLeftOut()
		}
	}
}

func (l *factLogger) writeLine(fact *events.Event) {
	// berth.job.placed.v1 becomes "job placed".
	words := strings.Split(fact.Type(), ".")
	details := append([]any{fact.Noun(), fact.Subject, "team", fact.Team}, summarize(fact).details...)
	if fact.Noun() == "service" || fact.Noun() == "team" { // the line has these keys already
		details[0] = "subject"
	}
	details = append(details, TraceIDs(fact.TraceParent)...)
	l.logger.Log(context.Background(), levelOf(fact), strings.Join(words[1:len(words)-1], " "), details...)
}

func (l *factLogger) reportLeftOut() {
	count := l.leftOut.Swap(0)
	if count > 0 {
		l.logger.Info("some facts of a burst are not logged; berth events has them all", "left_out", count)
	}
}

// TraceIDs returns the attributes that tie a log line to a span, or none if the traceparent is not valid.
func TraceIDs(traceParent string) []any {
	span := trace.SpanContextFromContext(extract(traceParent))
	if !span.IsValid() {
		return nil
	}
	return []any{"trace_id", span.TraceID().String(), "span_id", span.SpanID().String()}
}
