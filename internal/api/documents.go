package api

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// DocumentsPath, a document's name and .json are where the gateway serves it.
const DocumentsPath = "/v1/schemas/"

// DocumentNames lists what Document has.
func DocumentNames() []string {
	return slices.Insert(events.SchemaNames(), 1, "fleet", "settings", "teams", "openapi", "asyncapi")
}

// made keeps each document, since anyone may ask for one.
var made sync.Map

// Document returns a JSON Schema, or the OpenAPI or the AsyncAPI document.
// The kinds of backend are for the schema of the settings, and are the same in every call.
func Document(name string, kinds []config.Kind) (json.RawMessage, error) {
	if names := DocumentNames(); !slices.Contains(names, name) {
		return nil, fmt.Errorf("there is no schema %.80q; the names are %s", name, strings.Join(names, ", "))
	}
	once, _ := made.LoadOrStore(name,
		sync.OnceValues(func() (json.RawMessage, error) { return makeDocument(name, kinds) }))
	return once.(func() (json.RawMessage, error))()
}

func makeDocument(name string, kinds []config.Kind) (json.RawMessage, error) {
	switch name {
	case "fleet":
		return events.SchemaOf[config.Fleet]("berth fleet file")
	case "settings":
		return events.StrictSchema(config.FileType(kinds), "berth settings")
	case "teams":
		return events.SchemaOf[config.TeamsFile]("berth sim teams file")
	case "openapi":
		return withSchemas(openAPI)
	case "asyncapi":
		return withSchemas(asyncAPI)
	}
	return events.Schema(name)
}

func withSchemas(describe func(*schemas) object) (json.RawMessage, error) {
	s := &schemas{named: object{}}
	document := describe(s)
	if s.err != nil {
		return nil, s.err
	}
	document["components"].(object)["schemas"] = s.named
	return json.MarshalIndent(document)
}

func info(description string) object {
	return object{
		"title":   "berth",
		"version": "1",
		"license": object{"name": "Apache-2.0"},
		"description": description + " Within version 1, fields and types are only added: ignore those that you do " +
			"not know. berth refuses a key that it does not know in a request's data.",
	}
}
