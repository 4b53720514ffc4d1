// Package inventory turns a machine's devices into what its node offers.
package inventory

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/settings"
	"github.com/inlay-scheduler/inlay/internal/apis/cardlabels"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A Card is a device as the cluster knows it.
type Card struct {
	hal.Device
	// Entry has the card's id in the cluster, and its size as registered.
	Entry   hami.Card
	From    *hami.Vendor
	Sharing settings.Sharing
	// Resource is what the kubelet counts the card under.
	Resource corev1.ResourceName
	// Excluded cards are offered to nobody.
	Excluded bool
}

// Counted reports whether the card has a resource of its own. Such cards are not registered: any scheduler places
// pods by their count, and the kubelet picks whole ones.
func (c *Card) Counted() bool { return c.Resource != c.From.Count }

// Registered reports whether the scheduler may name the card.
func (c *Card) Registered() bool { return !c.Excluded && !c.Counted() }

// FullCores returns the cores of a container that has the card to itself.
func (c *Card) FullCores() int32 {
	if c.From.ComputeUnits {
		return max(c.Entry.Cores, 1)
	}
	return 100
}

// Problem says why the card is unhealthy, or is empty.
func (c *Card) Problem() string {
	switch {
	case c.Entry.Healthy:
		return ""
	case c.Healthy:
		return "its size is unknown"
	case c.Fault == "":
		return "the driver gives no reason"
	}
	return c.Fault
}

// Slots returns the card's ids at the kubelet. They are HAMi's, which the kubelet remembers for running pods.
func (c *Card) Slots() []string {
	if c.Counted() {
		return []string{c.Entry.ID}
	}
	joint := "-"
	if c.Vendor == hal.DCU {
		joint = "-fake-"
	}
	slots := make([]string, c.Entry.Slots)
	for i := range slots {
		slots[i] = c.Entry.ID + joint + strconv.Itoa(i)
	}
	return slots
}

// An Inventory is never changed.
type Inventory []*Card

// Rules say how devices are offered.
type Rules struct {
	Vendors  hami.Vendors
	Settings *settings.Settings
	// ByPartitionMode names AMD's resources after their partition modes.
	ByPartitionMode bool
	// WholeNVIDIA rules out shares of NVIDIA's cards.
	WholeNVIDIA bool
	// NVIDIAFault, if set, is why no container could use them.
	NVIDIAFault string
}

// Apply returns what a node offers of its devices. Its pods and its present registration show which ids are in use.
func (r Rules) Apply(devices []hal.Device, node *corev1.Node, pods []*corev1.Pod) (Inventory, error) {
	byIndex := r.namesDCUsByIndex(devices, node, pods)
	sharings := map[*hami.Vendor]settings.Sharing{}
	var inventory Inventory
	for _, device := range devices {
		vendor := r.Vendors.Find(string(device.Vendor))
		if vendor == nil {
			return nil, fmt.Errorf("device %s: vendor %s is not configured", device.ID, device.Vendor)
		}
		if device.Vendor == hal.NVIDIA && device.Healthy && r.NVIDIAFault != "" {
			device.Healthy, device.Fault = false, r.NVIDIAFault
		}
		sharing, known := sharings[vendor]
		if !known {
			var err error
			if sharing, err = r.Settings.For(node, vendor); err != nil {
				return nil, err
			}
			sharings[vendor] = sharing
		}
		card := &Card{Device: device, Entry: vendor.Card(device, sharing.Slots), From: vendor, Sharing: sharing, Resource: r.resource(device, vendor)}
		card.Entry.MemoryMiB, card.Entry.Cores = scale(card.Entry.MemoryMiB, sharing.MemoryScaling), scale(card.Entry.Cores, sharing.CoreScaling)
		switch {
		case card.Counted():
			card.Entry.Healthy = device.Healthy // A whole card needs no size.
		case device.Vendor == hal.DCU && byIndex:
			card.Entry.ID = indexID(device)
		case device.Vendor == hal.NVIDIA && r.WholeNVIDIA:
			card.Entry.Mode = hami.ModeWhole
			card.Entry.MemoryMiB, card.Entry.Cores = int32(device.Memory.Value), 100
		}
		card.Excluded = slices.Contains(sharing.ExcludedIndices, device.Index) ||
			slices.Contains(sharing.ExcludedIDs, device.ID) || slices.Contains(sharing.ExcludedIDs, card.Entry.ID)
		inventory = append(inventory, card)
	}
	return inventory, nil
}

func scale(amount int32, factor float64) int32 {
	return int32(min(float64(amount)*factor, math.MaxInt32))
}

func (r Rules) resource(device hal.Device, vendor *hami.Vendor) corev1.ResourceName {
	switch p := device.Partition; {
	case p.MIG != "":
		return corev1.ResourceName("nvidia.com/mig-" + strings.ReplaceAll(p.MIG, "+", "."))
	case r.ByPartitionMode && device.Vendor == hal.AMD && cardlabels.PartitionMode(device) != "":
		return corev1.ResourceName("amd.com/" + cardlabels.PartitionMode(device))
	}
	return vendor.Count
}

func indexID(device hal.Device) string { return "DCU-" + strconv.Itoa(device.Index) }

// namesDCUsByIndex reports whether the node still has the ids of those HAMi releases that number the cards. Once
// it has, the agent's own registration keeps it so.
func (r Rules) namesDCUsByIndex(devices []hal.Device, node *corev1.Node, pods []*corev1.Pod) bool {
	vendor := r.Vendors.Find(string(hal.DCU))
	used := map[string]bool{}
	registered, _ := hami.DecodeCards(node.Annotations[vendor.RegisterKey]) // One that cannot be read names no card.
	for _, card := range registered {
		used[card.ID] = true
	}
	for _, pod := range pods {
		if pod.Status.Phase != corev1.PodRunning || len(registered) > 0 {
			continue
		}
		requests, _ := hami.Vendors{vendor}.Requests(pod)
		allocation, _ := hami.ReadAllocation(pod, requests)
		for _, share := range slices.Concat(allocation...) {
			used[share.CardID] = true
		}
	}
	return !slices.ContainsFunc(devices, func(d hal.Device) bool { return d.Vendor == hal.DCU && used[d.ID] }) &&
		slices.ContainsFunc(devices, func(d hal.Device) bool { return d.Vendor == hal.DCU && used[indexID(d)] })
}

// Find returns the card with that id in the cluster, or nil.
func (inv Inventory) Find(id string) *Card {
	if i := slices.IndexFunc(inv, func(c *Card) bool { return c.Entry.ID == id }); i >= 0 {
		return inv[i]
	}
	return nil
}

// Offers lists each resource's slots for the kubelet. A vendor's count is there even with none, so that it drops to 0.
func (inv Inventory) Offers() map[corev1.ResourceName][]*pluginapi.Device {
	offers := map[corev1.ResourceName][]*pluginapi.Device{}
	for _, card := range inv {
		if _, listed := offers[card.From.Count]; !listed {
			offers[card.From.Count] = nil
		}
		if card.Excluded {
			continue
		}
		for _, id := range card.Slots() {
			slot := &pluginapi.Device{ID: id, Health: pluginapi.Healthy}
			if !card.Entry.Healthy {
				slot.Health = pluginapi.Unhealthy
			}
			// The topology manager must not steer among slots whose card the scheduler has already chosen.
			if card.Counted() && card.NUMA.Known {
				slot.Topology = &pluginapi.TopologyInfo{Nodes: []*pluginapi.NUMANode{{ID: int64(card.NUMA.Value)}}}
			}
			offers[card.Resource] = append(offers[card.Resource], slot)
		}
	}
	return offers
}
