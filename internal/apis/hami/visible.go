package hami

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// NVIDIA's container runtime gives a container the cards in VisibleDevices, whether its device plugin, its spec or its
// image set it. With NoDevices the runtime leaves the container alone.
const (
	VisibleDevices = "NVIDIA_VISIBLE_DEVICES"
	NoDevices      = "void"
)

// NamesCards reports whether a variable may get its container cards from NVIDIA's runtime.
func NamesCards(variable corev1.EnvVar) bool {
	return variable.Name == VisibleDevices && (variable.ValueFrom != nil || !slices.Contains([]string{"", "none", NoDevices}, variable.Value))
}

// SeesAllCards reports whether a container is privileged in the sense of NVIDIA's runtime. Nothing can keep it from a
// node's cards.
func SeesAllCards(container *corev1.Container) bool {
	security := ptr.Deref(container.SecurityContext, corev1.SecurityContext{})
	added := ptr.Deref(security.Capabilities, corev1.Capabilities{}).Add
	return ptr.Deref(security.Privileged, false) || slices.Contains(added, "SYS_ADMIN") || slices.Contains(added, "ALL")
}
