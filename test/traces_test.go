package test

import (
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

const (
	clientTrace  = "4bf92f3577b34da6a3ce929d0e0e4736"
	clientSpan   = "00f067aa0ba902b7"
	clientParent = "00-" + clientTrace + "-" + clientSpan + "-01"
)

// expectConnected checks that every span descends from the client's.
func expectConnected(t *testing.T, spans []span) {
	t.Helper()
	parents := map[string]string{}
	for _, s := range spans {
		parents[s.id] = s.parent
	}
	for _, s := range spans {
		for at := s.id; at != clientSpan; at = parents[at] {
			if _, received := parents[at]; !received {
				t.Fatalf("%s hangs from the span %q, which was not received", s.name, at)
			}
		}
	}
}

// servicesBySpan leaves out the facts that depend on timing.
func servicesBySpan(spans []span) map[string]string {
	services := map[string]string{}
	for _, s := range spans {
		if s.name != events.TypeJobWaiting && s.name != events.TypeAttemptStopping && s.name != events.TypeJobHeld {
			services[s.name] = s.attributes["service.name"]
		}
	}
	return services
}

func servicesOfAJob() map[string]string {
	return map[string]string{
		events.TypeJobAccepted: "berth-intake", events.TypeJobPlaced: "berth-matcher", "job queued": "berth-matcher",
		events.TypeJobStarted: "berth-launcher", events.TypeAttemptEnded: "berth-launcher", events.TypeJobFinished: "berth-launcher",
		"job starting": "berth-launcher", "job running": "berth-launcher", "job": "berth-launcher",
	}
}

func TestOneTraceFollowsAJobThroughSeparateProcesses(t *testing.T) {
	home, collector := newHome(t, 1), newCollector(t)
	// Nothing is exported before a process stops.
	server := home.With("OTEL_BSP_SCHEDULE_DELAY=3600000", "OTEL_RESOURCE_ATTRIBUTES=deployment.environment.name=test%20bed")
	overHTTP, overGRPC := server.With(collector.overHTTP()...), server.With(collector.overGRPC()...)
	overHTTP.Up("--fleet", "fleet.yaml", "--without", "gateway,intake,matcher,launcher")
	processes := []*berthtest.Process{overHTTP.Serve("gateway"), overGRPC.Serve("intake"), overHTTP.Serve("matcher"), overGRPC.Serve("launcher", "--json")}

	spec := object{"name": "traced", "retries": 1, "workdir": home.Work, "command": "env > env-$BERTH_ATTEMPT; " + untilFile("release") + "; exit 3"}
	answer := send(t, home, http.MethodPost, "/v1/events", headers{"Content-Type": events.ContentType, "traceparent": clientParent}, submitEvent("traced", spec))
	id := berthtest.Decode[events.Event](t, answer.body).Subject
	home.AwaitState(id, events.Running)
	home.Write("release", "")
	home.Exits(3, "wait", id)
	job := home.Job(id)
	processes[2].AwaitOutput("attempt=2")
	processes[3].AwaitOutput("job finished")
	for _, process := range processes {
		equal(t, "the exit code", process.Kill(syscall.SIGTERM).Code, 0)
	}

	spans := collector.trace(clientTrace)
	expectConnected(t, spans)
	want := servicesOfAJob()
	want["POST /v1/events"] = "berth-gateway"
	equal(t, "the spans", servicesBySpan(spans), want)
	if t.Failed() {
		return
	}
	equal(t, "intake's parent", named(spans, events.TypeJobAccepted)[0].parent, named(spans, "POST /v1/events")[0].id)
	pids := map[string]bool{}
	for _, s := range spans {
		pids[s.attributes["process.pid"]] = true
		equal(t, "the resource of "+s.name, s.attributes["deployment.environment.name"], "test bed")
	}
	equal(t, "processes", len(pids), len(processes))

	whole, queued, running := named(spans, "job")[0], named(spans, "job queued"), named(spans, "job running")
	equal(t, "spells in the queue, and runs", []int{len(queued), len(running)}, []int{2, 2})
	equal(t, "the job's span", []any{whole.from, whole.to, whole.failed, whole.attributes["berth.exit_code"], whole.attributes["berth.job.id"]},
		[]any{job.SubmittedAt, *job.FinishedAt, true, "3", id})
	equal(t, "the first wait's start", queued[0].from, whole.from)
	equal(t, "the second wait's start", queued[1].from, running[0].to)
	equal(t, "what has failed", []bool{queued[0].failed, running[0].failed, running[1].failed}, []bool{false, true, true})

	for i, placed := range named(spans, events.TypeJobPlaced) {
		environment := home.Read("env-" + string(rune('1'+i)))
		contains(t, "the task's environment", environment, "TRACEPARENT=00-"+clientTrace+"-"+placed.id+"-01\n")
		lacks(t, "the task's environment", environment, "OTEL_", collectorKey)
	}

	contains(t, "the matcher's log", processes[2].Stderr(), `msg="job placed"`, "job="+id, "trace_id="+clientTrace+" span_id="+named(spans, events.TypeJobPlaced)[0].id)
	lines := berthtest.DecodeLines[object](t, processes[3].Stderr())
	line := lines[slices.IndexFunc(lines, func(line object) bool { return line["msg"] == "job finished" })]
	equal(t, "the launcher's line", []any{line["job"], line["state"], line["trace_id"], line["span_id"]},
		[]any{id, "failed", clientTrace, named(spans, events.TypeJobFinished)[0].id})
	lacks(t, "the log at the default level", processes[3].Stderr(), "job started")
}

func TestServicesOfOneProcessHaveNamesOfTheirOwn(t *testing.T) {
	home, collector := newHome(t, 1), newCollector(t)
	up := home.With(collector.overHTTP()...).Up("--fleet", "fleet.yaml", "--log-level", "debug")
	home.With("TRACEPARENT="+clientParent).OK("run", "--", "true")
	// An event's own context goes before the header's, and a query joins its caller's trace.
	const otherTrace = "0af7651916cd43dd8448eb211c80319c"
	otherParent := "00-" + otherTrace + "-" + clientSpan + "-01"
	send(t, home, http.MethodPost, "/v1/events", headers{"Content-Type": events.ContentType, "traceparent": clientParent},
		with(submitEvent("bad", object{"nodes": 2}), "traceparent", otherParent))
	send(t, home, http.MethodGet, "/v1/jobs/none", headers{"traceparent": otherParent}, "")
	send(t, home, http.MethodGet, "/v1/nodes", headers{"traceparent": otherParent, "Authorization": "none"}, "")
	up.AwaitOutput("job finished")
	up.Kill(syscall.SIGTERM)

	expectConnected(t, collector.trace(clientTrace))
	equal(t, "the spans", servicesBySpan(collector.trace(clientTrace)), servicesOfAJob())
	other := collector.trace(otherTrace)
	expectConnected(t, other)
	equal(t, "the other trace", servicesBySpan(other), map[string]string{
		"POST /v1/events": "berth-gateway", "GET /v1/jobs/{job}": "berth-gateway", events.TypeJobRejected: "berth-intake",
	})
	equal(t, "the rejection has failed", named(other, events.TypeJobRejected)[0].failed, true)
	contains(t, "the log at the level debug", up.Stderr(), `msg="job started"`)
	contains(t, "the output", up.Stdout(), "the dashboard is at "+home.Config().HTTPURL)
}

func TestTheStandardSettingsAreHonoured(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string][]string{
		"OTEL_SERVICE_NAME=scheduler":    {"scheduler"},
		"OTEL_SDK_DISABLED=true":         nil,
		"OTEL_TRACES_EXPORTER=none":      nil,
		"OTEL_TRACES_SAMPLER=always_off": nil,
	} {
		t.Run(setting, func(t *testing.T) {
			home, collector := newHome(t, 1), newCollector(t)
			home = home.With(collector.overHTTP()...).With(setting, "TRACEPARENT="+clientParent)
			contains(t, "the task's context", home.OK("run", "--local", "--fleet", "fleet.yaml", "--command", "echo $TRACEPARENT"), clientTrace)
			names := map[string]bool{}
			for _, s := range collector.trace("") {
				names[s.attributes["service.name"]] = true
			}
			equal(t, "the services", slices.Collect(maps.Keys(names)), want)
		})
	}
}

func TestABadTelemetrySettingIsNamed(t *testing.T) {
	home, collector := newHome(t, 1), newCollector(t)
	for _, setting := range []string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=user:" + collectorKey + "@127.0.0.1:1", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=udp", "OTEL_TRACES_EXPORTER=zipkin",
		"OTEL_EXPORTER_OTLP_HEADERS=Bearer " + collectorKey, "OTEL_EXPORTER_OTLP_TIMEOUT=10s", "OTEL_EXPORTER_OTLP_CERTIFICATE=fleet.yaml",
		"OTEL_EXPORTER_OTLP_CLIENT_KEY=absent", "OTEL_TRACES_SAMPLER=often", "OTEL_TRACES_SAMPLER_ARG=10", "OTEL_RESOURCE_ATTRIBUTES=alone", "OTEL_SDK_DISABLED=1",
	} {
		name, _, _ := strings.Cut(setting, "=")
		result := home.With(collector.overHTTP()...).With("OTEL_TRACES_SAMPLER=traceidratio", setting).Exits(2, "up", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
		contains(t, "the error", result.Stderr, name)
		lacks(t, "the error", result.Stderr, collectorKey)
	}
	contains(t, "the error", home.Exits(2, "up", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-level", "loud").Stderr, `--log-level "loud"`)
}

func TestACollectorThatNeverAnswersHoldsUpNeitherAJobNorAStop(t *testing.T) {
	home := newHome(t, 1)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = silent.Close() })
	// Whatever waited for an export would wait for an hour.
	up := home.With("OTEL_EXPORTER_OTLP_ENDPOINT=http://"+silent.Addr().String(), "OTEL_EXPORTER_OTLP_TIMEOUT=3600000", "OTEL_BSP_EXPORT_TIMEOUT=3600000",
		"OTEL_BSP_SCHEDULE_DELAY=1", "OTEL_BSP_MAX_QUEUE_SIZE=2").Up("--fleet", "fleet.yaml")
	home.OK("run", "--", "true")
	result := up.Kill(syscall.SIGTERM)
	equal(t, "the exit code", result.Code, 0)
	contains(t, "the log", result.Stderr, "the last spans could not be exported")
}
