package cardlabels

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/hal"
)

// Usual returns the labels that manifests select a node by, for one device or more that are all alike.
func Usual(devices []hal.Device) map[string]string {
	switch first := devices[0]; first.Vendor {
	case hal.AMD:
		labels := AMD(devices)
		labels["feature.node.kubernetes.io/amd-gpu"] = "true"
		return labels
	case hal.NVIDIA:
		return nvidia(first, len(devices))
	case hal.DCU:
		return map[string]string{"hygon.com/dcu": "true", "hygon.com/dcu.name": clean(first.Model, validation.LabelValueMaxLength)}
	}
	return nil
}

// nvidia returns those of GPU Feature Discovery and the GPU Operator.
func nvidia(card hal.Device, count int) map[string]string {
	const prefix = "nvidia.com/gpu."
	labels := map[string]string{
		prefix + "present": "true", prefix + "count": strconv.Itoa(count), prefix + "memory": fmt.Sprintf("%d", card.Memory.Value),
		prefix + "product": clean(strings.Join(strings.Fields(card.Model), "-"), validation.LabelValueMaxLength),
	}
	capability, err := strconv.Atoi(strings.TrimPrefix(card.Architecture, "sm_"))
	if err != nil {
		return labels
	}
	labels[prefix+"compute.major"], labels[prefix+"compute.minor"] = strconv.Itoa(capability/10), strconv.Itoa(capability%10)
	if family := map[int]string{70: "volta", 75: "turing", 80: "ampere", 86: "ampere", 90: "hopper"}[capability]; family != "" {
		labels[prefix+"family"] = family
	}
	return labels
}
