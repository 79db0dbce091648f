package test

import (
	"context"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// collectorKey is what the collector wants in the header x-key.
const collectorKey = "key-of-the-collector"

// collector receives OTLP over HTTP and gRPC.
type collector struct {
	otlp.UnimplementedTraceServiceServer
	httpURL, grpcURL string

	mu    sync.Mutex
	spans []span
}

type span struct {
	name, trace, id, parent string
	attributes              map[string]string // with its resource's
	from, to                time.Time
	failed                  bool
}

func newCollector(t *testing.T) *collector {
	c := &collector{}
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request otlp.ExportTraceServiceRequest
		body, err := io.ReadAll(r.Body)
		if err != nil || r.URL.Path != "/v1/traces" || r.Header.Get("X-Key") != collectorKey || proto.Unmarshal(body, &request) != nil {
			http.Error(w, "not OTLP with the key", http.StatusBadRequest)
			return
		}
		c.keep(&request)
	}))
	t.Cleanup(web.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	otlp.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	c.httpURL, c.grpcURL = web.URL, "http://"+listener.Addr().String()
	return c
}

func (c *collector) overHTTP() []string {
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + c.httpURL, "OTEL_EXPORTER_OTLP_HEADERS=x-key=" + collectorKey}
}

func (c *collector) overGRPC() []string {
	return []string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + c.grpcURL, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_EXPORTER_OTLP_TRACES_HEADERS=x-key=" + collectorKey}
}

func (c *collector) Export(ctx context.Context, request *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	if slices.Contains(metadata.ValueFromIncomingContext(ctx, "x-key"), collectorKey) {
		c.keep(request)
	}
	return &otlp.ExportTraceServiceResponse{}, nil
}

func (c *collector) keep(request *otlp.ExportTraceServiceRequest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, s := range scope.Spans {
				c.spans = append(c.spans, span{
					name: s.Name, trace: hex.EncodeToString(s.TraceId), id: hex.EncodeToString(s.SpanId), parent: hex.EncodeToString(s.ParentSpanId),
					attributes: textOf(slices.Concat(resource.Resource.Attributes, s.Attributes)),
					from:       time.Unix(0, int64(s.StartTimeUnixNano)), to: time.Unix(0, int64(s.EndTimeUnixNano)),
					failed: s.Status.GetCode() == tracepb.Status_STATUS_CODE_ERROR,
				})
			}
		}
	}
}

func textOf(attributes []*common.KeyValue) map[string]string {
	text := map[string]string{}
	for _, attribute := range attributes {
		text[attribute.Key] = attribute.Value.GetStringValue()
		if number, isNumber := attribute.Value.Value.(*common.AnyValue_IntValue); isNumber {
			text[attribute.Key] = strconv.FormatInt(number.IntValue, 10)
		}
	}
	return text
}

// trace returns the spans of one trace, or with no ID all of them, in the order of their starts.
func (c *collector) trace(id string) []span {
	c.mu.Lock()
	defer c.mu.Unlock()
	spans := slices.DeleteFunc(slices.Clone(c.spans), func(s span) bool { return id != "" && s.trace != id })
	slices.SortStableFunc(spans, func(a, b span) int { return a.from.Compare(b.from) })
	return spans
}

func named(spans []span, name string) []span {
	return slices.DeleteFunc(slices.Clone(spans), func(s span) bool { return s.name != name })
}
