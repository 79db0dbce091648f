package telemetry

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/pkg/events"
)

// exchange is one HTTP request and its answer.
type exchange struct {
	http.ResponseWriter
	tracer          trace.Tracer
	span            trace.Span
	began, answered time.Time
	status          int
}

type exchangeKey struct{}

// Observe counts the requests that a ServeMux answers.
// One that is forwarded, or comes with a traceparent, also gets a span.
func (m *Monitor) Observe(tracer trace.Tracer, mux http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e := &exchange{ResponseWriter: w, tracer: tracer, began: time.Now()}
		r = r.WithContext(context.WithValue(r.Context(), exchangeKey{}, e))
		mux.ServeHTTP(e, r)
		e.note(http.StatusOK)
		// The pattern is one of a few, unlike the path or the method.
		route := cmp.Or(r.Pattern, "other")
		m.requests.WithLabelValues(route, strconv.Itoa(e.status)).Inc()
		m.requestTime.WithLabelValues(route).Observe(e.answered.Sub(e.began).Seconds())

		parent := r.Header.Get(events.ExtensionTraceParent)
		if e.span == nil && parent != "" && r.Pattern != "" && e.status != http.StatusUnauthorized {
			e.start(parent)
		}
		if e.span != nil {
			e.span.SetName(route)
			e.span.SetAttributes(
				attribute.String("http.request.method", r.Method),
				attribute.Int("http.response.status_code", e.status),
			)
			if e.status >= http.StatusInternalServerError {
				e.span.SetStatus(codes.Error, http.StatusText(e.status))
			}
			e.span.End()
		}
	})
}

// Forwarding opens the span of an observed request under a parent, which may be empty,
// and returns the traceparent to send on.
func Forwarding(ctx context.Context, parent string) string {
	// A span that nobody exports would be a hole in the trace.
	e, observed := ctx.Value(exchangeKey{}).(*exchange)
	if observed && exports(e.tracer) {
		return inject(e.start(parent))
	}
	return parent
}

func (e *exchange) start(parent string) (ctx context.Context) {
	kind := trace.WithSpanKind(trace.SpanKindServer)
	ctx, e.span = e.tracer.Start(extract(parent), "HTTP", kind, trace.WithTimestamp(e.began))
	return ctx
}

func (e *exchange) note(status int) {
	if e.status == 0 {
		e.status = status
		e.answered = time.Now()
	}
}

func (e *exchange) WriteHeader(status int) {
	e.note(status)
	e.ResponseWriter.WriteHeader(status)
}

func (e *exchange) Write(data []byte) (int, error) {
	e.note(http.StatusOK)
	return e.ResponseWriter.Write(data)
}

// Unwrap lets http.ResponseController flush and set deadlines.
func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }
