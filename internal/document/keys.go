package document

import (
	"reflect"
	"slices"
	"strings"
	"sync"
)

type structKeys struct {
	names   []string
	indexes [][]int
}

var keysByType sync.Map

// keysOf returns the keys of a struct type, in the order of its fields.
func keysOf(structType reflect.Type) structKeys {
	if keys, ok := keysByType.Load(structType); ok {
		return keys.(structKeys)
	}
	var keys structKeys
	for _, field := range reflect.VisibleFields(structType) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" && name != "-" {
			keys.names = append(keys.names, name)
			keys.indexes = append(keys.indexes, field.Index)
		}
	}
	keysByType.Store(structType, keys)
	return keys
}

// Keys lists the keys that decode into a struct, given a pointer to one.
func Keys(target any) []string { return slices.Clone(keysOf(reflect.TypeOf(target).Elem()).names) }

// keysOfAll lists the keys of several structs in order, each once.
func keysOfAll(structs []reflect.Value) (names []string) {
	for _, one := range structs {
		for _, name := range keysOf(one.Type()).names {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}
