package events_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/berth/berth/pkg/events"
)

func validate(t *testing.T, schemaName string, document []byte) error {
	t.Helper()
	encoded, err := events.Schema(schemaName)
	if err != nil {
		t.Fatal(err)
	}
	var schema jsonschema.Schema
	if err := json.Unmarshal(encoded, &schema); err != nil {
		t.Fatalf("%s: %v", schemaName, err)
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		t.Fatalf("%s: %v", schemaName, err)
	}
	var instance any
	if err := json.Unmarshal(document, &instance); err != nil {
		t.Fatalf("%s: %v", document, err)
	}
	return resolved.Validate(instance)
}

func TestEverySchemaResolvesAndWantsAnObject(t *testing.T) {
	for _, name := range events.SchemaNames() {
		if validate(t, name, []byte(`[]`)) == nil {
			t.Errorf("%s takes a list", name)
		}
	}
	if _, err := events.Schema("jobs"); err == nil || !strings.Contains(err.Error(), "the names are job, status") {
		t.Errorf("an unknown name gives %v", err)
	}
}

func TestWhatBerthWritesMeetsItsSchema(t *testing.T) {
	check := func(name string, data any) {
		if err := validate(t, name, marshal(t, data)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, data := range sampleData() {
		check((&events.Event{Data: data}).Type(), data)
	}
	check("status", events.Job{Spec: sampleSpec(), State: events.Queued})
	check("status", events.Job{StartedAt: new(sampleTime()), Attempts: []events.Attempt{{Tasks: sampleTasks(), Reason: &events.Reason{}}}})
	check("plan", events.Plan{Verdict: events.Never})
	check("plan", events.Plan{Verdict: events.Now, Start: new(sampleTime()), Tasks: sampleTasks(), Price: 1})
}

func TestFactSchemasAllowNewFieldsButNotWrongOnes(t *testing.T) {
	for document, valid := range map[string]bool{
		`{"name":"a","state":"failed","exit_code":null,"reason":{"code":"new","message":"","new":1},"new":1}`: true,
		`{"name":"a","state":"failed","exit_code":"1","reason":{"code":"","message":""}}`:                     false,
		`{"name":"a","exit_code":1,"reason":{"code":"","message":""}}`:                                        false,
	} {
		if err := validate(t, events.TypeJobFinished, []byte(document)); (err == nil) != valid {
			t.Errorf("%s: got %v, want valid to be %v", document, err, valid)
		}
	}
}

func TestJobSchemaTakesWhatPeopleType(t *testing.T) {
	for _, document := range []string{
		`{"image":"train:1"}`,
		`{"pools":[{"command":["sleep",5],"role":"evaluator"}]}`,
		`{"command":"x","resources":{"gpu":2,"min_vram":"80 GiB","min_cuda":12.4,"cpu":0.5,"memory":0,"disk":"1.5t"}}`,
		`{"command":"x","resources":{"gpu":["H100:8",0.5]},"env":{"A":1,"B":true},"reducers":"auto","time":"1-12:00:00","grace":"1m30s"}`,
		`{"command":"x","reducers":{"count":2,"command":"r","image":null},"max_price":2.5}`,
		`{"command":"x","image":null,"env":null,"nodes":null,"time":null,"done_when":null,"reducers":null,"resources":{"gpu":null,"cpu":null}}`,
	} {
		if err := validate(t, "job", []byte(document)); err != nil {
			t.Errorf("%s: %v", document, err)
		}
	}
}

func TestJobSchemaRefusesBadSpecs(t *testing.T) {
	for _, keys := range []string{
		`"comand":"x"`, `"nodes":0`, `"nodes":1.5`, `"priority":101`, `"retries":-1`, `"time":90`, `"time":"12:30"`, `"done_when":"any"`,
		`"reducers":"many"`, `"reducers":{"cuont":1}`, `"env":{"A":null}`, `"env":["A=1"]`, `"mounts":[{"volume":"v"}]`, `"pools":[{"role":"chief"}]`,
		`"resources":{"min_vram":80}`, `"resources":{"min_vram":"80"}`, `"resources":{"gpus":1}`, `"resources":{"gpu":-1}`, `"resources":{"cpu":-1}`,
	} {
		if validate(t, "job", []byte(`{"command":"x",`+keys+`}`)) == nil {
			t.Errorf("a spec with %s is valid", keys)
		}
	}
	for _, nothingToRun := range []string{`{}`, `{"command":null}`} {
		if validate(t, "job", []byte(nothingToRun)) == nil {
			t.Errorf("%s is valid", nothingToRun)
		}
	}
}
