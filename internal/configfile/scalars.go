package configfile

import (
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// scalars visits the keys and the single values below v.
func (v Value) scalars(visit func(scalar Value, isKey bool)) {
	for i, node := range v.node.Content {
		inner := Value{node: node, file: v.file}
		if node.Kind != yaml.ScalarNode {
			inner.scalars(visit)
		} else {
			visit(inner, v.node.Kind == yaml.MappingNode && i%2 == 0)
		}
	}
}

func (v Value) checkText() error {
	v.scalars(func(scalar Value, _ bool) {
		if err := CheckText(scalar.node.Value); err != nil {
			scalar.Fail("%w", err)
		}
	})
	return v.Err()
}

// CheckNumbers refuses a leading zero that would change a number once YAML is turned into JSON.
func (v Value) CheckNumbers() error {
	v.scalars(func(scalar Value, _ bool) {
		digits := strings.ReplaceAll(scalar.node.Value, "_", "")
		read, notWhole := strconv.ParseInt(digits, 0, 64)
		meant, notDecimal := strconv.ParseInt(digits, 10, 64)
		if scalar.node.Tag == "!!int" && notWhole == nil && notDecimal == nil && read != meant {
			scalar.Fail("YAML takes %.40s for octal, which makes it %d; write %d, or put it in quotes if it is text", scalar.node.Value, read, meant)
		}
	})
	return v.Err()
}

var (
	// oldBool has the words that YAML 1.1 turns into true and false.
	oldBool     = regexp.MustCompile(`^([yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|True|TRUE|False|FALSE)$`)
	plainNumber = regexp.MustCompile(`^(0|-?[1-9][0-9]*)(\.[0-9]*[1-9])?$`)
)

// CheckKeys refuses a key that Kubernetes' YAML reader would spell differently, as it makes "false" of no.
func (v Value) CheckKeys() error {
	v.scalars(func(scalar Value, isKey bool) {
		text, isNumber := scalar.node.Value, scalar.node.Tag == "!!int" || scalar.node.Tag == "!!float"
		if isKey && scalar.node.Style == 0 && (oldBool.MatchString(text) || isNumber && !plainNumber.MatchString(text)) {
			scalar.Fail("YAML does not keep the key %.40s as it is written; put it in quotes", text)
		}
	})
	return v.Err()
}
