// Package publish keeps a node's annotations, labels and ResourceSlices in step with its cards.
package publish

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/apis/cardlabels"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A Publisher is not safe for concurrent use.
type Publisher struct {
	Nodes typedcore.NodeInterface
	// NoLabels leaves AMD's labels to AMD's labeller.
	NoLabels bool

	// vendors are those that have had cards here. Another's registration is another plugin's.
	vendors map[*hami.Vendor]bool
}

// A Listing is what the node's registration shows of a vendor's cards.
type Listing int

// The listings.
const (
	// Open has the cards as they are, and Closed has each as unhealthy.
	Open Listing = iota
	Closed
	// Unlisted has no registration.
	Unlisted
)

// Listings is by the vendors' words.
type Listings map[string]Listing

// In changes, nil removes a key.
type changes struct {
	ResourceVersion string             `json:"resourceVersion"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
	Labels          map[string]*string `json:"labels,omitempty"`
}

// Publish writes the node if it differs from the cards or the status, or if a scheduler has asked for a report. With withdrawn,
// no listing is open. It fails with a conflict if node is not the latest version.
func (p *Publisher) Publish(ctx context.Context, node *corev1.Node, cards inventory.Inventory, status agentstatus.Status, listings Listings, withdrawn bool) error {
	c := changes{ResourceVersion: node.ResourceVersion, Annotations: map[string]*string{}, Labels: map[string]*string{}}
	set(c.Annotations, node.Annotations, agentstatus.Key, status.String())
	if err := p.annotate(c.Annotations, node.Annotations, cards, listings, withdrawn); err != nil {
		return err
	}
	if amd := devicesOf(cards, hal.AMD); len(amd) > 0 && !p.NoLabels {
		wanted := cardlabels.AMD(amd)
		for key := range node.Labels {
			if _, keep := wanted[key]; !keep && cardlabels.IsAMD(key) {
				c.Labels[key] = nil
			}
		}
		for key, value := range wanted {
			set(c.Labels, node.Labels, key, value)
		}
	}
	if len(c.Annotations)+len(c.Labels) == 0 {
		return nil
	}
	patch, err := json.Marshal(map[string]changes{"metadata": c})
	if err == nil {
		_, err = p.Nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

// DropCount removes a resource of which a node has none from its status. It fails with a conflict as Publish does.
func (p *Publisher) DropCount(ctx context.Context, node *corev1.Node, name corev1.ResourceName) error {
	if left, listed := node.Status.Capacity[name]; !listed || !left.IsZero() {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q}, "status": {"capacity": {%q: null}, "allocatable": {%[2]q: null}}}`, node.ResourceVersion, name)
	_, err := p.Nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// set records a change, if it is one. An empty value removes the key.
func set(changed map[string]*string, current map[string]string, key, value string) bool {
	switch {
	case current[key] == value:
		return false
	case value == "":
		changed[key] = nil
	default:
		changed[key] = &value
	}
	return true
}

func (p *Publisher) annotate(changed map[string]*string, current map[string]string, cards inventory.Inventory, listings Listings, withdrawn bool) error {
	if p.vendors == nil {
		p.vendors = map[*hami.Vendor]bool{}
	}
	entries := map[*hami.Vendor][]hami.Card{}
	var registered inventory.Inventory
	for _, card := range cards {
		p.vendors[card.From] = true
		if entry := card.Entry; card.Registered() {
			entry.Healthy = entry.Healthy && !withdrawn && listings[card.From.Word] == Open
			entries[card.From], registered = append(entries[card.From], entry), append(registered, card)
		}
	}
	if len(p.vendors) == 0 {
		return nil
	}
	handOver := ""
	for vendor := range p.vendors {
		if listings[vendor.Word] == Unlisted {
			set(changed, current, vendor.RegisterKey, "")
			set(changed, current, vendor.HandshakeKey, "")
			continue
		}
		handOver = string(hami.HandOverAgent)
		differs := set(changed, current, vendor.RegisterKey, vendor.EncodeCards(entries[vendor]))
		// HAMi's scheduler reads a registration again only after a report.
		if key := vendor.HandshakeKey; key != "" && (differs || strings.Contains(current[key], "Requesting")) {
			changed[key] = new("Reported " + time.Now().Round(0).String())
		}
	}
	set(changed, current, hami.HandOverKey, handOver)
	topology, err := hami.EncodeTopology(linked(registered))
	set(changed, current, hami.TopologyKey, topology)
	return err
}

// linked returns the cards' links under their ids in the cluster.
func linked(cards inventory.Inventory) []hal.Device {
	devices := make([]hal.Device, len(cards))
	for i, card := range cards {
		devices[i] = hal.Device{ID: card.Entry.ID, Links: map[string]hal.Link{}}
		for _, peer := range cards {
			if link, joined := card.Links[peer.ID]; joined {
				devices[i].Links[peer.Entry.ID] = link
			}
		}
	}
	return devices
}

func devicesOf(cards inventory.Inventory, vendor hal.Vendor) (devices []hal.Device) {
	for _, card := range cards {
		if card.Vendor == vendor {
			devices = append(devices, card.Device)
		}
	}
	return devices
}
