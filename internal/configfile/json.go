package configfile

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
)

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// AsYAML returns a JSON text, line for line, in the form that the YAML parsers accept: they refuse surrogate pairs,
// an escaped slash, some bare characters and some tabs. Any other text is returned as it is.
func AsYAML(data []byte) []byte {
	if !json.Valid(data) {
		return data
	}
	return jsonString.ReplaceAllFunc(bytes.ReplaceAll(data, []byte("\t"), []byte(" ")), func(literal []byte) []byte {
		var text string
		_ = json.Unmarshal(literal, &text) // It is part of a valid text.
		return strconv.AppendQuoteToASCII(nil, text)
	})
}

// JSON returns a value that another reader is to make sense of.
func (v Value) JSON() []byte {
	var decoded any
	err := v.node.Decode(&decoded)
	var text []byte
	if err == nil {
		text, err = json.Marshal(decoded)
	}
	if err != nil {
		v.Fail("%s cannot be read: %.200s", v.Key, err)
	}
	return text
}
