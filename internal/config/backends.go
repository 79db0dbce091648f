package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// Backend is one entry of the list "backends": a place where jobs can run, besides the hosts.
type Backend struct {
	Common
	// Settings has all of the entry's keys, in the struct of its kind.
	Settings KindSettings `json:"-"`

	// byKind has the entry decoded as each kind, until its own is known.
	byKind map[string]KindSettings
}

// Common has the keys that every backend takes.
type Common struct {
	Name         string   `json:"name" jsonschema:"what jobs, volumes and listings call the backend; up to 63 of a-z, 0-9 and -; required"`
	Kind         string   `json:"kind" jsonschema:"the kind of backend, which decides what other keys it takes; required"`
	Paid         bool     `json:"paid,omitempty" jsonschema:"only jobs that name the backend may use it; the default is true for a cloud, and otherwise false"`
	AllowedTeams []string `json:"allowed_teams,omitempty" jsonschema:"the only teams that may use a paid backend; absent: all"`
}

// CommonKeys lets a struct that embeds Common implement KindSettings.
func (c *Common) CommonKeys() *Common { return c }

// KindSettings is a pointer to a struct that embeds Common, and has one kind's own keys as fields with
// json tags. Kinds that share a key must give it the same type.
type KindSettings interface {
	CommonKeys() *Common
	// Check adds the faults of the entry at a field. It also resolves paths, which are relative to folder.
	Check(ps *document.Problems, field, folder string)
}

// Kind is what the settings need to know of a kind of backend.
type Kind struct {
	Name string
	// PaidByDefault is for clouds, where forgetting "paid" must not spend money.
	PaidByDefault bool
	// NewSettings returns empty settings to decode into.
	NewSettings func() KindSettings
	// CheckVolume says what is wrong with a volume on a backend of this kind, or returns "".
	CheckVolume func(events.Volume) string
}

// kindsByName is the kinds that a settings file may use.
type kindsByName map[string]Kind

// acceptKindKeys has each entry of "backends" take the keys of every kind. A key of the wrong kind then
// gets a better message than an unknown key would.
func acceptKindKeys(kinds []Kind) document.Extension {
	return func(target any) (more []any) {
		backend, ok := target.(*Backend)
		if !ok {
			return nil
		}
		backend.byKind = map[string]KindSettings{}
		for _, kind := range kinds {
			backend.byKind[kind.Name] = kind.NewSettings()
			more = append(more, backend.byKind[kind.Name])
		}
		return more
	}
}

func (kinds kindsByName) checkBackends(
	ps *document.Problems, backends []Backend, typed document.Positions, folder string,
) {
	taken := map[string]bool{}
	for i := range backends {
		backend := &backends[i]
		field := document.Element("backends", i)
		kind, known := kinds[backend.Kind]
		if !known {
			ps.Add(document.Child(field, "kind"), "%q is not a kind of backend; write %s",
				backend.Kind, kinds.suggest(backend.Kind))
			continue
		}
		if kind.PaidByDefault && !typed.Has(document.Child(field, "paid")) {
			backend.Paid = true
		}
		backend.Settings = backend.byKind[kind.Name]
		backend.byKind = nil
		*backend.Settings.CommonKeys() = backend.Common
		backend.Settings.Check(ps, field, folder)

		checkAllowedTeams(ps, document.Child(field, "allowed_teams"), backend.Common)
		kinds.checkName(ps, document.Child(field, "name"), backend.Common, taken)
		kinds.checkForeignKeys(ps, field, backend, typed)
	}
}

// suggest returns the kind that a name is a typo for, or else all the kinds that can be declared.
func (kinds kindsByName) suggest(typed string) string {
	names := slices.Sorted(maps.Keys(kinds))
	nearest := document.Nearest(typed, names)
	if nearest != "" {
		return nearest
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == events.HostsBackend })
	last := len(names) - 1
	if last > 0 {
		return strings.Join(names[:last], ", ") + " or " + names[last]
	}
	return strings.Join(names, "")
}

func checkAllowedTeams(ps *document.Problems, field string, backend Common) {
	if len(backend.AllowedTeams) > 0 && !backend.Paid {
		ps.Add(field, "only a paid backend is kept for some teams; add paid: true, or remove this")
	}
	for i, team := range backend.AllowedTeams {
		if !events.ValidName(team) {
			ps.Add(document.Element(field, i), "%.80q cannot name a team; use a-z, 0-9, _ and -", team)
		}
	}
}

func (kinds kindsByName) checkName(ps *document.Problems, field string, backend Common, taken map[string]bool) {
	name := backend.Name
	_, namesKind := kinds[name]
	switch {
	case !Matches(DNSLabel, name):
		ps.Add(field, "%q cannot name a backend; %s", name, DNSLabelAdvice)
	case namesKind && name != backend.Kind:
		ps.Add(field, "%s is the name of another kind of backend, so a job could not tell them apart; "+
			"choose another", name)
	case taken[name]:
		ps.Add(field, "two backends are called %s; rename one", name)
	}
	taken[name] = true
}

// checkForeignKeys refuses each key that belongs only to other kinds.
func (kinds kindsByName) checkForeignKeys(
	ps *document.Problems, field string, backend *Backend, typed document.Positions,
) {
	judged := document.Keys(backend.Settings)
	for _, other := range slices.Sorted(maps.Keys(kinds)) {
		for _, key := range document.Keys(kinds[other].NewSettings()) {
			at := document.Child(field, key)
			if typed.Has(at) && !slices.Contains(judged, key) {
				judged = append(judged, key)
				ps.Add(at, "this is for a backend of kind %s, not %s; remove it", other, backend.Kind)
			}
		}
	}
}

func (kinds kindsByName) checkVolumes(
	ps *document.Problems, volumes map[string]map[string]events.Volume, backends []Backend,
) {
	kindOf := map[string]string{events.HostsBackend: events.HostsBackend}
	for _, backend := range backends {
		kindOf[backend.Name] = backend.Kind
	}
	for _, name := range slices.Sorted(maps.Keys(volumes)) {
		if len(volumes[name]) == 0 {
			ps.Add("volumes."+name, "it is on no backend; say what it is on each backend that has it, "+
				"like {hosts: {path: /mnt/nfs}}")
		}
		for _, backend := range slices.Sorted(maps.Keys(volumes[name])) {
			field := "volumes." + name + "." + backend
			if kindOf[backend] == "" {
				ps.Add(field, "there is no backend %s; name hosts, or one of backends", backend)
				continue
			}
			check := kinds[kindOf[backend]].CheckVolume
			if check == nil {
				continue // the kind is unknown, which is a problem of its own
			}
			fault := check(volumes[name][backend])
			if fault != "" {
				ps.Add(field, "%s", fault)
			}
		}
	}
}

// FileType returns a struct type with every key of a settings file that may use these kinds. It is
// Settings with the kinds' keys added to each entry of "backends". The JSON Schema derives from it.
func FileType(kinds []Kind) reflect.Type {
	entry := keyedFields(nil, reflect.TypeFor[Common]())
	for _, kind := range kinds {
		entry = keyedFields(entry, reflect.TypeOf(kind.NewSettings()).Elem())
	}
	file := keyedFields(nil, reflect.TypeFor[Settings]())
	for i := range file {
		if file[i].Type == reflect.TypeFor[[]Backend]() {
			file[i].Type = reflect.SliceOf(reflect.StructOf(entry))
		}
	}
	return reflect.StructOf(file)
}

// keyedFields appends the fields of a struct, and of those that it embeds, whose keys are not there yet.
func keyedFields(fields []reflect.StructField, of reflect.Type) []reflect.StructField {
	keyOf := func(field reflect.StructField) string {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		return key
	}
	for _, field := range reflect.VisibleFields(of) {
		key := keyOf(field)
		listed := slices.ContainsFunc(fields, func(other reflect.StructField) bool { return keyOf(other) == key })
		if key != "" && key != "-" && !listed {
			name := fmt.Sprint(field.Name, len(fields)) // two kinds may use one Go name for different keys
			fields = append(fields, reflect.StructField{Name: name, Type: field.Type, Tag: field.Tag})
		}
	}
	return fields
}
