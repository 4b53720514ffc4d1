package agent

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/host/agent/internal/kubelet"
	"github.com/inlay-scheduler/inlay/host/agent/internal/publish"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A duty is how the agent serves one vendor's cards at present. No scheduler adds up what pods hold through the device
// plugin and through claims, so after a switch the new way opens only once the old one's pods have ended.
type duty struct {
	listing publish.Listing
	// plugin keeps the device plugin registered. Without it the kubelet would not restart its pods' containers.
	plugin bool
	// claims puts the cards in the pool.
	claims bool
	// dropCount removes the vendor's count from the node's status, where the kubelet has left it at 0.
	dropCount bool
}

func (d duty) changingOver() bool { return d.listing != publish.Open && !d.claims }

// duties has the vendors that have had cards here.
type duties map[*hami.Vendor]duty

func (a *agent) dutyFor(vendor *hami.Vendor, node *corev1.Node) duty {
	registered, counted := node.Annotations[vendor.RegisterKey] != "", vendor.Allocatable(node) > 0
	switch {
	case a.options.Interface != draInterface && !a.allocator.HeldThroughClaim(vendor):
		return duty{listing: publish.Open, plugin: true}
	case a.allocator.HeldThroughPlugin(vendor):
		return duty{listing: publish.Closed, plugin: true}
	case registered && counted:
		// Until the kubelet has dropped the count, it would pass for that of a plain device plugin.
		return duty{listing: publish.Closed}
	case a.options.Interface != draInterface || registered || counted:
		return duty{listing: publish.Unlisted}
	}
	if left, listed := node.Status.Capacity[vendor.Count]; listed && tripsOverOldCounts(node) {
		return duty{listing: publish.Unlisted, dropCount: left.IsZero() && !kubelet.Remembers(a.options.KubeletDir, vendor.Count)}
	}
	return duty{listing: publish.Unlisted, claims: true}
}

// tripsOverOldCounts reports whether a node's kubelet fails a pod whose limits a claim serves, for as long as it remembers
// a device plugin for that resource or the node's status lists it.
func tripsOverOldCounts(node *corev1.Node) bool {
	release, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion)
	return err == nil && release.LessThan(version.MajorMinor(1, 36))
}

func (ds duties) listings() publish.Listings {
	listings := publish.Listings{}
	for vendor, d := range ds {
		listings[vendor.Word] = d.listing
	}
	return listings
}

func (ds duties) changingOver() (words []string) {
	for vendor, d := range ds {
		if d.changingOver() {
			words = append(words, vendor.Word)
		}
	}
	slices.Sort(words)
	return words
}

// offer gives each card to the device plugin, to the pool or to neither. Cards that the kubelet picks stay with the first.
func (a *agent) offer(ds duties, node *corev1.Node, cards inventory.Inventory, noCDI bool) {
	offers := cards.Offers()
	for vendor, d := range ds {
		if !d.plugin {
			delete(offers, vendor.Count)
			a.plugins.Retire(vendor.Count)
		}
	}
	a.plugins.Offer(offers)
	a.pool.Offer(node, slices.DeleteFunc(slices.Clone(cards), func(card *inventory.Card) bool { return noCDI || !ds[card.From].claims }).Devices())
}
