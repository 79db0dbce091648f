package cli

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

var update = flag.Bool("update", false, "write the manual's generated pages anew")

const generatedNote = "This page is generated from the code by `go test ./internal/cli -update`.\n\n"

func TestTheReferenceIsThatOfTheCode(t *testing.T) {
	for name, want := range map[string]string{
		"commands.md": commandsPage(),
		"spec.md": "# Spec keys\n\n" + generatedNote +
			"[Running jobs](../guides/jobs.md) explains how to write the values.\n\n" + keysOf(t, "job") +
			"\n## A reservation\n\n" + keysOf(t, "berth.reservation.create.v1"),
		"settings.md": "# Settings\n\n" + generatedNote +
			"[Running berth](../operating/running.md#settings) says where the file is.\n\n" + settingsKeys(t) +
			"\n## A fleet file\n\n" + keysOf(t, "fleet"),
	} {
		path := filepath.Join("..", "..", "docs", "reference", name)
		if *update {
			if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := os.ReadFile(path); string(got) != want {
			t.Errorf("%s is out of date (%v); run: go test ./internal/cli -update", path, err)
		}
	}
}

func commandsPage() string {
	root := (&app{console.New(console.System{})}).root()
	var index, sections strings.Builder
	for _, group := range root.Groups() {
		fmt.Fprintf(&index, "\n| %s | |\n|---|---|\n", strings.TrimSuffix(group.Title, ":"))
		for _, command := range root.Commands() {
			if command.GroupID == group.ID {
				fmt.Fprintf(&index, "| [`%s`](#berth-%[1]s) | %s |\n", command.Name(), command.Short)
				describeCommand(&sections, command)
			}
		}
	}
	return "# Commands\n\n" + generatedNote + "Every command also takes `--json` and `--help`.\n" + index.String() + sections.String()
}

func describeCommand(to *strings.Builder, command *cobra.Command) {
	fmt.Fprintf(to, "\n## %s\n\n%s.\n", command.CommandPath(), command.Short)
	for _, child := range command.Commands() {
		describeCommand(to, child)
	}
	if command.HasSubCommands() {
		return
	}
	parts := []string{command.UseLine(), command.Example, command.Long, command.NonInheritedFlags().FlagUsages()}
	text := ""
	for _, part := range parts {
		if part != "" {
			text += strings.TrimRight(part, "\n") + "\n\n"
		}
	}
	fmt.Fprintf(to, "\n```\n%s\n```\n", strings.TrimSpace(text))
}

// settingsKeys lists the keys of each kind of backend apart, which the schema of the whole file has in one object.
func settingsKeys(t *testing.T) string {
	settings, common := schemaNamed(t, "settings"), schemaOf(t, &config.Common{})
	settings.Properties["backends"].Items = common
	text := tableOf(t, settings)
	for _, kind := range stack.Kinds {
		own := schemaOf(t, kind.NewSettings())
		maps.DeleteFunc(own.Properties, func(key string, _ *jsonschema.Schema) bool { return common.Properties[key] != nil })
		if len(own.Properties) > 0 {
			text += "\n## Kind " + kind.Name + "\n\nAn entry of `backends` of this kind also takes these keys.\n\n" + tableOf(t, own)
		}
	}
	return text
}

func schemaOf(t *testing.T, pointer any) (schema *jsonschema.Schema) {
	data, err := events.StrictSchema(reflect.TypeOf(pointer).Elem(), "")
	if err := errors.Join(err, json.Unmarshal(data, &schema)); err != nil {
		t.Fatal(err)
	}
	return schema
}

func keysOf(t *testing.T, name string) string { return tableOf(t, schemaNamed(t, name)) }

func schemaNamed(t *testing.T, name string) *jsonschema.Schema {
	var printed strings.Builder
	var schema jsonschema.Schema
	code := Main(t.Context(), []string{"schema", name}, console.System{Out: &printed, Err: &printed})
	if err := json.Unmarshal([]byte(printed.String()), &schema); err != nil || code != 0 {
		t.Fatalf("berth schema %s: %v: %s", name, err, &printed)
	}
	return &schema
}

func tableOf(t *testing.T, schema *jsonschema.Schema) string {
	table := &keyTable{t: t, listed: map[string]string{}}
	table.add("", schema)
	return "| Key | Meaning |\n|---|---|\n" + table.rows
}

type keyTable struct {
	t    *testing.T
	rows string
	// listed has the place of each set of keys, so that one which recurs is listed once.
	listed map[string]string
}

// objectIn finds the keys below a value, and how the path goes on to them.
func objectIn(schema *jsonschema.Schema) (object *jsonschema.Schema, step string) {
	switch {
	case schema == nil:
		return nil, ""
	case len(schema.Properties) > 0:
		return schema, "."
	}
	if object, step := objectIn(schema.Items); object != nil {
		return object, "[]" + step
	}
	if object, step := objectIn(schema.AdditionalProperties); object != nil {
		return object, ".NAME" + step
	}
	for _, choice := range slices.Concat(schema.AnyOf, schema.OneOf) {
		if object, step := objectIn(choice); object != nil {
			return object, step
		}
	}
	return nil, ""
}

func (k *keyTable) add(prefix string, object *jsonschema.Schema) {
	keys := slices.Sorted(maps.Keys(object.Properties))
	hasKeys := func(key string) int {
		if inner, _ := objectIn(object.Properties[key]); inner != nil && key != "resources" {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(keys, func(a, b string) int { return hasKeys(a) - hasKeys(b) })
	for _, key := range keys {
		if key == "$schema" {
			continue
		}
		path, meaning := prefix+key, object.Properties[key].Description
		if meaning == "" {
			k.t.Errorf("%s has no jsonschema tag that says what it does", path)
		}
		inner, step := objectIn(object.Properties[key])
		if inner != nil {
			keys, _ := json.Marshal(inner.Properties)
			if first := k.listed[string(keys)]; first != "" {
				meaning, inner = meaning+"; with the keys of `"+first+"`", nil
			} else {
				k.listed[string(keys)] = path
			}
		}
		k.rows += fmt.Sprintf("| `%s` | %s |\n", path, strings.ReplaceAll(meaning, "|", `\|`))
		if inner != nil {
			k.add(path+step, inner)
		}
	}
}
