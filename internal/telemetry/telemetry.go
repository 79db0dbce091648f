// Package telemetry opens OpenTelemetry spans and carries their context as W3C traceparent text.
package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/pkg/events"
)

// NewTracer returns a tracer that gives real trace and span IDs. Where its spans go is up
// to the options.
func NewTracer(options ...sdk.TracerProviderOption) trace.Tracer {
	return sdk.NewTracerProvider(options...).Tracer("github.com/berth/berth")
}

// StartFact opens the span for writing a fact, as a child of parent if that is a valid
// traceparent, and returns the fact's own traceparent. A fact that joins its job's trace
// keeps a link to the one that its request came with.
func StartFact(tracer trace.Tracer, service string, fact *events.Event, parent string) (trace.Span, string) {
	options := []trace.SpanStartOption{
		trace.WithSpanKind(trace.SpanKindProducer),
		trace.WithAttributes(
			attribute.String("berth.service", service),
			attribute.String("berth.team", fact.Team),
			attribute.String("cloudevents.event_id", fact.ID),
			attribute.String("cloudevents.event_subject", fact.Subject),
		),
	}
	if fact.TraceParent != "" && fact.TraceParent != parent {
		options = append(options, trace.WithLinks(trace.LinkFromContext(extract(fact.TraceParent))))
	}
	ctx, span := tracer.Start(extract(parent), fact.Type(), options...)
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return span, carrier[events.ExtensionTraceParent]
}

func extract(traceParent string) context.Context {
	return propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{events.ExtensionTraceParent: traceParent})
}
