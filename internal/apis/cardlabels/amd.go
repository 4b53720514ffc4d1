// Package cardlabels gives the labels that the vendors' own programs put on a node with their cards.
package cardlabels

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/hal"
)

const amdPrefix, betaPrefix = "amd.com/gpu.", "beta.amd.com/gpu."

// A kind gives a device's value for one label, or "" if it is unknown.
type kind func(hal.Device) string

// countedKinds are labelled with the number of devices that have each value.
var countedKinds = map[string]kind{
	"vram":         func(d hal.Device) string { return ifKnown(d.Memory.Known, fmt.Sprint((d.Memory.Value+512)/1024, "G")) },
	"simd-count":   func(d hal.Device) string { return ifKnown(d.SIMDs.Known, d.SIMDs.String()) },
	"cu-count":     func(d hal.Device) string { return ifKnown(d.ComputeUnits.Known, d.ComputeUnits.String()) },
	"device-id":    func(d hal.Device) string { return ifKnown(d.Product.Known, fmt.Sprintf("%04x", d.Product.Value)) },
	"family":       func(d hal.Device) string { return family(d.Architecture) },
	"product-name": func(d hal.Device) string { return d.Model },
}

// commonKinds are labelled only if all devices agree.
var commonKinds = map[string]kind{
	"driver-version":                 func(d hal.Device) string { return d.Driver.Version },
	"driver-src-version":             func(d hal.Device) string { return d.Driver.SourceVersion },
	"compute-memory-partition":       PartitionMode,
	"compute-partitioning-supported": func(d hal.Device) string { return strconv.FormatBool(d.Partition.Compute != "") },
	"memory-partitioning-supported":  func(d hal.Device) string { return strconv.FormatBool(d.Partition.Memory != "") },
}

func ifKnown(known bool, value string) string {
	if known {
		return value
	}
	return ""
}

// family returns the kernel's name for the family of a discrete card.
func family(architecture string) string {
	for prefix, name := range map[string]string{"gfx9": "AI", "gfx10": "NV", "gfx110": "GC_11_0_0", "gfx115": "GC_11_5_0", "gfx120": "GC_12_0_0"} {
		if strings.HasPrefix(architecture, prefix) {
			return name
		}
	}
	return ""
}

// PartitionMode returns a name such as cpx_nps4, or "" for a device without both modes.
func PartitionMode(device hal.Device) string {
	if p := device.Partition; p.Compute != "" && p.Memory != "" {
		return strings.ToLower(p.Compute + "_" + p.Memory)
	}
	return ""
}

// AMD returns the labels of AMD's node labeller, for one device or more.
func AMD(devices []hal.Device) map[string]string {
	labels := map[string]string{}
	for name, valueOf := range countedKinds {
		counts := map[string]int{}
		for _, device := range devices {
			if value := clean(valueOf(device), validation.LabelValueMaxLength); value != "" {
				counts[value]++
			}
		}
		for value, count := range counts {
			suffix := name + "." + clean(value, validation.LabelValueMaxLength-len("gpu."+name+"."))
			labels[betaPrefix+suffix] = strconv.Itoa(count)
			if len(counts) > 1 {
				labels[amdPrefix+suffix] = strconv.Itoa(count)
			} else {
				labels[amdPrefix+name], labels[betaPrefix+name] = value, value
			}
		}
	}
	for name, valueOf := range commonKinds {
		first := valueOf(devices[0])
		if value := clean(first, validation.LabelValueMaxLength); value != "" &&
			!slices.ContainsFunc(devices, func(d hal.Device) bool { return valueOf(d) != first }) {
			labels[amdPrefix+name] = value
		}
	}
	return labels
}

// IsAMD reports whether a label is one that AMD could return.
func IsAMD(key string) bool {
	rest, found := strings.CutPrefix(strings.TrimPrefix(key, "beta."), amdPrefix)
	name, _, _ := strings.Cut(rest, ".")
	return found && (countedKinds[name] != nil || commonKinds[name] != nil)
}

var (
	parentheses = strings.NewReplacer("(", "", ")", "")
	// Spaces beside a character that no label may hold go with it. Other spaces become one underscore each, as
	// in AMD's labels.
	unusable = regexp.MustCompile(`( *[^A-Za-z0-9_. -] *)+| `)
)

// clean makes text fit for a label. What is too long ends in a digest, so that different texts stay different.
func clean(text string, limit int) string {
	const digestLength = 6
	text = strings.Trim(unusable.ReplaceAllString(parentheses.Replace(text), "_"), "_.-")
	if len(text) > limit {
		digest := sha256.Sum256([]byte(text))
		return fmt.Sprintf("%s-%x", text[:limit-digestLength-1], digest[:digestLength/2])
	}
	return text
}
