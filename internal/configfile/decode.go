package configfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go/settings"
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
	if unknown, err = check[T](tree, at); err != nil {
		return unknown, err
	}
	data, _ = json.Marshal(tree) // Of a key that appears twice, only the value that was checked is left.
	err = json.Unmarshal(data, into)
	if wrong, is := errors.AsType[*json.UnmarshalTypeError](err); is {
		err = fmt.Errorf("%s must be %s, not this %s", cmp.Or(below(at, wrong.Field), "it"), describe(wrong.Type), wrong.Value)
	}
	return unknown, err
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

// check leaves values of the wrong kind to the decoder.
func check[T any](tree any, at string) (unknown []UnknownKey, err error) {
	const mostUnknown = 5
	spelled := map[string]string{}
	for place := range settings.Walk[T](tree, at) {
		switch other, twice := spelled[place.Path]; {
		case place.Type == nil && len(unknown) < mostUnknown:
			unknown = append(unknown, UnknownKey{place.Path, Hint(place.Key, place.Fields)})
		case place.Type == nil:
		case twice && other != place.Key:
			return unknown, fmt.Errorf("%s is given twice, as %q and %q; keep one", place.Path, other, place.Key)
		case place.Type == reflect.TypeFor[resource.Quantity]():
			data, _ := json.Marshal(place.Value) // It has just been decoded.
			if _, err := Quantity(data); err != nil {
				return unknown, fmt.Errorf("%s: %w", place.Path, err)
			}
		}
		spelled[place.Path] = place.Key
	}
	return unknown, nil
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
