package gateway

import (
	"bytes"
	"cmp"
	"context"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/events"
)

// joinTrace puts the gateway into the trace of a request that it forwards. Intake goes by the
// event's own traceparent before the header's, so the gateway's span is then beside intake's.
func joinTrace(ctx context.Context, message *nats.Msg) {
	var own struct {
		TraceParent string `json:"traceparent"`
	}
	if bytes.Contains(message.Data, []byte(events.ExtensionTraceParent)) {
		_ = json.Unmarshal(message.Data, &own) // intake judges the body
	}
	parent := cmp.Or(message.Header.Get("Ce-Traceparent"), own.TraceParent, message.Header.Get("Traceparent"))
	if onward := telemetry.Forwarding(ctx, parent); onward != parent {
		message.Header.Set("Traceparent", onward)
	}
}
