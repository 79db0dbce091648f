package events

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/berth/berth/internal/support/json"

	"github.com/google/jsonschema-go/jsonschema"
)

// SchemaNames lists what Schema can describe: job (the spec), status, plan and reservation
// (the answers to those queries), and the data of each event type.
func SchemaNames() []string {
	names := []string{"job", "status", "plan", "reservation"}
	for _, k := range eventKinds {
		names = append(names, k.eventType)
	}
	return names
}

// Schema returns the JSON Schema with one of the SchemaNames.
func Schema(name string) (json.RawMessage, error) {
	switch name {
	case "job", TypeJobSubmit:
		return SchemaOf[JobSpec]("berth job spec")
	case "status":
		return buildSchema(reflect.TypeFor[Job](), "berth job status", true)
	case "reservation":
		return buildSchema(reflect.TypeFor[Reservation](), "berth reservation status", true)
	case "plan":
		return buildSchema(reflect.TypeFor[Plan](), "berth plan", true)
	}
	for _, k := range eventKinds {
		if k.eventType == name {
			return buildSchema(k.data.Elem(), name, k.noun != "")
		}
	}
	return nil, fmt.Errorf("there is no schema %q; the names are %s", name, strings.Join(SchemaNames(), ", "))
}

// SchemaOf returns a strict JSON Schema for a type that is built from this package's values.
func SchemaOf[T any](title string) (json.RawMessage, error) {
	return buildSchema(reflect.TypeFor[T](), title, false)
}

// StrictSchema is SchemaOf for a type that is made at run time.
func StrictSchema(of reflect.Type, title string) (json.RawMessage, error) {
	return buildSchema(of, title, false)
}

// OpenSchema is SchemaOf for what berth writes: it allows the keys that later releases add.
func OpenSchema(of reflect.Type) (json.RawMessage, error) { return buildSchema(of, "", true) }

// buildSchema leaves objects open where berth is the writer, since later releases add fields.
func buildSchema(root reflect.Type, title string, open bool) (json.RawMessage, error) {
	options := &jsonschema.ForOptions{TypeSchemas: valueSchemas()}
	if open {
		options.TypeSchemas[reflect.TypeFor[Role]()].Enum = []any{Worker, Reducer, Evaluator, Stager}
	}
	reducers, err := jsonschema.For[plainReducers](options)
	if err != nil {
		return nil, err
	}
	options.TypeSchemas[reflect.TypeFor[Reducers]()] = &jsonschema.Schema{
		AnyOf: []*jsonschema.Schema{{Enum: []any{"auto"}}, {Type: "integer", Minimum: new(0.0)}, reducers},
	}
	member, err := jsonschema.For[plainArrayMember](options)
	if err != nil {
		return nil, err
	}
	member.Type = ""
	member.Types = []string{"string", "integer", "object"}
	options.TypeSchemas[reflect.TypeFor[ArrayMember]()] = member
	schema, err := jsonschema.ForType(root, options)
	if err != nil {
		return nil, err
	}
	relax(schema, open)
	if root == reflect.TypeFor[JobSpec]() {
		for _, key := range []string{"command", "image", "pools"} {
			notNull := map[string]*jsonschema.Schema{key: {Not: &jsonschema.Schema{Type: "null"}}}
			schema.AnyOf = append(schema.AnyOf, &jsonschema.Schema{Required: []string{key}, Properties: notNull})
		}
		schema.Properties["priority"].Minimum = new(0.0)
		schema.Properties["priority"].Maximum = new(100.0)
		schema.Properties["nodes"].Minimum = new(1.0)
		schema.Properties["retries"].Minimum = new(0.0)
	}
	schema.Schema = "https://json-schema.org/draft/2020-12/schema"
	schema.Title = title
	return json.MarshalIndent(schema)
}

// relax lets every optional key be null, which reads as absent. With open, it also allows
// keys that this release does not know.
func relax(schema *jsonschema.Schema, open bool) {
	if schema == nil {
		return
	}
	if open && schema.Properties != nil {
		schema.AdditionalProperties = nil
	}
	for key, property := range schema.Properties {
		relax(property, open)
		if !slices.Contains(schema.Required, key) {
			allowNull(property)
		}
	}
	for _, alternative := range schema.AnyOf {
		relax(alternative, open)
	}
	relax(schema.Items, open)
	relax(schema.AdditionalProperties, open)
}

// allowNull copies what it extends, since clones of a schema share their lists.
func allowNull(schema *jsonschema.Schema) {
	switch {
	case schema.Type != "":
		schema.Type, schema.Types = "", []string{"null", schema.Type}
	case schema.Types != nil && !slices.Contains(schema.Types, "null"):
		schema.Types = append([]string{"null"}, schema.Types...)
	case schema.Enum != nil:
		schema.Enum = append(slices.Clip(schema.Enum), nil)
	case schema.AnyOf != nil:
		schema.AnyOf = append(slices.Clip(schema.AnyOf), &jsonschema.Schema{Type: "null"})
	}
}

// valueSchemas describes the types whose JSON differs from their Go form.
func valueSchemas() map[reflect.Type]*jsonschema.Schema {
	const number = `[0-9]*\.?[0-9]+`
	scalar := func(types ...string) *jsonschema.Schema { return &jsonschema.Schema{Types: types} }
	anyText := func() *jsonschema.Schema { return scalar("string", "number", "boolean") }
	// Zero is the one amount that needs no unit.
	withUnit := func(pattern string) *jsonschema.Schema {
		return &jsonschema.Schema{
			Types:   []string{"string", "number"},
			Pattern: `^(0|` + pattern + `)$`,
			Minimum: new(0.0),
			Maximum: new(0.0),
		}
	}
	decimal := func() *jsonschema.Schema {
		return &jsonschema.Schema{Types: []string{"number", "string"}, Pattern: `^` + number + `$`, Minimum: new(0.0)}
	}
	size := number + ` ?([KkMmGgTtPp][Ii]?[Bb]?|[Bb])`
	duration := `(` + number + ` ?([Mm][Ss]|[DdHhMmSs]) ?)+|[0-9]+(:[0-5]?[0-9]){2}|[0-9]+-[0-9]+(:[0-5]?[0-9]){1,2}`
	return map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[Size]():     withUnit(size),
		reflect.TypeFor[VRAM]():     withUnit(size),
		reflect.TypeFor[Duration](): withUnit(duration),
		reflect.TypeFor[Cores]():    decimal(),
		reflect.TypeFor[Price]():    decimal(),
		reflect.TypeFor[Version](): {
			Types:   []string{"string", "number"},
			Pattern: `^[0-9]+(\.[0-9]+)?$`,
			Minimum: new(0.0),
		},
		reflect.TypeFor[GPUChoices](): {
			Types:   []string{"string", "number", "array"},
			Items:   scalar("string", "number"),
			Minimum: new(0.0),
		},
		reflect.TypeFor[GPUChoice]():         scalar("string", "number"),
		reflect.TypeFor[Command]():           {Types: []string{"string", "boolean", "array"}, Items: anyText()},
		reflect.TypeFor[map[string]string](): {Type: "object", AdditionalProperties: anyText()},
		reflect.TypeFor[[]byte]():            {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[Event]():             {Type: "object"},
		reflect.TypeFor[Role]():              {Enum: []any{Worker, Reducer, Evaluator}},
		reflect.TypeFor[OnTimeLimit]():       {Enum: []any{FailOnTimeLimit, RequeueOnTimeLimit}},
		reflect.TypeFor[Processes]():         {Types: []string{"string", "integer"}, Minimum: new(1.0)},
		reflect.TypeFor[Warn]():              {Type: "string"},
		reflect.TypeFor[Indices]():           {Type: "string"},
		reflect.TypeFor[Sweep](): {
			Type:                 "object",
			AdditionalProperties: &jsonschema.Schema{Type: "array", Items: anyText()},
		},
		reflect.TypeFor[json.RawMessage](): {Type: "object"},
		reflect.TypeFor[DoneWhen]():        {Enum: []any{DoneWhenAll, DoneWhenChief}},
	}
}
