package documenttest

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"

	"github.com/berth/berth/pkg/events"
)

// WantMeetsSchema checks a YAML text against the strict schema of a type.
func WantMeetsSchema(t *testing.T, of reflect.Type, text string) {
	t.Helper()
	encoded, err := events.StrictSchema(of, "test")
	var schema jsonschema.Schema
	var document any
	if err != nil || json.Unmarshal(encoded, &schema) != nil || yaml.Unmarshal([]byte(text), &document) != nil {
		t.Fatalf("the schema or the document cannot be read: %v", err)
	}
	resolved, err := schema.Resolve(nil)
	if err == nil {
		err = resolved.Validate(document)
	}
	if err != nil {
		t.Errorf("%v: %v", of, err)
	}
}
