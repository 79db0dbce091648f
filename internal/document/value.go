package document

import (
	"fmt"
)

type valueKind int

const (
	null valueKind = iota
	scalar
	list
	mapping
)

// Value is a YAML or JSON value whose scalars are still text.
type Value struct {
	Position
	kind    valueKind
	text    string // of a scalar; of a null, the way that it was spelled
	items   []*Value
	entries []entry
}

type entry struct {
	Position
	key   string
	value *Value
}

// These bounds are far above real use. They keep a hostile document cheap to refuse.
const (
	MaxDepth = 32
	// What aliases may add to a document, where each key and value costs its text and an overhead.
	maxAliasBytes      = 16 << 20
	aliasOverheadBytes = 32
	// A parsed value takes some hundred bytes, however short it is in the file. Each value has one of these
	// marks, so counting them bounds the memory before parsing.
	valueMarks    = ",:[{?-\n"
	maxValueMarks = 1_000_000
)

func tooDeep(at Position) error {
	return problemAt(at, "%v; check the brackets and the indentation", ErrTooDeep)
}

// ErrTooDeep names the limit on nesting.
var ErrTooDeep = fmt.Errorf("values are nested more than %d deep", MaxDepth)

func (v *Value) describe() string {
	return [...]string{null: "nothing", scalar: "a single value", list: "a list", mapping: "a mapping"}[v.kind]
}

// IsEmpty reports whether the document has no value at all.
func (v *Value) IsEmpty() bool { return v.kind == null }

// Has reports whether the value is a mapping with this key.
func (v *Value) Has(key string) bool { return v.lookup(key) != nil }

func (v *Value) lookup(key string) *entry {
	for i := range v.entries {
		if v.entries[i].key == key {
			return &v.entries[i]
		}
	}
	return nil
}

// Merge puts the keys of another mapping over this one. Nested mappings keep their other keys.
func (v *Value) Merge(changes *Value) {
	for _, e := range changes.entries {
		old := v.lookup(e.key)
		switch {
		case old == nil:
			v.entries = append(v.entries, e)
		case old.value.kind == mapping && e.value.kind == mapping:
			old.value.Merge(e.value)
		default:
			old.value = e.value
		}
	}
}

// Entry is one key of a mapping, at the position of the key.
type Entry struct {
	Position
	Key   string
	Value *Value
}

// Entries returns the keys of a mapping as they were typed, also repeated ones. Like Items and Scalar, it is for
// formats in which one key takes several shapes, which Decode cannot read.
func (v *Value) Entries() (entries []Entry, isMapping bool) {
	for _, e := range v.entries {
		entries = append(entries, Entry{e.Position, e.key, e.value})
	}
	return entries, v.kind == mapping
}

// Items returns the items of a list.
func (v *Value) Items() (items []*Value, isList bool) { return v.items, v.kind == list }
