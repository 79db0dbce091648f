package test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	cloudevents "github.com/cloudevents/sdk-go/v2"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

type headers = map[string]string

type response struct {
	status int
	header http.Header
	body   string
}

// open sends a request with the home's token, unless the headers replace that.
func open(t *testing.T, home *berthtest.Home, method, path string, header headers, body any) *http.Response {
	t.Helper()
	config := home.Config()
	request, err := http.NewRequestWithContext(t.Context(), method, config.HTTPURL+path, bytes.NewReader(encode(t, body)))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+config.Token)
	for name, value := range header {
		request.Header.Set(name, value)
	}
	trusted := &tls.Config{RootCAs: x509.NewCertPool()}
	if config.HTTPCA != "" {
		trusted.RootCAs.AppendCertsFromPEM([]byte(home.Read(config.HTTPCA)))
	}
	answer, err := (&http.Client{Timeout: berthtest.Deadline, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: trusted}}).Do(request)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = answer.Body.Close() })
	return answer
}

func send(t *testing.T, home *berthtest.Home, method, path string, header headers, body any) response {
	t.Helper()
	answer := open(t, home, method, path, header, body)
	text, err := io.ReadAll(answer.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response{answer.StatusCode, answer.Header, string(text)}
}

func get(t *testing.T, home *berthtest.Home, path string) response {
	t.Helper()
	return send(t, home, http.MethodGet, path, nil, "")
}

// readFacts reads server-sent events until the stream ends, or up to the one that is the last.
func readFacts(t *testing.T, stream *http.Response, last func(events.Event) bool) (facts []events.Event) {
	t.Helper()
	equal(t, "the stream", []any{stream.StatusCode, stream.Header.Get("Content-Type")}, []any{http.StatusOK, "text/event-stream"})
	lines, id := bufio.NewScanner(stream.Body), ""
	for lines.Scan() {
		switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
		case "id":
			id = value
		case "data":
			fact := berthtest.Decode[events.Event](t, value)
			equal(t, "the event's ID", id, fmt.Sprint(fact.Sequence))
			facts = append(facts, fact)
			if last != nil && last(fact) {
				return facts
			}
		}
	}
	if err := lines.Err(); err != nil || last != nil {
		t.Fatalf("the stream broke off after %d facts: %v", len(facts), err)
	}
	return facts
}

func sequencesOf(facts []events.Event) (sequences []uint64) {
	for _, fact := range facts {
		sequences = append(sequences, fact.Sequence)
	}
	return sequences
}

func TestEveryRouteNeedsAToken(t *testing.T) {
	home := newStack(t, 1)
	config := home.Config()
	for _, route := range []string{
		"POST /v1/events", "GET /v1/events", "GET /v1/jobs", "GET /v1/jobs/x", "GET /v1/jobs/x/why", "GET /v1/jobs/x/output",
		"POST /v1/plan", "GET /v1/nodes", "GET /v1/secrets",
	} {
		method, path, _ := strings.Cut(route, " ")
		for _, authorization := range []string{"", "Bearer", "Bearer wrong", "Basic " + config.Token, "Bearer " + config.NATSPassword} {
			answer := send(t, home, method, path, headers{"Authorization": authorization}, submitEvent("x", object{"command": "true"}))
			equal(t, route+" with "+authorization, []any{answer.status, answer.header.Get("WWW-Authenticate")}, []any{http.StatusUnauthorized, "Bearer"})
		}
	}
	equal(t, "jobs", home.OK("jobs", "--all", "--json"), "[]\n")
}

func TestTheCloudEventsSDKSubmitsInEitherMode(t *testing.T) {
	home := newStack(t, 1)
	config := home.Config()
	sdk, err := cloudevents.NewClientHTTP(cloudevents.WithTarget(config.HTTPURL+"/v1/events"), cloudevents.WithHeader("Authorization", "Bearer "+config.Token))
	if err != nil {
		t.Fatal(err)
	}
	spec := object{"command": "echo hello"}
	request := berthtest.Decode[cloudevents.Event](t, string(encode(t, with(submitEvent("night 12", spec), "datacontenttype", "application/json"))))
	binary, binaryResult := sdk.Request(cloudevents.WithEncodingBinary(t.Context()), request)
	structured, structuredResult := sdk.Request(cloudevents.WithEncodingStructured(t.Context()), request)
	if !cloudevents.IsACK(binaryResult) || !cloudevents.IsACK(structuredResult) {
		t.Fatalf("binary: %v; structured: %v", binaryResult, structuredResult)
	}
	equal(t, "the verdict", binary.Type(), events.TypeJobAccepted)
	equal(t, "one key in both modes and over NATS",
		[]string{structured.Subject(), dial(t, home).request(nil, submitEvent("night 12", spec)).Subject}, []string{binary.Subject(), binary.Subject()})
	equal(t, "output", home.OK("logs", "--follow", binary.Subject()), "hello\n")
}

func TestAVerdictSetsTheStatus(t *testing.T) {
	home := newStack(t, 1)
	home.OK("run", "--name", "ended", "--", "true")
	cancel := func(job string) object {
		return with(submitEvent("cancel", object{"id": job}), "type", events.TypeJobCancel)
	}
	for _, c := range []struct {
		body   any
		status int
		code   events.Code
	}{
		{submitEvent("key", object{"command": "true"}), http.StatusOK, ""},
		{submitEvent("key", object{"command": "false"}), http.StatusConflict, events.CodeKeyConflict},
		{"not an event", http.StatusBadRequest, events.CodeMalformed},
		{submitEvent("a", object{"comand": "true"}), http.StatusBadRequest, events.CodeInvalidSpec},
		{submitEvent("b", object{"command": "true", "nodes": 2}), http.StatusUnprocessableEntity, events.CodeNeverFits},
		{submitEvent("c", object{"command": "true", "backends": []string{"nowhere"}}), http.StatusUnprocessableEntity, events.CodeUnsupported},
		{submitEvent("d", object{"command": strings.Repeat("x", 1<<20)}), http.StatusRequestEntityTooLarge, events.CodeTooLarge},
		{cancel("no-such-job"), http.StatusNotFound, events.CodeNotFound},
		{cancel("ended"), http.StatusConflict, events.CodeAlreadyEnded},
	} {
		answer := send(t, home, http.MethodPost, "/v1/events", headers{"Content-Type": events.ContentType}, c.body)
		equal(t, fmt.Sprintf("%.200s", encode(t, c.body)),
			[]any{answer.status, answer.header.Get("Content-Type"), codeOf(berthtest.Decode[events.Event](t, answer.body))},
			[]any{c.status, events.ContentType, c.code})
	}

	// As curl sends it by default, with the trace in the usual header.
	const traceID = "0af7651916cd43dd8448eb211c80319c"
	answer := send(t, home, http.MethodPost, "/v1/events",
		headers{"Content-Type": "application/x-www-form-urlencoded", "traceparent": "00-" + traceID + "-b7ad6b7169203331-01"}, submitEvent("curl", object{"command": "true"}))
	equal(t, "the status", answer.status, http.StatusOK)
	contains(t, "the trace", berthtest.Decode[events.Event](t, answer.body).TraceParent, traceID)
}

func TestTailingOverHTTP(t *testing.T) {
	home := newStack(t, 1)
	tail := func(query string, header headers) *http.Response {
		return open(t, home, http.MethodGet, "/v1/events"+query, header, "")
	}
	fromNow := tail("", nil)
	id := home.Submit("--name", "tailed", "--command", untilFile("release"))
	ofJob := tail("?job=tailed", nil)
	home.OK("run", "--name", "tailed", "--", "true")
	home.Write("release", "")

	// A job's tail keeps to that job and ends with it.
	got := sequencesOf(readFacts(t, ofJob, nil))
	own, all := sequencesOf(home.Facts("--job", id)), sequencesOf(home.Facts("--all"))
	equal(t, "a job's tail", got, own)
	equal(t, "a tail from now", sequencesOf(readFacts(t, fromNow, endOf(id))), all[own[0]-1:])
	equal(t, "the whole log", sequencesOf(readFacts(t, tail("?follow=false", nil), nil)), all)
	equal(t, "after", sequencesOf(readFacts(t, tail("?after=3", nil), endOf(id))), all[3:])
	equal(t, "a job after", sequencesOf(readFacts(t, tail(fmt.Sprintf("?job=%s&after=%d", id, own[0]), nil), nil)), own[1:])
	equal(t, "Last-Event-ID wins", sequencesOf(readFacts(t, tail("?after=0&job="+id, headers{"Last-Event-ID": fmt.Sprint(own[1])}), nil)), own[2:])
	equal(t, "reconnecting after the end", tail("?job="+id, headers{"Last-Event-ID": fmt.Sprint(own[len(own)-1])}).StatusCode, http.StatusNoContent)

	equal(t, "a bad Last-Event-ID", tail("", headers{"Last-Event-ID": "x"}).StatusCode, http.StatusBadRequest)
	for query, status := range map[string]int{"?job=no-such-job": 404, "?after=-1": 400, "?after=99999": 400, "?jobs=x": 400, "?job=": 400} {
		equal(t, query, tail(query, nil).StatusCode, status)
	}
}

func TestATailFromNowSaysAtOnceWhereToResume(t *testing.T) {
	home := newStack(t, 1)
	line, err := bufio.NewReader(open(t, home, http.MethodGet, "/v1/events", nil, "").Body).ReadString('\n')
	resume, isID := strings.CutPrefix(strings.TrimSpace(line), "id: ")
	if err != nil || !isID {
		t.Fatalf("the stream begins with %q, %v", line, err)
	}
	id := home.Submit("--", "true")
	facts := readFacts(t, open(t, home, http.MethodGet, "/v1/events", headers{"Last-Event-ID": resume}, ""), endOf(id))
	equal(t, "the first fact after a reconnect", facts[0].Type(), events.TypeJobAccepted)
}

func TestQueriesOverHTTP(t *testing.T) {
	home := newStack(t, 2)
	home.Reading("value").OK("secret", "set", "TOKEN")
	home.OK("run", "--name", "gang", "--tag", "sweep", "--nodes", "2", "--command", "echo rank $NODE_RANK")
	same := func(what, got, want string) {
		t.Helper()
		equal(t, what, berthtest.Decode[any](t, got), berthtest.Decode[any](t, want))
	}
	status := home.OK("status", "--json", "gang")
	same("a job", get(t, home, "/v1/jobs/gang?wait=true").body, status)
	same("jobs", get(t, home, "/v1/jobs").body, `{"jobs": []}`)
	same("all jobs", get(t, home, "/v1/jobs?all=true&tag=sweep&user=user-a").body, `{"jobs": [`+status+`]}`)
	same("a switch without a value", get(t, home, "/v1/jobs?all").body, `{"jobs": [`+status+`]}`)
	same("why", get(t, home, "/v1/jobs/gang/why").body, home.OK("why", "--json", "gang"))
	same("nodes", get(t, home, "/v1/nodes").body, `{"nodes": `+home.OK("nodes", "--json")+`}`)
	same("secrets", get(t, home, "/v1/secrets").body, home.OK("secret", "list", "--json"))
	output := berthtest.Decode[events.OutputPage](t, get(t, home, "/v1/jobs/gang/output?rank=1").body)
	equal(t, "output", []any{string(output.Output[0].Data), output.Done}, []any{"rank 1\n", true})
	plan := send(t, home, http.MethodPost, "/v1/plan", nil, object{"command": "true", "nodes": 3})
	equal(t, "a plan", []any{plan.status, berthtest.Decode[events.Plan](t, plan.body).Verdict}, []any{http.StatusOK, events.Never})

	for what, c := range map[string]struct {
		answer response
		status int
		code   events.Code
	}{
		"no job":        {get(t, home, "/v1/jobs/no-such-job"), http.StatusNotFound, events.CodeNotFound},
		"no attempt":    {get(t, home, "/v1/jobs/gang/output?attempt=2"), http.StatusNotFound, events.CodeNotFound},
		"bad value":     {get(t, home, "/v1/jobs?all=maybe"), http.StatusBadRequest, events.CodeInvalid},
		"bad parameter": {get(t, home, "/v1/jobs?status=failed"), http.StatusBadRequest, events.CodeInvalid},
		"bad query":     {get(t, home, "/v1/jobs?all=true;tag=x"), http.StatusBadRequest, events.CodeInvalid},
		"bad spec":      {send(t, home, http.MethodPost, "/v1/plan", nil, "{"), http.StatusBadRequest, events.CodeInvalidSpec},
		"huge spec":     {send(t, home, http.MethodPost, "/v1/plan", nil, strings.Repeat(" ", 1<<20+1)), http.StatusRequestEntityTooLarge, events.CodeTooLarge},
	} {
		refusal := berthtest.Decode[events.QueryReply](t, c.answer.body).Error
		if c.answer.status != c.status || refusal == nil || refusal.Reason.Code != c.code {
			t.Errorf("%s: want %d and %s, got %d and %.300s", what, c.status, c.code, c.answer.status, c.answer.body)
		}
	}
	equal(t, "a wrong method", send(t, home, http.MethodDelete, "/v1/jobs/gang", nil, "").status, http.StatusMethodNotAllowed)
}
