package api

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// Read turns a URL's path and parameters into the query's JSON.
func (q Query) Read(r *http.Request) ([]byte, error) {
	fields := map[string]any{}
	if name := q.pathParameter(); name != "" {
		fields[name] = r.PathValue(name)
	}
	// URL.Query would drop what it cannot read, and with it a filter.
	given, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, fmt.Errorf("the URL's parameters cannot be read: %w", err)
	}
	var known []string
	for _, p := range q.Parameters {
		known = append(known, p.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		at := slices.Index(known, name)
		if at < 0 {
			return nil, fmt.Errorf("the parameter %.40q is not known here; the known ones are: %s", name,
				cmp.Or(strings.Join(known, ", "), "none"))
		} else if given.Get(name) == "" && (name == "job" || given.Has("for")) {
			return nil, fmt.Errorf("the parameter %s is empty; leave it out for every job", name)
		}
		p := q.Parameters[at]
		if len(given[name]) > 1 && q.typeOf(p) != "array" {
			return nil, fmt.Errorf("the parameter %s is given %d times, and takes one value", name, len(given[name]))
		}
		if p.Field == "jobs" { // a reference may have commas of its own
			fields[p.Field] = given[name]
			continue
		}
		fields[p.field()], err = parse(q.typeOf(p), given[name])
		if err != nil {
			return nil, fmt.Errorf("the parameter %s cannot be %.80q", name, given.Get(name))
		}
	}
	return json.Marshal(fields)
}

func (q Query) pathParameter() string {
	_, rest, _ := strings.Cut(q.Path, "{")
	name, _, _ := strings.Cut(rest, "}")
	return strings.TrimSuffix(name, "...")
}

func (p Parameter) field() string { return cmp.Or(p.Field, p.Name) }

// typeOf is the JSON type of a parameter's value.
func (q Query) typeOf(p Parameter) string {
	asks := q.Asks
	if q.Name == events.QueryEvents {
		asks = reflect.TypeFor[Tail]()
	}
	t := bare(jsonFields(asks)[p.field()])
	switch {
	case t.Kind() == reflect.String || t == reflect.TypeFor[events.Duration]():
		return "string"
	case t.Kind() == reflect.Bool:
		return "boolean"
	case t.Kind() == reflect.Slice:
		return "array"
	}
	return "integer"
}

func parse(jsonType string, texts []string) (any, error) {
	switch jsonType {
	case "boolean":
		return strconv.ParseBool(cmp.Or(texts[0], "true"))
	case "integer":
		return strconv.ParseUint(texts[0], 10, 63)
	case "array":
		return strings.FieldsFunc(strings.Join(texts, ","), func(r rune) bool { return r == ',' }), nil
	}
	return texts[0], nil
}

// jsonFields gives the types of a struct's fields by their names in JSON.
func jsonFields(t reflect.Type) map[string]reflect.Type {
	fields, depth := map[string]reflect.Type{}, map[string]int{}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		known, found := depth[name]
		if name != "" && (!found || len(field.Index) < known) {
			fields[name], depth[name] = field.Type, len(field.Index)
		}
	}
	return fields
}

func bare(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
