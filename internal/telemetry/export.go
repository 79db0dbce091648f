package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/berth/berth/internal/support/version"
)

const (
	// queuedSpans holds a burst of some 3,000 jobs. Spans that find it full are dropped.
	queuedSpans = 32768
	// lastExport is how long a dead collector can hold up a stop.
	lastExport = 3 * time.Second
)

// Tracing exports the spans of a process. Nil, it exports none.
type Tracing struct {
	processor sdk.SpanProcessor
	given     *resource.Resource
	spans     *prometheus.CounterVec
	logger    *slog.Logger
}

// OpenTracing reads the process's OTEL_* variables, and returns nil unless they ask for an export.
// It does not wait for the collector.
func OpenTracing(logger *slog.Logger) (*Tracing, error) {
	if wanted, err := wantsExport(); !wanted {
		return nil, err
	}
	ctx := context.Background()
	given, err := resource.New(ctx,
		resource.WithTelemetrySDK(), resource.WithHost(), resource.WithProcessPID(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES is not a list of KEY=VALUE: %w", err)
	}
	// The SDK would print to standard error in a form of its own.
	complaints := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		complaints.Do(func() { logger.Warn("spans could not be exported; jobs are not affected", "cause", err) })
	}))
	exporter, err := newExporter(ctx)
	if err != nil {
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_*: %w", err)
	}
	t := &Tracing{given: given, logger: logger}
	t.spans = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "berth_spans_total",
		Help: "Spans that this process has tried to export.",
	}, []string{"outcome"})
	var options []sdk.BatchSpanProcessorOption
	if lookup("OTEL_BSP_MAX_QUEUE_SIZE").value == "" {
		options = append(options, sdk.WithMaxQueueSize(queuedSpans))
	}
	counting := countingExporter{exporter, t.spans.WithLabelValues("exported"), t.spans.WithLabelValues("failed")}
	t.processor = sdk.NewBatchSpanProcessor(counting, options...)
	return t, nil
}

func newExporter(ctx context.Context) (sdk.SpanExporter, error) {
	// The standard's default endpoint is in the clear on localhost, and Go's has TLS.
	isSet := func(suffix string) bool { return exporterSetting(suffix).value != "" }
	plain := !isSet("ENDPOINT") && !isSet("INSECURE") && !isSet("CERTIFICATE")
	grpc := exporterSetting("PROTOCOL").is(protocolGRPC)
	switch {
	case grpc && plain:
		return otlptracegrpc.New(ctx, otlptracegrpc.WithInsecure())
	case grpc:
		return otlptracegrpc.New(ctx)
	case plain:
		return otlptracehttp.New(ctx, otlptracehttp.WithInsecure())
	}
	return otlptracehttp.New(ctx)
}

// Tracer returns a service's tracer, which has a name of its own unless the settings give one.
func (t *Tracing) Tracer(service string) trace.Tracer {
	if t == nil {
		return IDsOnly{}
	}
	own := resource.NewSchemaless(
		attribute.String("service.name", "berth-"+service),
		attribute.String("service.version", version.Current().Version),
	)
	merged, _ := resource.Merge(own, t.given) // only two schemas can conflict
	return sdk.NewTracerProvider(sdk.WithResource(merged), sdk.WithSpanProcessor(t.processor)).Tracer("berth")
}

// Close exports the spans that are left.
func (t *Tracing) Close() {
	if t == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), lastExport)
	defer cancel()
	if err := t.processor.Shutdown(ctx); err != nil {
		t.logger.Warn("the last spans could not be exported", "cause", err)
	}
}

type countingExporter struct {
	sdk.SpanExporter
	exported, failed prometheus.Counter
}

func (e countingExporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	err := e.SpanExporter.ExportSpans(ctx, spans)
	outcome := e.exported
	if err != nil {
		outcome = e.failed
	}
	outcome.Add(float64(len(spans)))
	return err
}
