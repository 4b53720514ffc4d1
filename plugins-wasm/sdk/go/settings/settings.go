// Package settings reads a plugin's configuration, with errors that tell its user what to write. It is apart from the
// SDK because encoding/json makes a module a quarter larger.
package settings

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Read fills a struct as json.Unmarshal does, and refuses a key that it has no field for. Empty text changes nothing.
func Read[T any](text []byte, into *T) error {
	if len(text) == 0 {
		return nil
	}
	if err := checkKeys(text, reflect.TypeFor[T](), ""); err != nil {
		return err
	}
	err := json.Unmarshal(text, into)
	var mismatch *json.UnmarshalTypeError
	if errors.As(err, &mismatch) {
		return fmt.Errorf("%s is %s; write %s", cmp.Or(mismatch.Field, "the configuration"), given(mismatch.Value), wanted(mismatch.Type))
	} else if err != nil {
		return fmt.Errorf("the configuration cannot be read: %w", err)
	}
	return nil
}

// checkKeys passes over a value of the wrong kind, which decoding reports.
func checkKeys(text json.RawMessage, t reflect.Type, path string) error {
	if reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil
	}
	var list []json.RawMessage
	var object map[string]json.RawMessage
	switch t.Kind() {
	case reflect.Pointer:
		return checkKeys(text, t.Elem(), path)
	case reflect.Slice, reflect.Array:
		_ = json.Unmarshal(text, &list)
	case reflect.Map, reflect.Struct:
		_ = json.Unmarshal(text, &object)
	}
	for _, item := range list {
		if err := checkKeys(item, t.Elem(), path); err != nil {
			return err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		inner, err := typeOf(t, key, path)
		if err == nil {
			err = checkKeys(object[key], inner, path+key+".")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// typeOf returns the type that a key of a map or struct is read into.
func typeOf(t reflect.Type, key, path string) (reflect.Type, error) {
	if t.Kind() == reflect.Map {
		return t.Elem(), nil
	}
	var keys []string
	for _, field := range reflect.VisibleFields(t) {
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		if !field.IsExported() || tag == "-" || field.Anonymous && name == "" {
			continue
		}
		if keys = append(keys, cmp.Or(name, field.Name)); strings.EqualFold(keys[len(keys)-1], key) {
			return field.Type, nil
		}
	}
	if nearest := Nearest(key, keys); nearest != "" {
		return nil, fmt.Errorf("unknown field %.60q; did you mean %q?", path+key, nearest)
	}
	return nil, fmt.Errorf("unknown field %.60q; the fields are %s", path+key, strings.Join(keys, ", "))
}

func given(value string) string {
	words := map[string]string{"string": "text", "bool": "true or false", "number": "a number", "array": "a list", "object": "a set of keys"}
	return cmp.Or(words[value], fmt.Sprintf("%.40s", strings.TrimPrefix(value, "number ")))
}

func wanted(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		return fmt.Sprintf("a whole number that fits %d bits", t.Bits())
	case zero.CanUint():
		return fmt.Sprintf("a whole number from 0 up that fits %d bits", t.Bits())
	case zero.CanFloat():
		return given("number")
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		return given("array")
	case t.Kind() == reflect.Map || t.Kind() == reflect.Struct:
		return given("object")
	}
	return given(t.Kind().String())
}
