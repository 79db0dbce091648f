package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// natsUser is a stock NATS client with nothing but what berth env prints.
type natsUser struct {
	*nats.Conn
	t        *testing.T
	requests string // its subject
}

func dial(t *testing.T, home *berthtest.Home) natsUser {
	t.Helper()
	env := berthtest.JSON[map[string]string](home, "env")
	conn, err := nats.Connect(env["NATS_URL"], nats.UserInfo(env["NATS_USER"], env["NATS_PASSWORD"]))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return natsUser{conn, t, "berth.request." + env["BERTH_TEAM"] + "." + env["BERTH_USER"]}
}

func submitEvent(id string, spec any) object {
	return object{"specversion": "1.0", "type": "berth.job.submit.v1", "source": "test/pipeline", "id": id, "data": spec}
}

func with(attributes object, name string, value any) object {
	changed := maps.Clone(attributes)
	changed[name] = value
	if value == nil {
		delete(changed, name)
	}
	return changed
}

// encode leaves a string as it is, so that it can be any bytes.
func encode(t *testing.T, body any) []byte {
	t.Helper()
	if text, ok := body.(string); ok {
		return []byte(text)
	}
	data, err := json.Marshal(body)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func (u natsUser) request(header nats.Header, body any) events.Event {
	u.t.Helper()
	reply, err := u.RequestMsg(&nats.Msg{Subject: u.requests, Header: header, Data: encode(u.t, body)}, berthtest.Deadline)
	if err != nil {
		u.t.Fatalf("no verdict on %.200s: %v", encode(u.t, body), err)
	}
	return berthtest.Decode[events.Event](u.t, string(reply.Data))
}

// subscribe returns a function that reads messages up to the first that is the last.
func (u natsUser) subscribe(subject string) (readUntil func(last func(events.Event) bool) []*nats.Msg) {
	u.t.Helper()
	subscription, err := u.SubscribeSync(subject)
	if err == nil {
		err = u.Flush()
	}
	if err != nil {
		u.t.Fatal(err)
	}
	return func(last func(events.Event) bool) (messages []*nats.Msg) {
		u.t.Helper()
		for {
			message, err := subscription.NextMsg(berthtest.Deadline)
			if err != nil {
				u.t.Fatalf("after %d messages on %s: %v", len(messages), subject, err)
			}
			messages = append(messages, message)
			if last(berthtest.Decode[events.Event](u.t, string(message.Data))) {
				return messages
			}
		}
	}
}

func endOf(job string) func(events.Event) bool {
	return func(fact events.Event) bool { return fact.Type() == events.TypeJobFinished && fact.Subject == job }
}

func codeOf(verdict events.Event) events.Code {
	if refusal := verdict.Refusal(); refusal != nil {
		return refusal.Reason.Code
	}
	return ""
}

func TestRequestsComeInEitherMode(t *testing.T) {
	home := newStack(t, 1)
	user := dial(t, home)
	spec := object{"command": "echo hello; exec sleep 600", "resources": object{"gpu": "H100:2"}}
	structured := user.request(nil, submitEvent("first", spec))
	accepted, ok := structured.Data.(*events.JobAccepted)
	if !ok || accepted.ID != structured.Subject || accepted.Sequence == 0 || accepted.Warnings == nil || structured.CausationID != "first" {
		t.Fatalf("the verdict is %+v with %+v", structured, structured.Data)
	}
	binary := nats.Header{"ce-specversion": {"1.0"}, "ce-type": {"berth.job.submit.v1"}, "ce-source": {"test/pipeline"}, "ce-id": {"first"}, "content-type": {"application/json"}}
	equal(t, "the same key in binary mode", user.request(binary, spec).Data.(*events.JobAccepted).Sequence, accepted.Sequence)
	equal(t, "another spec under it", codeOf(user.request(binary, object{"command": "true"})), events.CodeKeyConflict)
	if other := user.request(nil, with(submitEvent("first", spec), "source", "test/other")); other.Refusal() != nil || other.Subject == accepted.ID {
		t.Errorf("the same id from another source gave %+v", other)
	}

	cancelled := user.request(nil, with(submitEvent("stop", object{"id": accepted.ID}), "type", "berth.job.cancel.v1"))
	equal(t, "the verdict on a cancellation", cancelled.Type(), events.TypeJobCancelling)
	home.AwaitState(accepted.ID, events.Cancelled)
}

func TestAPlainPublishGetsItsVerdictAmongTheFacts(t *testing.T) {
	home := newStack(t, 1)
	user := dial(t, home)
	readUntil := user.subscribe("berth.event.default.>")
	for id, c := range map[string]struct {
		spec any
		want string
	}{"good": {object{"command": "true"}, events.TypeJobAccepted}, "bad": {object{"comand": "true"}, events.TypeJobRejected}} {
		if err := user.Publish(user.requests, encode(t, submitEvent(id, c.spec))); err != nil {
			t.Fatal(err)
		}
		messages := readUntil(func(fact events.Event) bool { return fact.CausationID == id })
		equal(t, id, berthtest.Decode[object](t, string(messages[len(messages)-1].Data))["type"], any(c.want))
	}
}

func TestMalformedEventsAreRejectedAndStopNothing(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	user := dial(t, home)
	good := submitEvent("reused", object{"command": "true"})
	specOf := func(text string) object { return with(good, "data", json.RawMessage(text)) }
	for want, bodies := range map[events.Code][]any{
		events.CodeMalformed: {
			"", "hello", "{", "null", "[]", "42", "\x00\xff\xfe", strings.Repeat("[", 100000), []any{good}, object{"command": "true"},
			with(good, "id", nil), with(good, "id", ""), with(good, "id", 7), with(good, "id", strings.Repeat("x", 5000)),
			with(good, "source", nil), with(good, "type", nil), with(good, "specversion", "0.3"), with(good, "specversion", 1),
			with(good, "time", "yesterday"), with(good, "subject", []any{}), with(good, "datacontenttype", 5), with(good, "extension", object{}),
		},
		events.CodeUnknownType: {with(good, "type", "berth.job.submit.v2"), with(good, "type", events.TypeJobFinished)},
		events.CodeInvalidSpec: {
			with(good, "data", nil), specOf(`[]`), specOf(`{}`), specOf(`{"command": "true", "nodez": 2}`), specOf(`{"command": {}}`),
			specOf(`{"command": "true", "nodes": -1}`), specOf(`{"command": "true", "nodes": 1e30}`), specOf(`{"command": "a\u0000b"}`),
			specOf(`{"command": "true", "resources": {"min_vram": 80}}`), specOf(`{"pools": [null]}`),
			specOf(`{"command": "true", "env": {"CUDA_VISIBLE_DEVICES": "0"}}`),
		},
		events.CodeInvalid:     {with(good, "environment", "not base64"), with(specOf(`{}`), "type", events.TypeJobCancel), with(good, "type", events.TypeSecretSet)},
		events.CodeNotFound:    {with(specOf(`{"id": "a.b > *"}`), "type", events.TypeJobCancel)},
		events.CodeUnsupported: {specOf(`{"command": "true", "backends": ["nowhere"]}`)},
		events.CodeNeverFits:   {specOf(`{"command": "true", "resources": {"gpu": 9}}`)},
		events.CodeTooLarge:    {with(good, "data", object{"command": strings.Repeat("x", 2<<20)})},
	} {
		for _, body := range bodies {
			equal(t, fmt.Sprintf("the verdict on %.200q", encode(t, body)), codeOf(user.request(nil, body)), want)
		}
	}
	equal(t, "half of binary mode", codeOf(user.request(nats.Header{"ce-specversion": {"1.0"}}, object{"command": "true"})), events.CodeMalformed)

	// Odd but valid: an ID that no NATS header could hold, and headers that mean something to a stream.
	odd := with(with(good, "id", "a b\r\nNats-Rollup: all"), "traceparent", "nonsense")
	home.OK("wait", user.request(nats.Header{"Nats-Rollup": {"all"}, "Nats-Expected-Last-Sequence": {"1"}}, odd).Subject)
	home.OK("wait", user.request(nil, good).Subject)
	lacks(t, "the stack's log", up.Stderr(), "level=WARN", "level=ERROR", "panic")
	equal(t, "the jobs", len(berthtest.JSON[[]events.Job](home, "jobs", "--all")), 2)
	equal(t, "the log's start", home.Facts("--all")[0].Sequence, 1)
}

func TestAJobsFactsFormOneChainAndOneTrace(t *testing.T) {
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	home := newStack(t, 2)
	user := dial(t, home)
	readUntil := user.subscribe("berth.event.>")
	spec := object{"name": "traced", "nodes": 2, "retries": 1, "resources": object{"gpu": 8}, "command": "echo $TRACEPARENT; [ $BERTH_ATTEMPT = 2 ]"}
	id := user.request(nil, with(submitEvent("request", spec), "traceparent", "00-"+traceID+"-00f067aa0ba902b7-01")).Subject

	causes := map[string]bool{"request": true}
	var facts []events.Event
	for _, message := range readUntil(endOf(id)) {
		fact := berthtest.Decode[events.Event](t, string(message.Data))
		if err := berthtest.Decode[event.Event](t, string(message.Data)).Validate(); err != nil {
			t.Errorf("%s is no valid CloudEvent: %v", fact.Type(), err)
		}
		equal(t, fact.Type(), []any{message.Subject, fact.Subject, causes[fact.CausationID], causes[fact.ID]}, []any{"berth.event.default.job." + id, id, true, false})
		contains(t, "the traceparent of "+fact.Type(), fact.TraceParent, "00-"+traceID+"-")
		causes[fact.ID], facts = true, append(facts, fact)
		if placed, ok := fact.Data.(*events.JobPlaced); ok {
			equal(t, "a placement", []any{placed.Name, len(placed.Tasks), len(placed.Tasks[1].GPUs)}, []any{"traced", 2, 8})
		}
	}
	equal(t, "what a subscriber saw", typesOf(facts), typesOf(home.Facts("--job", id)))
	equal(t, "placements and ends", []int{countOf(facts, events.TypeJobPlaced), countOf(facts, events.TypeAttemptEnded)}, []int{2, 2})
	last := facts[len(facts)-1].Data.(*events.JobFinished)
	equal(t, "the last word", []any{last.Name, last.State, last.ExitCode}, []any{"traced", events.Succeeded, new(0)})
	contains(t, "the task's TRACEPARENT", home.OK("logs", id, "--rank", "0"), traceID)

	home.With("TRACEPARENT=00-"+traceID+"-00f067aa0ba902b7-01").OK("run", "--name", "from-the-shell", "--", "true")
	contains(t, "the trace of a shell's job", home.Facts("--job", "from-the-shell")[0].TraceParent, traceID)
}

func TestEveryFactIsValidAgainstItsSchema(t *testing.T) {
	home := newHome(t, 2)
	home.Up("--fleet", "fleet.yaml", "--config", berthtest.Example("config.yaml"))
	home.Reading("value").OK("secret", "set", "TOKEN")
	gang := home.Submit("--nodes", "2", "--gpu", "8", "--secret", "TOKEN", "--command", "[ $NODE_RANK = 0 ] || exec sleep 600")
	home.AwaitJob(gang, "lose a task", func(job events.Job) bool { return len(job.Attempts) > 0 && job.Attempts[0].Tasks[0].Ended })
	queued := home.Submit("--nodes", "2", "--gpu", "8", "--", "false")
	berthtest.Await(t, "the matcher to pass it over", func() bool { return countOf(home.Facts("--job", queued), events.TypeJobWaiting) > 0 })
	home.OK("cancel", gang)
	home.Exits(1, "wait", queued)
	home.Exits(3, "submit", "--gpu", "9", "--", "true")
	home.OK("secret", "remove", "TOKEN")
	home.Exits(1, "secret", "remove", "TOKEN")

	types := map[string]bool{}
	for _, fact := range berthtest.DecodeLines[object](t, home.OK("events", "--all")) {
		types[fact["type"].(string)] = true
		hasFields(t, fact["type"].(string), fact, "specversion id source subject time traceparent")
		validate(t, home, fact["type"].(string), fact["data"])
	}
	for _, want := range []string{
		events.TypeJobAccepted, events.TypeJobRejected, events.TypeJobWaiting, events.TypeJobPlaced, events.TypeJobStarted,
		events.TypeJobCancelling, events.TypeTaskEnded, events.TypeAttemptStopping, events.TypeAttemptEnded, events.TypeJobFinished,
		events.TypeNodeReported, events.TypeSecretStored, events.TypeSecretRemoved, events.TypeRequestRejected,
		events.TypeSettingsChanged, events.TypeServiceStarted,
	} {
		equal(t, "a fact of the type "+want, types[want], true)
	}
}
