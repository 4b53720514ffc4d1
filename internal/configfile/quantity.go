package configfile

import (
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Parsing a quantity, and computing with it, take time in proportion to the exponent's value.
var hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9][0-9]{2}`)

// Quantity reads a JSON value that nothing has validated yet.
func Quantity(data []byte) (quantity resource.Quantity, err error) {
	const longest = 64
	if hugeExponent.Match(data[:min(len(data), longest)]) {
		return quantity, fmt.Errorf("%.40s is not a usable amount; an exponent has at most two digits", data)
	}
	if len(data) > longest || quantity.UnmarshalJSON(data) != nil {
		return quantity, fmt.Errorf(`%.40s is not a usable amount; write one such as 2, "500m" or "8Gi"`, data)
	}
	return quantity, nil
}
