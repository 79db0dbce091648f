package state

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/berth/berth/internal/support/json"
)

// entryTable is entries as a snapshot has them: each key of Entry once, with a list of its values. Where all are
// the same, the list has only one, or none for zero. That is read several times faster than an object for each.
type entryTable []*Entry

// columnsType is a struct with a slice for each stored field of Entry, and columnFields the index of that field.
var columnsType, columnFields = func() (reflect.Type, []int) {
	var columns []reflect.StructField
	var fields []int
	for field := range reflect.TypeFor[Entry]().Fields() {
		if field.IsExported() {
			columns = append(columns,
				reflect.StructField{Name: field.Name, Type: reflect.SliceOf(field.Type), Tag: field.Tag})
			fields = append(fields, field.Index[0])
		}
	}
	return reflect.StructOf(columns), fields
}()

// MarshalJSON takes a table with at least one entry.
func (t entryTable) MarshalJSON() ([]byte, error) {
	columns := reflect.New(columnsType)
	for i, field := range columnFields {
		of := func(entry *Entry) reflect.Value { return reflect.ValueOf(entry).Elem().Field(field) }
		first, rows := of(t[0]), t
		if !slices.ContainsFunc(t[1:], func(entry *Entry) bool { return !isSame(of(entry), first) }) {
			if first.IsZero() {
				continue
			}
			rows = t[:1]
		}
		column := columns.Elem().Field(i)
		column.Set(reflect.MakeSlice(column.Type(), len(rows), len(rows)))
		for row, entry := range rows {
			column.Index(row).Set(of(entry))
		}
	}
	return json.Marshal(columns.Interface())
}

// isSame takes fields of Entry. It is several times faster than reflect.DeepEqual.
func isSame(a, b reflect.Value) bool {
	if texts, isList := a.Addr().Interface().(*[]string); isList {
		return slices.Equal(*texts, *b.Addr().Interface().(*[]string))
	}
	return a.Equal(b)
}

// UnmarshalJSONFrom also reads format level 1, which has a list of objects.
func (t *entryTable) UnmarshalJSONFrom(decoder *json.Decoder) error {
	if decoder.PeekKind() == '[' {
		return json.Decode(decoder, (*[]*Entry)(t))
	}
	columns := reflect.New(columnsType)
	if err := json.Decode(decoder, columns.Interface()); err != nil {
		return err
	}
	rows := 0
	for _, column := range columns.Elem().Fields() {
		rows = max(rows, column.Len())
	}
	*t = make(entryTable, rows)
	for row := range *t {
		(*t)[row] = &Entry{}
	}
	for i, field := range columnFields {
		column := columns.Elem().Field(i)
		values := column.Len()
		if values > 1 && values < rows {
			return fmt.Errorf("a table of %d jobs has %d of %s", rows, values, columnsType.Field(i).Name)
		}
		for row := 0; row < rows && values > 0; row++ {
			reflect.ValueOf((*t)[row]).Elem().Field(field).Set(column.Index(min(row, values-1)))
		}
	}
	return nil
}
