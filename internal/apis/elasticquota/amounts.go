package elasticquota

import (
	"math"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// IsUnlimited reports whether a max is one of the huge amounts that stand for none.
func IsUnlimited(quantity resource.Quantity) bool { return quantity.CmpInt64(1<<52) >= 0 }

// Amount writes a quota's figure for people, and alike for any size, where Kubernetes would put 8k beside 7500.
func Amount(name corev1.ResourceName, quantity resource.Quantity) string {
	switch units := Units(name, quantity); {
	case IsUnlimited(quantity):
		return "unlimited"
	case (name == GPUMilli || IsModelKey(name)) && units == 1000:
		return "1 card"
	case name == GPUMilli || IsModelKey(name):
		return Cards(units) + " cards"
	case name == corev1.ResourceCPU:
		return Cards(units)
	case strings.HasSuffix(string(name), "memory") || name == corev1.ResourceEphemeralStorage || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix):
		return GiB(float64(units))
	default:
		return strconv.FormatInt(units, 10)
	}
}

// Cards writes thousandths as a number of wholes.
func Cards(milli int64) string { return strconv.FormatFloat(float64(milli)/1000, 'f', -1, 64) }

// GiB writes bytes to a hundredth, and never a small amount as none.
func GiB(bytes float64) string {
	hundredths := math.Round(bytes / (1 << 30) * 100)
	if hundredths == 0 && bytes > 0 {
		return "<0.01 GiB"
	}
	return strconv.FormatFloat(hundredths/100, 'f', -1, 64) + " GiB"
}
