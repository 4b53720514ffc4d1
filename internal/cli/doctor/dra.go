package doctor

import (
	"context"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

func (c *cluster) listSlices(ctx context.Context) error {
	list, err := c.client.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{})
	if err == nil {
		c.slices = list.Items
	}
	return cannot("list resourceslices", ignoreNotFound(err)) // Kubernetes has them from 1.34 on.
}

// addSliced puts a driver's cards in place of any that a device plugin has left registered.
func (n *node) addSliced(vendor *hami.Vendor, sliced []dra.Card) {
	var cards []hami.Card
	for _, c := range sliced {
		card := hami.Card{Type: c.Model, Healthy: true}
		if !c.Shared {
			card.Mode = hami.ModeWhole
		}
		if c.Vendor == vendor.Word {
			cards = append(cards, card)
		}
	}
	if len(cards) > 0 {
		n.cards[vendor], n.sliced[vendor] = cards, len(cards)
	}
}

func (n *node) usesDRA() bool { return n.status != nil && n.status.DRA }

func (n *node) changesOver(vendor *hami.Vendor) bool {
	return n.status != nil && slices.Contains(n.status.ChangingOver, vendor.Word)
}

func (c *cluster) checkDRA(ctx context.Context, f *findings) error {
	if c.nodesErr != nil {
		return c.nodesErr
	}
	nodes := slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return len(n.sliced) == 0 && !n.usesDRA() })
	if len(nodes) == 0 {
		f.summary = "no node of Inlay's offers cards to claims"
		return nil
	}
	f.summary = count(len(nodes), "node") + " with a DRA driver for cards"
	classes, err := c.client.ResourceV1().DeviceClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return cannot("list deviceclasses", ignoreNotFound(err))
	}
	hasClass := func(is func(resourcev1.DeviceClass) bool) bool { return slices.ContainsFunc(classes.Items, is) }
	for _, n := range nodes {
		if n.usesDRA() && !hasClass(func(class resourcev1.DeviceClass) bool { return class.Name == dra.Name }) {
			f.failOn(n, "the agent is a DRA driver, but the DeviceClass %s is missing. Set the chart's agent.interface=dra.", dra.Name)
			continue
		}
		for _, vendor := range n.vendors {
			maps := func(class resourcev1.DeviceClass) bool {
				return ptr.Deref(class.Spec.ExtendedResourceName, "") == string(vendor.Count)
			}
			if n.sliced[vendor] > 0 && !hasClass(maps) {
				f.noteOn(n, "only claims get the cards, and no pod with %s in its limits does, since no DeviceClass has that extendedResourceName. "+
					"Before Kubernetes 1.36 that field needs the feature gate DRAExtendedResource.", vendor.Count)
			}
		}
	}
	c.findSecondDrivers(f)
	return nil
}

// findSecondDrivers looks for another driver of the cards that an agent serves.
func (c *cluster) findSecondDrivers(f *findings) {
	agents, drivers := map[string]*node{}, c.vendors.Drivers()
	for _, n := range c.nodes {
		if n.usesDRA() {
			agents[n.Name] = n
		}
	}
	for i := range c.slices {
		spec := &c.slices[i].Spec
		if n := agents[ptr.Deref(spec.NodeName, "")]; n != nil && spec.Driver != dra.Name && len(drivers.CardsByNode(c.slices[i:i+1])) > 0 {
			f.failOn(n, "%s is a second DRA driver for the cards, so another scheduler could give one out twice. Keep it off these nodes, or set agent.enabled=false.", spec.Driver)
			delete(agents, n.Name)
		}
	}
}
