package input

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// An UnknownKey is one that was not decoded.
type UnknownKey struct {
	// Hint is as from the function of that name.
	Path, Hint string
}

func (k UnknownKey) Error() string { return fmt.Sprintf("unknown key %q%s", k.Path, k.Hint) }

// Decode is json.Unmarshal for what a person wrote. It reads quantities as Quantity does, and also returns the first
// few keys that T lacks, each with the one that was likely meant. Messages name places below the path at.
func Decode[T any](data []byte, at string, into *T) (unknown []UnknownKey, err error) {
	tree, err := Tree(data)
	if err != nil {
		return nil, err
	}
	c := checker{fields: map[reflect.Type]map[string]reflect.Type{}}
	if c.check(tree, reflect.TypeFor[T](), at); c.err != nil {
		return c.unknown, c.err
	}
	data, _ = json.Marshal(tree) // Of a key that appears twice, only the value that was checked is left.
	err = json.Unmarshal(data, into)
	if wrong, is := errors.AsType[*json.UnmarshalTypeError](err); is {
		err = fmt.Errorf("%s must be %s, not this %s", cmp.Or(below(at, wrong.Field), "it"), describe(wrong.Type), wrong.Value)
	}
	return c.unknown, err
}

// Tree decodes JSON without rounding its numbers.
func Tree(data []byte) (tree any, err error) {
	if !json.Valid(data) {
		return nil, json.Unmarshal(data, &tree)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&tree)
	return tree, err
}

type checker struct {
	fields  map[reflect.Type]map[string]reflect.Type
	unknown []UnknownKey
	err     error
}

// check leaves values of the wrong kind to the decoder.
func (c *checker) check(value any, t reflect.Type, at string) {
	object, _ := value.(map[string]any)
	list, _ := value.([]any)
	switch {
	case c.err != nil:
	case t == reflect.TypeFor[resource.Quantity]():
		data, _ := json.Marshal(value) // It has just been decoded.
		if _, err := Quantity(data); err != nil {
			c.err = fmt.Errorf("%s: %w", at, err)
		}
	case t.Kind() == reflect.Pointer:
		c.check(value, t.Elem(), at)
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
	case t.Kind() == reflect.Slice:
		for i, item := range list {
			c.check(item, t.Elem(), fmt.Sprintf("%s[%d]", at, i))
		}
	case t.Kind() == reflect.Map:
		for _, key := range slices.Sorted(maps.Keys(object)) {
			c.check(object[key], t.Elem(), fmt.Sprintf("%s[%.80q]", at, key))
		}
	case t.Kind() == reflect.Struct:
		c.checkFields(object, t, at)
	}
}

func (c *checker) checkFields(object map[string]any, t reflect.Type, at string) {
	const mostUnknown = 5
	if c.fields[t] == nil {
		c.fields[t] = fieldsOf(t)
	}
	names := slices.Sorted(maps.Keys(c.fields[t]))
	spelled := map[int]string{}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		// The decoder matches keys in the same way.
		if i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, key) }); i >= 0 {
			if other, twice := spelled[i]; twice && c.err == nil {
				c.err = fmt.Errorf("%s is given twice, as %q and %q; keep one", below(at, names[i]), other, key)
			}
			spelled[i] = key
			c.check(object[key], c.fields[t][names[i]], below(at, names[i]))
		} else if len(c.unknown) < mostUnknown {
			c.unknown = append(c.unknown, UnknownKey{below(at, fmt.Sprintf("%.60s", key)), Hint(key, names)})
		}
	}
}

func fieldsOf(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct:
			maps.Copy(fields, fieldsOf(field.Type))
		case name != "-" && field.IsExported():
			fields[cmp.Or(name, field.Name)] = field.Type
		}
	}
	return fields
}

func below(at, key string) string { return strings.Trim(at+"."+key, ".") }

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "text, in quotes"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "a set of key: value lines"
	}
	return "a number (" + t.Kind().String() + ")"
}
