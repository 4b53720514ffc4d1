package settings

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// A Place is a value of a JSON document, with what json.Unmarshal would read it into.
type Place struct {
	// Path is such as tiers[0].price, with the struct's own spelling of each field.
	Path  string
	Value any
	// Type is nil under a key that its struct has no field for.
	Type reflect.Type
	// Key is as written, and Fields has the keys that its struct knows. Both are empty outside a struct.
	Key    string
	Fields []string
}

// Walk visits a decoded JSON value that is meant for a T, and then what is in it, with keys in sorted order. It does
// not look into a value of the wrong kind, which decoding reports, nor into one whose type decodes itself.
func Walk[T any](value any, path string) iter.Seq[Place] {
	return func(yield func(Place) bool) {
		walker{yield, map[reflect.Type]fields{}}.walk(Place{Path: path, Value: value, Type: reflect.TypeFor[T]()})
	}
}

type walker struct {
	yield   func(Place) bool
	structs map[reflect.Type]fields
}

func (w walker) walk(at Place) (goOn bool) {
	for at.Type != nil && at.Type.Kind() == reflect.Pointer {
		at.Type = at.Type.Elem()
	}
	if !w.yield(at) {
		return false
	}
	list, _ := at.Value.([]any)
	object, _ := at.Value.(map[string]any)
	if len(list)+len(object) == 0 || at.Type == nil || reflect.PointerTo(at.Type).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return true
	}
	switch at.Type.Kind() {
	case reflect.Slice, reflect.Array:
		for i, item := range list {
			if !w.walk(Place{Path: fmt.Sprintf("%s[%d]", at.Path, i), Value: item, Type: at.Type.Elem()}) {
				return false
			}
		}
	case reflect.Map, reflect.Struct:
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if !w.walk(w.under(at, key, object[key])) {
				return false
			}
		}
	}
	return true
}

func (w walker) under(at Place, key string, value any) Place {
	if at.Type.Kind() == reflect.Map {
		return Place{Path: fmt.Sprintf("%s[%.80q]", at.Path, key), Value: value, Type: at.Type.Elem()}
	}
	known, seen := w.structs[at.Type]
	if !seen {
		known = fieldsOf(at.Type)
		w.structs[at.Type] = known
	}
	inner := Place{Value: value, Key: key, Fields: known.names}
	// The decoder matches keys in the same way.
	if i := slices.IndexFunc(known.names, func(name string) bool { return strings.EqualFold(name, key) }); i >= 0 {
		key, inner.Type = known.names[i], known.types[i]
	}
	inner.Path = strings.TrimPrefix(fmt.Sprintf("%s.%.60s", at.Path, key), ".")
	return inner
}

type fields struct {
	names []string
	types []reflect.Type
}

// fieldsOf takes in the fields of an embedded struct only if that has no name of its own.
func fieldsOf(t reflect.Type) (all fields) {
	var named [][]int
	for _, field := range reflect.VisibleFields(t) {
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		isInside := func(outer []int) bool {
			return len(outer) < len(field.Index) && slices.Equal(outer, field.Index[:len(outer)])
		}
		if field.Anonymous && name == "" || slices.ContainsFunc(named, isInside) {
			continue
		}
		if field.Anonymous {
			named = append(named, field.Index)
		}
		if field.IsExported() && tag != "-" {
			all.names, all.types = append(all.names, cmp.Or(name, field.Name)), append(all.types, field.Type)
		}
	}
	return all
}
