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
	linesPerSecond, linesAtOnce = 20, 200
	tellLeftOutEvery            = 5 * time.Second
	// lastLines is how long a log that nobody reads can hold up a stop.
	lastLines = time.Second
)

// journal logs the facts that one service writes. Except at the level debug, it leaves lines out
// rather than let a burst of jobs, or a slow reader of the log, hold that service up.
type journal struct {
	logger     *slog.Logger
	everything bool
	allowance  *rate.Limiter
	facts      chan events.Event
	leftOut    atomic.Int64
	written    chan struct{}
}

func openJournal(logger *slog.Logger) *journal {
	j := &journal{
		logger: logger, everything: logger.Enabled(context.Background(), slog.LevelDebug),
		allowance: rate.NewLimiter(linesPerSecond, linesAtOnce), facts: make(chan events.Event, linesAtOnce), written: make(chan struct{}),
	}
	go j.write()
	return j
}

func (j *journal) add(fact *events.Event) {
	switch {
	case j.everything:
		j.facts <- *fact
	case !j.logger.Enabled(context.Background(), levelOf(fact)):
	case len(j.facts) < cap(j.facts) && j.allowance.AllowN(fact.Time, 1):
		j.facts <- *fact // there is no other sender
	default:
		j.leftOut.Add(1)
	}
}

func (j *journal) close() {
	close(j.facts)
	select {
	case <-j.written:
	case <-time.After(lastLines):
	}
}

func (j *journal) write() {
	defer close(j.written)
	defer j.tellLeftOut()
	for ticks := time.Tick(tellLeftOutEvery); ; {
		select {
		case fact, open := <-j.facts:
			if !open {
				return
			}
			j.writeLine(&fact)
		case <-ticks:
			j.tellLeftOut()
		}
	}
}

func (j *journal) writeLine(fact *events.Event) {
	// berth.job.placed.v1 becomes "job placed".
	words := strings.Split(fact.Type(), ".")
	details := append([]any{fact.Noun(), fact.Subject, "team", fact.Team}, summarize(fact).details...)
	if fact.Noun() == "service" || fact.Noun() == "team" { // the line has these keys already
		details[0] = "subject"
	}
	j.logger.Log(context.Background(), levelOf(fact), strings.Join(words[1:len(words)-1], " "), append(details, TraceIDs(fact.TraceParent)...)...)
}

func (j *journal) tellLeftOut() {
	if count := j.leftOut.Swap(0); count > 0 {
		j.logger.Info("some facts of a burst are not logged; berth events has them all", "left_out", count)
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
