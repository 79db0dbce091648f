package statetest

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Reload returns the state that a snapshot of this one gives.
func Reload(st *state.State) (*state.State, error) {
	var stored bytes.Buffer
	if err := st.Snapshot().Write(&stored); err != nil {
		return nil, err
	}
	loaded, err := state.Load(&stored)
	if err == nil {
		loaded.Rules = st.Rules
	}
	return loaded, err
}

// Difference names the first field in which two states differ, or is empty. It finds the fields by
// reflection, unexported ones too, so it notices one that the snapshot has left out.
func Difference(want, got *state.State) string {
	wantLines, gotLines := dump(want), dump(got)
	for _, line := range wantLines {
		if _, found := slices.BinarySearch(gotLines, line); !found {
			return "missing: " + line
		}
	}
	for _, line := range gotLines {
		if _, found := slices.BinarySearch(wantLines, line); !found {
			return "extra: " + line
		}
	}
	return ""
}

// dumper lists each value that is not zero with its path. Jobs, sites and reservations refer to
// each other, so each is listed once, and elsewhere only named.
type dumper struct {
	lines  []string
	listed map[any]bool
}

func dump(st *state.State) []string {
	d := &dumper{listed: map[any]bool{}}
	d.walk("state", reflect.ValueOf(st))
	slices.Sort(d.lines)
	return d.lines
}

func nameOf(value any) string {
	switch value := value.(type) {
	case *state.Job:
		return fmt.Sprint("job ", value.ID, " ", value.Members)
	case *state.Site:
		return fmt.Sprint("site ", value.Name, " ", value.IsOffer)
	case *state.Reservation:
		return "reservation " + value.ID
	case *state.EquivalenceClass:
		return "run of " + nameOf(value.First())
	case *state.Entry:
		return "entry " + value.ID
	case *state.Array:
		return "array " + value.ID
	case *state.Submission:
		return "submission " + value.ID
	}
	return ""
}

func (d *dumper) walk(path string, v reflect.Value) {
	if v.IsZero() || v.Type().PkgPath() == "weak" || path == "state.memo" { // a cache
		return
	}
	if path == "state.messages" { // each fold forgets its start in its own time
		return
	}
	if at, isTime := v.Interface().(time.Time); isTime {
		d.lines = append(d.lines, path+" = "+at.UTC().Format(time.RFC3339Nano))
		return
	}
	if indices, isSet := v.Interface().(events.Indices); isSet {
		d.lines = append(d.lines, path+" = "+indices.String())
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		name := nameOf(v.Interface())
		d.lines = append(d.lines, path+" -> "+name)
		if name == "" {
			d.walk(path, v.Elem())
		} else if !d.listed[v.Interface()] {
			d.listed[v.Interface()] = true
			d.walk(name, v.Elem())
		}
	case reflect.Interface:
		d.walk(path, v.Elem())
	case reflect.Struct:
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		for i := range v.NumField() {
			field := addressable.Field(i)
			readable := reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
			d.walk(path+"."+v.Type().Field(i).Name, readable)
		}
	case reflect.Slice:
		for i := range v.Len() {
			d.walk(fmt.Sprintf("%s[%d]", path, i), v.Index(i))
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			named := &dumper{listed: d.listed}
			named.walk("", key)
			own := slices.DeleteFunc(slices.Clone(named.lines), func(line string) bool {
				return line[0] != '.' && line[0] != ' '
			})
			d.lines = append(d.lines, slices.DeleteFunc(named.lines, func(line string) bool {
				return slices.Contains(own, line)
			})...)
			d.walk(path+"["+strings.Join(own, "")+"]", value)
		}
	default:
		d.lines = append(d.lines, fmt.Sprintf("%s = %v", path, v.Interface()))
	}
}
