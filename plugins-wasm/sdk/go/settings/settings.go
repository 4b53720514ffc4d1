// Package settings reads a plugin's configuration, with errors that tell its user what to write. It is apart from the
// SDK because encoding/json makes a module a quarter larger.
package settings

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// Read fills a struct as json.Unmarshal does, and refuses a key that it has no field for. Empty text changes nothing.
func Read[T any](text []byte, into *T) error {
	if len(text) == 0 {
		return nil
	}
	if err := checkKeys[T](text); err != nil {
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

func checkKeys[T any](text []byte) error {
	var tree any
	_ = json.Unmarshal(text, &tree) // Decoding reports what is wrong.
	for at := range Walk[T](tree, "") {
		if at.Type != nil {
			continue
		}
		if nearest := Nearest(at.Key, at.Fields); nearest != "" {
			return fmt.Errorf("unknown field %.120q; did you mean %q?", at.Path, nearest)
		}
		return fmt.Errorf("unknown field %.120q; the fields are %s", at.Path, strings.Join(at.Fields, ", "))
	}
	return nil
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
