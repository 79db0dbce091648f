package telemetry

import (
	"context"
	"encoding/binary"
	"math/rand/v2"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

// IDsOnly is a tracer for when spans have nowhere to go. It records nothing, and still gives each span
// its place in a trace, so that a job's facts continue that of its request.
type IDsOnly struct{ noop.Tracer }

// Start implements trace.Tracer.
func (IDsOnly) Start(ctx context.Context, _ string, _ ...trace.SpanStartOption) (context.Context, trace.Span) {
	parent := trace.SpanContextFromContext(ctx)
	own := trace.SpanContextConfig{TraceID: parent.TraceID(), TraceFlags: parent.TraceFlags()}
	if !parent.IsValid() {
		own.TraceFlags = trace.FlagsSampled
		fill(own.TraceID[:8])
		fill(own.TraceID[8:])
	}
	fill(own.SpanID[:])
	ctx = trace.ContextWithSpanContext(ctx, trace.NewSpanContext(own))
	return ctx, trace.SpanFromContext(ctx)
}

// fill never gives zero, which is no ID.
func fill(id []byte) { binary.BigEndian.PutUint64(id, max(1, rand.Uint64())) }

func exports(tracer trace.Tracer) bool {
	_, idsOnly := tracer.(IDsOnly)
	return !idsOnly
}
