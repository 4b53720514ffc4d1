package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxValues bounds the work that aliases can multiply a small file into.
const maxValues = 1 << 20

// A Value is a place in a YAML file. Reading it never fails: the file keeps its first error for Err.
type Value struct {
	// Key is the name under which the value was found.
	Key  string
	node *yaml.Node
	file *yamlFile
}

type yamlFile struct {
	name   string
	err    error
	visits int
}

// ParseYAML returns the top value of a file with one document.
func ParseYAML(name string, data []byte) (Value, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(AsYAML(data)))
	var root *yaml.Node
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return Value{}, fmt.Errorf("%s is empty", name)
		case errors.Is(err, io.EOF):
			top := Value{Key: "the file", node: root, file: &yamlFile{name: name}}
			return top, top.checkText()
		case err != nil:
			return Value{}, syntaxError(name, data, err)
		case document.Content[0].Tag == "!!null":
		case root != nil:
			return Value{}, Errorf(name, document.Line, "a second document starts here, but only one is read")
		default:
			root = document.Content[0]
		}
	}
}

// Stray looks in a file that does not parse for a cause that the parser would not name.
func Stray(name string, data []byte) error {
	isJSON := bytes.HasPrefix(bytes.TrimSpace(data), []byte("{"))
	for i, line := range bytes.Split(data, []byte("\n")) {
		code, _, _ := bytes.Cut(line, []byte("#"))
		if bytes.HasPrefix(bytes.TrimLeft(code, " "), []byte("\t")) && !isJSON {
			return Errorf(name, i+1, "it is indented with a tab; YAML needs plain spaces")
		}
		if bytes.HasPrefix(bytes.TrimSpace(code), []byte("//")) {
			return Errorf(name, i+1, "it has a comment after //; remove it, or start it with #")
		}
		if bytes.ContainsRune(code, '\u00a0') {
			return Errorf(name, i+1, "it has a no-break space; YAML needs plain spaces")
		}
	}
	return nil
}

// OddIndent finds an indent of no-break spaces, which parses, but as part of a key.
func OddIndent(name string, data []byte) error {
	for i, line := range bytes.Split(data, []byte("\n")) {
		if bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\u00a0")) {
			return Errorf(name, i+1, "it is indented with no-break spaces; YAML needs plain spaces")
		}
	}
	return nil
}

func syntaxError(name string, data []byte, err error) error {
	if err := Stray(name, data); err != nil {
		return err
	}
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasPrefix(cause, "line ") {
		return fmt.Errorf("%s %s", name, cause)
	}
	// The parser gives no line for the first, nor for an alias without its anchor.
	if strings.Contains(cause, "anchor") {
		return fmt.Errorf("%s: %s", name, cause)
	}
	return Errorf(name, 1, "%s", cause)
}

// Err returns the file's first error.
func (v Value) Err() error { return v.file.err }

// Fail reports an error at the value's line.
func (v Value) Fail(format string, args ...any) {
	if v.file.err == nil {
		v.file.err = Errorf(v.file.name, v.node.Line, format, args...)
	}
}

func (v Value) child(key string, node *yaml.Node) Value {
	if v.file.visits++; v.file.visits > maxValues {
		v.Fail("the file has more than %d values", maxValues)
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Value{Key: key, node: node, file: v.file}
}

func (v Value) empty() bool { return v.node.Tag == "!!null" }

// Entries calls each for every key of a mapping, merged ones included.
func (v Value) Entries(each func(key, value Value)) { v.entries(map[string]bool{}, 0, each) }

func (v Value) entries(seen map[string]bool, depth int, each func(key, value Value)) {
	const deepestMerge = 16
	if v.node.Kind != yaml.MappingNode && !v.empty() || depth > deepestMerge {
		v.Fail("%s must be a set of key: value lines", v.Key)
	}
	var merged []Value
	for i := 0; i+1 < len(v.node.Content) && v.file.err == nil; i += 2 {
		key := v.child("a key", v.node.Content[i])
		name := key.node.Value
		value := v.child(name, v.node.Content[i+1])
		switch {
		case key.node.Tag == "!!merge":
			value.OneOrMore(func(base Value) { merged = append(merged, base) })
		case !seen[name]:
			seen[name] = true
			each(key, value)
		case depth == 0:
			key.Fail("%.60q appears twice", name)
		}
	}
	for _, base := range merged {
		base.entries(seen, depth+1, each)
	}
}

// Fields says how to read each key of a mapping.
type Fields map[string]func(Value)

// Read reads a mapping and refuses unknown keys. A key without a value counts as absent.
func (v Value) Read(fields Fields) { v.read(fields, true) }

// ReadKnown is like Read for another program's file: it refuses only keys that look like misspellings.
func (v Value) ReadKnown(fields Fields) { v.read(fields, false) }

func (v Value) read(fields Fields, strict bool) {
	v.Entries(func(key, value Value) {
		if read, known := fields[value.Key]; known {
			if !value.empty() {
				read(value)
			}
			return
		}
		names := slices.Sorted(maps.Keys(fields))
		if hint := Hint(value.Key, names); hint != "" {
			key.Fail("unknown key %.60q%s", value.Key, hint)
		} else if strict {
			key.Fail("unknown key %.60q; the keys here are %s", value.Key, strings.Join(names, ", "))
		}
	})
}

// OneOrMore calls each for every item of a list, or once for anything else.
func (v Value) OneOrMore(each func(Value)) {
	if v.node.Kind != yaml.SequenceNode {
		each(v)
		return
	}
	for i := 0; i < len(v.node.Content) && v.file.err == nil; i++ {
		each(v.child(v.Key, v.node.Content[i]))
	}
}

// Text returns a single value as written, or "" for null.
func (v Value) Text() string {
	if v.node.Kind != yaml.ScalarNode {
		v.Fail("%s must be a single value", v.Key)
	}
	if v.empty() {
		return ""
	}
	return strings.TrimSpace(v.node.Value)
}

// Int returns a whole number in a range.
func (v Value) Int(low, high int64) int64 {
	n, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSuffix(v.Text(), ".0"), "_", ""), 10, 64)
	if err != nil || n < low || n > high {
		v.Fail("%s is %.40q; write a whole number from %d to %d", v.Key, v.Text(), low, high)
		return low
	}
	return n
}

// Bool returns a switch.
func (v Value) Bool() bool {
	switch strings.ToLower(v.Text()) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		v.Fail("%s is %.40q; write true or false", v.Key, v.Text())
	}
	return false
}
