package telemetry

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/pkg/events"
)

var producer = trace.WithSpanKind(trace.SpanKindProducer)

// StartFact opens the span for writing a fact, as a child of parent if that is a valid
// traceparent, and returns the fact's own traceparent. A fact that joins its job's trace
// keeps a link to the one that its request came with.
func StartFact(tracer trace.Tracer, service string, fact *events.Event, parent string) (trace.Span, string) {
	ctx, span := tracer.Start(extract(parent), fact.Type(), producer)
	if span.IsRecording() {
		span.SetAttributes(
			attribute.String("berth.service", service),
			attribute.String("berth.team", fact.Team),
			attribute.String("cloudevents.event_id", fact.ID),
			attribute.String("cloudevents.event_subject", fact.Subject),
		)
		if fact.Noun() == events.NounJob {
			span.SetAttributes(attribute.String("berth.job.id", fact.Subject))
		}
		summarize(fact).describe(span)
		if fact.TraceParent != "" && fact.TraceParent != parent {
			span.AddLink(trace.LinkFromContext(extract(fact.TraceParent)))
		}
	}
	return span, inject(ctx)
}

func (s summary) describe(span trace.Span) {
	for i := 0; i < len(s.details); i += 2 {
		key := attribute.Key("berth." + s.details[i].(string))
		if number, isNumber := s.details[i+1].(int); isNumber {
			span.SetAttributes(key.Int(number))
		} else {
			span.SetAttributes(key.String(fmt.Sprint(s.details[i+1])))
		}
	}
	if s.failure != "" {
		span.SetStatus(codes.Error, s.failure)
	}
}

func inject(ctx context.Context) string {
	var own traceParent
	propagation.TraceContext{}.Inject(ctx, &own)
	return string(own)
}

func extract(text string) context.Context {
	return propagation.TraceContext{}.Extract(context.Background(), new(traceParent(text)))
}

// traceParent is a carrier of that one field.
type traceParent string

func (*traceParent) Keys() []string { return []string{events.ExtensionTraceParent} }

func (t *traceParent) Get(key string) string {
	if key != events.ExtensionTraceParent {
		return ""
	}
	return string(*t)
}

func (t *traceParent) Set(key, value string) {
	if key == events.ExtensionTraceParent {
		*t = traceParent(value)
	}
}
