package doctor

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// hardwareLabels are set on a node with a vendor's cards by Node Feature Discovery, the vendor's operator or a cloud.
// Discovery's label for Hygon is left out, since that vendor's processors have it too.
var hardwareLabels = map[string][]string{
	string(hal.NVIDIA): {
		"nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present", "feature.node.kubernetes.io/pci-0302_10de.present",
		"cloud.google.com/gke-accelerator",
	},
	string(hal.AMD): {"feature.node.kubernetes.io/amd-gpu", "amd.com/gpu.device-id"},
}

// A node is a Node with its annotations read.
type node struct {
	*corev1.Node
	// vendors are those of whose cards there is any sign.
	vendors []*hami.Vendor
	cards   map[*hami.Vendor][]hami.Card
	// sliced counts the cards that DRA drivers offer, by vendor. They are among cards too.
	sliced map[*hami.Vendor]int
	// status is nil where no agent has reported.
	status *agentstatus.Status
	// unreadable says what is wrong with the annotations.
	unreadable []string
}

func (c *cluster) listNodes(ctx context.Context) (nodes []*corev1.Node, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.client.CoreV1().Nodes().List(ctx, options)
	})
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		n := object.(*corev1.Node)
		n.ManagedFields, n.Status.Images = nil, nil // They are most of its size.
		nodes = append(nodes, n)
		return nil
	})
	return nodes, cannot("list nodes", err)
}

func describe(object *corev1.Node, vendors hami.Vendors, sliced []dra.Card) *node {
	n := &node{Node: object, cards: map[*hami.Vendor][]hami.Card{}, sliced: map[*hami.Vendor]int{}}
	var err error
	if n.status, err = agentstatus.Of(object); err != nil {
		n.unreadable = append(n.unreadable, "the annotation "+agentstatus.Key+" cannot be read. Remove it, and the agent writes it again.")
	}
	for _, vendor := range vendors {
		registered := object.Annotations[vendor.RegisterKey] != ""
		if registered {
			if n.cards[vendor], err = vendor.CardsOn(object); err != nil {
				n.unreadable = append(n.unreadable, "the annotation "+vendor.RegisterKey+" cannot be read, so its cards take no pods: "+err.Error()+
					". Restart the node's device plugin.")
			}
		}
		if vendor.Allocatable(object) == 0 {
			n.addSliced(vendor, sliced)
		}
		labelled := slices.ContainsFunc(hardwareLabels[vendor.Word], func(key string) bool { return object.Labels[key] != "" && object.Labels[key] != "false" })
		reported := vendor.Word == string(hal.NVIDIA) && n.status != nil && n.status.NVIDIA != nil
		if registered || labelled || reported || n.changesOver(vendor) || n.offers(vendor) {
			n.vendors = append(n.vendors, vendor)
		}
	}
	return n
}

// offers reports whether the kubelet or a DRA driver advertises the vendor's cards, or MIG instances or partitions of them.
func (n *node) offers(vendor *hami.Vendor) bool {
	for name, amount := range n.Status.Allocatable {
		if !amount.IsZero() && (name == vendor.Count || vendor.IsPart(name)) {
			return true
		}
	}
	return n.sliced[vendor] > 0
}

func (n *node) has(vendor hal.Vendor) bool {
	return slices.ContainsFunc(n.vendors, func(v *hami.Vendor) bool { return v.Word == string(vendor) })
}

func (n *node) simulated() bool { return n.Annotations[hami.KWOKKey] == hami.KWOKValue }

// nvidia returns what the node's agent says of NVIDIA's cards, or nil.
func (n *node) nvidia() *agentstatus.NVIDIA {
	if n.status == nil {
		return nil
	}
	return n.status.NVIDIA
}
