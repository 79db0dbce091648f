package api

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

type object = map[string]any

// schemas collects the named schemas of a document, and the first error in making them.
type schemas struct {
	named object
	err   error
}

func ref(kind, name string) object { return object{"$ref": "#/components/" + kind + "/" + name} }

func text(description string) object { return object{"type": "string", "description": description} }

// of describes a Go type. Its structs go by their names, so that a generated client has those too.
func (s *schemas) of(t reflect.Type) object {
	data, err := events.OpenSchema(t)
	var schema object
	s.err = cmp.Or(s.err, err, json.Unmarshal(data, &schema))
	if s.err != nil {
		return nil
	}
	delete(schema, "$schema")
	return s.hoist(t, schema)
}

func (s *schemas) hoist(t reflect.Type, schema object) object {
	t = bare(t)
	if t == reflect.TypeFor[events.Event]() {
		return s.anyOf("Fact", events.FactTypes())
	}
	for _, key := range []string{"items", "additionalProperties"} {
		inner, has := schema[key].(object)
		if has && (t.Kind() == reflect.Slice || t.Kind() == reflect.Map) {
			schema[key] = s.hoist(t.Elem(), inner)
		}
	}
	properties, has := schema["properties"].(object)
	if !has || t.Name() == "" {
		return schema
	}
	for name, field := range jsonFields(t) {
		if property, has := properties[name].(object); has {
			properties[name] = s.hoist(field, property)
		}
	}
	use := ref("schemas", t.Name())
	types, _ := schema["type"].([]any)
	choices := []object{use}
	for _, other := range types {
		if other != "object" {
			choices = append(choices, object{"type": other})
		}
	}
	if len(choices) > 1 {
		use = object{"anyOf": choices}
	}
	if description, has := schema["description"]; has {
		use["description"] = description
	}
	schema["type"] = "object"
	delete(schema, "description")
	if s.named[t.Name()] == nil {
		s.named[t.Name()] = schema
	}
	return use
}

// event describes a structured CloudEvent of one type.
func (s *schemas) event(eventType string) object {
	if s.named[eventType] != nil {
		return ref("schemas", eventType)
	}
	required := []string{"specversion", "id", "source", "type", "data"}
	properties := object{
		"specversion":               object{"type": "string", "const": "1.0"},
		"type":                      object{"type": "string", "const": eventType},
		"id":                        text("with source, a request's idempotency key"),
		"source":                    text("who sent it"),
		"subject":                   text("the job, node or other thing that it is about"),
		"time":                      object{"type": "string", "format": "date-time"},
		"datacontenttype":           text("application/json"),
		events.ExtensionTraceParent: text("W3C trace context"),
		"data":                      s.of(reflect.TypeOf(events.NewData(eventType)).Elem()),
	}
	if slices.Contains(events.FactTypes(), eventType) {
		required = append(required, "time", events.ExtensionTeam)
		maps.Copy(properties, object{
			events.ExtensionTeam:        text("whose fact it is; capacity is under fleet"),
			events.ExtensionCausationID: text("the ID of the event that led to it"),
			events.ExtensionSequence:    text("in a tail: its place in the log, in decimal"),
		})
	}
	s.named[eventType] = object{"type": "object", "required": required, "properties": properties}
	return ref("schemas", eventType)
}

func (s *schemas) anyOf(name string, eventTypes []string) object {
	var choices []object
	for _, eventType := range eventTypes {
		choices = append(choices, s.event(eventType))
	}
	s.named[name] = object{"oneOf": choices}
	return ref("schemas", name)
}

// failure is the answer to a query that is refused.
func (s *schemas) failure() object {
	s.named["Failure"] = object{
		"type":       "object",
		"required":   []string{"error"},
		"properties": object{"error": s.of(reflect.TypeFor[events.Refusal]())},
	}
	return ref("schemas", "Failure")
}

// verdictsOn lists the facts that can answer any of these requests.
func verdictsOn(requestTypes ...string) []string {
	all := []string{events.TypeJobRejected, events.TypeRequestRejected}
	for _, request := range requestTypes {
		all = append(all, admission.VerdictTypes(request)...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
