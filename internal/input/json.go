package input

import "encoding/json"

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
