package hooks

import (
	"context"
	"fmt"
	"strconv"
	"strings"
)

// List is CEL for a list of strings.
func List(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// Entry is CEL for the value of one of an object's "labels" or "annotations", which is empty if it is absent.
func Entry(object, field, key string) string {
	return fmt.Sprintf("%s.?metadata.?%s[?%q].orValue('')", object, field, key)
}

// Differs is CEL for an update's change to one of some "labels" or "annotations".
func Differs(field string, keys ...string) string {
	return fmt.Sprintf("%s.exists(k, object.metadata.?%s[?k].orValue('') != oldObject.metadata.?%[2]s[?k].orValue(''))", List(keys), field)
}

// All is CEL for every one of some conditions.
func All(conditions ...string) string { return "((" + strings.Join(conditions, ") && (") + "))" }

// Any is CEL for at least one of some conditions.
func Any(conditions ...string) string { return "((" + strings.Join(conditions, ") || (") + "))" }

// Fixed is a hook's When for a condition that never changes.
func Fixed(condition string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return condition, nil }
}
