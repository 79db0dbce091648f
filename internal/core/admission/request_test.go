package admission_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/pkg/events"
)

func TestEveryFormOfAnEventIsTheSameRequest(t *testing.T) {
	d := newDesk(t)
	event := submission("key 1", plainSpec)
	first := d.accept(userA, event)
	mislabelled := binaryHeader(events.TypeJobCancel, "other")
	mislabelled.Set("Content-Type", events.ContentType+"; charset=utf-8")
	overNATS := binaryHeader(events.TypeJobSubmit, "key 1")
	overNATS.Set("Ce-Datacontenttype", "application/json")
	overNATS.Set("Ce-Time", "")
	for name, form := range map[string]struct {
		header http.Header
		body   string
	}{
		"binary":                   {binaryHeader(events.TypeJobSubmit, "key 1"), plainSpec},
		"binary, percent-encoded":  {binaryHeader(events.TypeJobSubmit, "key%201"), plainSpec},
		"binary, as NATS has it":   {overNATS, plainSpec},
		"binary, with a BOM":       {binaryHeader(events.TypeJobSubmit, "key 1"), "\xEF\xBB\xBF" + plainSpec},
		"BOM, CRLF and tabs":       {nil, "\xEF\xBB\xBF" + strings.ReplaceAll(event, ", ", ",\r\n\t")},
		"content type over ce-ids": {mislabelled, event},
		"base64 data": {nil, strings.Replace(event, `"data": `+plainSpec,
			fmt.Sprintf(`"data_base64": %q`, base64.StdEncoding.EncodeToString([]byte(plainSpec))), 1)},
	} {
		if verdict := d.decide(userA, form.header, form.body); !verdict.Repeat || verdict.Fact.Subject != first.ID {
			t.Errorf("%s: got %s, want job %s again", name, d.text(verdict.Fact), first.ID)
		}
	}
}

func TestExtensionsArriveInBothModes(t *testing.T) {
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	entries := []string{"EDITOR=ed", "RAW=\xff\xfe\xfb", "NATS_PASSWORD=hidden", "NODE_RANK=3"}
	header := binaryHeader(events.TypeJobSubmit, "key")
	header.Set("Ce-Environment", events.EncodeEnvironment(entries))
	header.Set("Traceparent", parent)
	for _, request := range []*admission.Request{
		admission.Read(userA, header, []byte(plainSpec)),
		admission.Read(userA, nil, []byte(submission("key", plainSpec, inheriting(entries...), `"traceparent": "`+parent+`"`))),
	} {
		if !slices.Equal(request.Environment, entries[:2]) || request.TraceParent != parent {
			t.Errorf("got the environment %q and the parent %q", request.Environment, request.TraceParent)
		}
	}
}

var badRequests = []struct {
	name, body string
	code       events.Code
	mention    string
}{
	{"empty", "", events.CodeMalformed, "not JSON"},
	{"text", "run it", events.CodeMalformed, "not JSON"},
	{"bytes", "\x00\xff\xfe", events.CodeMalformed, "not JSON"},
	{"cut short", submission("k", plainSpec)[:40], events.CodeMalformed, "not JSON"},
	{"two events", submission("k", plainSpec) + submission("l", plainSpec), events.CodeMalformed, "not JSON"},
	{"deep", strings.Repeat("[", 100_000), events.CodeMalformed, "nested more than 32 deep"},
	{"batch", "[" + submission("k", plainSpec) + "]", events.CodeMalformed, "one event in each request"},
	{"null", "null", events.CodeMalformed, "specversion is missing"},
	{"bare spec", plainSpec, events.CodeMalformed, "specversion is missing"},
	{"blank id", submission(" ", plainSpec), events.CodeMalformed, "id is missing"},
	{"numeric id", strings.Replace(submission("k", plainSpec), `"k"`, "7", 1), events.CodeMalformed, "id is missing or is not a string"},
	{"long id", submission(strings.Repeat("k", 1025), plainSpec), events.CodeMalformed, "at most 1024 bytes"},
	{"no source", strings.Replace(submission("k", plainSpec), "source", "origin", 1), events.CodeMalformed, "source is missing"},
	{"old version", strings.Replace(submission("k", plainSpec), "1.0", "0.3", 1), events.CodeMalformed, `"0.3"`},
	{"bad source", strings.Replace(submission("k", plainSpec), `"source": "`, `"source": ":`, 1), events.CodeMalformed, "source is not a URI"},
	{"bad time", submission("k", plainSpec, `"time": "noon"`), events.CodeMalformed, "noon"},
	{"object as extension", submission("k", plainSpec, `"extra": {"a": 1}`), events.CodeMalformed, "CloudEvent"},
	{"numeric subject", submission("k", plainSpec, `"subject": 7`), events.CodeMalformed, "CloudEvent"},
	{"too large", submission("k", plainSpec) + strings.Repeat(" ", admission.MaxRequestBytes), events.CodeTooLarge, "1MB"},
	{"unknown type", structured("berth.job.launch.v1", "k", plainSpec), events.CodeUnknownType, events.TypeJobSubmit},
	{"a fact", structured(events.TypeJobFinished, "k", "{}"), events.CodeUnknownType, events.TypeJobFinished},
	{"null data", submission("k", "null"), events.CodeInvalidSpec, ""},
	{"list as data", submission("k", "[1]"), events.CodeInvalidSpec, ""},
	{"unknown key", submission("k", `{"command": "true", "nodez": 2}`), events.CodeInvalidSpec, "nodez"},
	{"no unit", submission("k", `{"command": "true", "resources": {"min_vram": 80}}`), events.CodeInvalidSpec, "min_vram"},
	{"bad environment", submission("k", plainSpec, `"environment": "?"`), events.CodeInvalid, "base64"},
	{"environment as a number", submission("k", plainSpec, `"environment": 7`), events.CodeMalformed, "base64"},
	{"cancel of nothing", structured(events.TypeJobCancel, "k", "{}"), events.CodeInvalid, "no job is named"},
	{"secret with a bad name", structured(events.TypeSecretSet, "k", `{"name": "a.b", "value": "v"}`), events.CodeInvalid, "name"},
	{"secret that berth sets", structured(events.TypeSecretSet, "k", `{"name": "MASTER_ADDR", "value": "v"}`), events.CodeInvalid, "name"},
}

func TestEveryBadRequestGetsARejection(t *testing.T) {
	for _, bad := range badRequests {
		t.Run(bad.name, func(t *testing.T) {
			d := newDesk(t)
			verdict := d.decide(userA, nil, bad.body)
			refusal := d.expectRefusal(verdict, bad.code, bad.mention)
			if verdict.Fact.Team != userA.Team || refusal.User != userA.User {
				t.Errorf("the rejection goes to %s/%s", verdict.Fact.Team, refusal.User)
			}
			d.accept(userA, submission("k", plainSpec)) // it has used up no key
		})
	}
}

func TestBinaryEventLacksAnAttribute(t *testing.T) {
	d := newDesk(t)
	header := binaryHeader(events.TypeJobSubmit, "k")
	header.Del("Ce-Source")
	verdict := d.decide(userA, header, plainSpec)
	d.expectRefusal(verdict, events.CodeMalformed, "source is missing")
	if verdict.Fact.CausationID != "k" {
		t.Errorf("the cause is %q, want the request's ID", verdict.Fact.CausationID)
	}
}

// Verdicts are stored and shown to the whole team.
func TestNoVerdictQuotesASecretOrAnEnvironment(t *testing.T) {
	const hidden = "swordfish"
	environment := inheriting("TOKEN=" + hidden)
	set := func(data string, more ...string) string { return structured(events.TypeSecretSet, "k", data, more...) }
	good := `{"name": "TOKEN", "value": "` + hidden + `"}`
	for name, body := range map[string]string{
		"stored secret":        set(good),
		"accepted job":         submission("k", plainSpec, environment),
		"misspelt key":         set(`{"name": "TOKEN", "valeu": "` + hidden + `"}`),
		"value as key":         set(`{"` + hidden + `": "TOKEN"}`),
		"value in the name":    set(`{"name": "TOKEN=` + hidden + `", "value": ""}`),
		"value in a list":      set(`{"name": "TOKEN", "value": ["` + hidden + `"]}`),
		"value with a NUL":     set(`{"name": "TOKEN", "value": "` + hidden + `\u0000"}`),
		"value too long":       set(`{"name": "TOKEN", "value": "` + strings.Repeat(hidden, 20_000) + `"}`),
		"cut short":            strings.TrimSuffix(set(good), "}"),
		"bad attribute":        set(good, `"subject": 7`),
		"not JSON data":        set(good, `"datacontenttype": "text/plain"`),
		"misspelt type":        structured("berth.secret.put.v1", "k", good),
		"removal with a value": structured(events.TypeSecretRemove, "k", good),
		"secret as a job":      submission("k", good),
		"misspelt data":        strings.Replace(set(good), `"data"`, `"payload"`, 1),
		"bad spec":             submission("k", "{}", environment),
		"never fits":           submission("k", `{"command": "true", "nodes": 9}`, environment),
		"attribute beside it":  submission("k", plainSpec, environment, `"time": 7`),
		"not encoded":          submission("k", plainSpec, `"environment": "TOKEN=`+hidden+`"`),
		"as an object":         submission("k", plainSpec, `"environment": {"TOKEN": "`+hidden+`"}`),
		"as a list":            submission("k", plainSpec, `"environment": ["TOKEN=`+hidden+`"]`),
		"entry without a name": submission("k", plainSpec, inheriting(hidden)),
	} {
		d := newDesk(t)
		text := d.text(d.decide(userA, nil, body).Fact)
		if strings.Contains(text, hidden) || strings.Contains(text, events.EncodeEnvironment([]string{"TOKEN=" + hidden})) {
			t.Errorf("%s: the verdict quotes it: %.600s", name, text)
		}
	}
}

func TestBatchHoldsOneTypeAndEachKeyOnce(t *testing.T) {
	cancel := structured(events.TypeJobCancel, "c", `{"id": "x"}`)
	secret := structured(events.TypeSecretSet, "s", `{"name": "A", "value": "v"}`)
	a, b := submission("a", plainSpec), submission("b", plainSpec)
	for name, test := range map[string]struct {
		bodies []string
		want   int
	}{
		"distinct keys and junk":   {[]string{a, "junk", "junk", b}, 4},
		"a repeat must see it":     {[]string{a, b, a}, 2},
		"a cancel must see it":     {[]string{a, cancel}, 1},
		"a job must see a secret":  {[]string{secret, secret, a}, 2},
		"cancels go with the like": {[]string{cancel, structured(events.TypeJobCancel, "d", `{"id": "y"}`), b}, 2},
	} {
		first, keys, size := admission.Read(userA, nil, []byte(test.bodies[0])), map[string]bool{}, 0
		for size < len(test.bodies) && admission.Read(userA, nil, []byte(test.bodies[size])).Joins(first, keys) {
			size++
		}
		if size != test.want {
			t.Errorf("%s: the batch has %d, want %d", name, size, test.want)
		}
	}
}

// FuzzRead demands a verdict that the log can take, since one that it cannot would stop intake.
func FuzzRead(f *testing.F) {
	for _, bad := range badRequests {
		if len(bad.body) < 1000 {
			f.Add("", bad.body)
		}
	}
	f.Add("", submission("k", `{"command": ["a"], "nodes": 2, "resources": {"gpu": "L4:0.5"}, "env": {"A": "b"}}`, inheriting("A=b")))
	f.Add(events.TypeJobSubmit, `{"command": "a", "pools": [{"resources": {"gpu": [1, "L4:2"]}}, {"role": "reducer"}], "time": "1h"}`)
	f.Add(events.TypeJobCancel, `{"id": "job"}`)
	f.Add(events.TypeSecretSet, `{"name": "A", "value": "b", "shared": true}`)
	f.Add(events.TypeSecretRemove, `{"name": "A"}`)
	f.Fuzz(func(t *testing.T, binaryType, body string) {
		var header http.Header
		if binaryType != "" {
			header = binaryHeader(binaryType, "k")
		}
		d := newDesk(t)
		first := d.decide(userA, header, body).Fact
		if first.Noun() == "" || first.Subject == "" || first.Team != userA.Team {
			t.Fatalf("the verdict has no subject in the log: %s", d.text(first))
		}
		again := d.decide(userA, header, body)
		if again.Fact.Type() != first.Type() || again.Repeat != (first.Type() == events.TypeJobAccepted) {
			t.Fatalf("got %s, and then %s", d.text(first), d.text(again.Fact))
		}
	})
}
