package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

const noDevicePlugin = "no device plugin"

type node struct {
	name string
	// closed says why it takes no new pods, and taints which pods it still takes.
	closed, taints string
	cards          []card
	problems       []string
}

// A card without an ID is one that a plain device plugin hands out whole.
type card struct {
	ID        string `json:"id"`
	Model     string `json:"model"`
	MemoryMiB int64  `json:"memoryMiB"`
	Cores     int64  `json:"cores"`
	Slots     int64  `json:"slots"`
	// Closed says why it takes no new pods.
	Closed string `json:"closed"`

	vendor *hami.Vendor
	// device is its name in claims, or "" for a device plugin's card.
	device string
}

func (d *Dashboard) readNode(object *corev1.Node) *node {
	n := &node{name: object.Name}
	if object.Spec.Unschedulable {
		n.closed = "node cordoned"
	}
	for _, condition := range object.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			n.closed = "node not ready"
		}
	}
	var taints []string
	for _, taint := range object.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule {
			taints = append(taints, taint.ToString())
		}
	}
	n.taints = clip(strings.Join(taints, ", "))
	for _, vendor := range d.Vendors {
		n.addCards(vendor, object)
	}
	return n
}

func (n *node) addCards(vendor *hami.Vendor, object *corev1.Node) {
	count, registration := vendor.Allocatable(object), object.Annotations[vendor.RegisterKey]
	if registration == "" {
		memory, _ := strconv.ParseUint(object.Labels[vendor.MemoryLabel], 10, 31) // 0 is shown as unknown.
		for range min(count, hami.MaxCards) {
			n.cards = append(n.cards, card{Model: cmp.Or(object.Labels[vendor.ModelLabel], vendor.Word), MemoryMiB: int64(memory), Slots: 1, vendor: vendor})
		}
		return
	}
	registered, err := hami.DecodeCards(registration)
	if err != nil {
		n.problems = append(n.problems, clip(fmt.Sprintf("Node %s: annotation %s: %v", n.name, vendor.RegisterKey, err)))
	}
	cordoned := hami.List(object.Annotations[hami.CordonKey])
	for _, c := range registered {
		closed := ""
		switch {
		case count <= 0:
			closed = noDevicePlugin
		case !c.Healthy:
			closed = "unhealthy"
		case slices.Contains(cordoned, c.ID):
			closed = "cordoned"
		case c.Mode == hami.ModeMIG:
			closed = "in dynamic MIG mode"
		}
		n.cards = append(n.cards, card{
			ID: clip(c.ID), Model: clip(cmp.Or(c.Type, vendor.Word)), MemoryMiB: int64(c.MemoryMiB), Cores: int64(c.Cores), Slots: int64(c.Slots),
			Closed: closed, vendor: vendor,
		})
	}
}
