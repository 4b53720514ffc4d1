package snapshot

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	quotautil "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// publishedCards returns, by node, the cards in the newest slices, but for those that a device plugin offers too.
func (s *Snapshot) publishedCards() map[string][]dra.Card {
	vendors, newest, nodes, cards := hami.DefaultVendors(), map[[2]string]int64{}, map[string]*corev1.Node{}, map[string][]dra.Card{}
	for _, slice := range s.ResourceSlices {
		pool := [2]string{slice.Spec.Driver, slice.Spec.Pool.Name}
		newest[pool] = max(newest[pool], slice.Spec.Pool.Generation)
	}
	for _, node := range s.Nodes {
		nodes[node.Name] = node
	}
	for _, slice := range s.ResourceSlices {
		spec := &slice.Spec
		node, driver := nodes[ptr.Deref(spec.NodeName, "")], vendors.Drivers().Find(spec.Driver)
		if node == nil || spec.Pool.Generation < newest[[2]string{spec.Driver, spec.Pool.Name}] {
			continue
		}
		for i := range spec.Devices {
			if card, isCard := driver.Card(spec.Pool.Name, &spec.Devices[i]); isCard && vendors.Find(card.Vendor) != nil && vendors.Find(card.Vendor).Allocatable(node) <= 0 {
				cards[node.Name] = append(cards[node.Name], card)
			}
		}
	}
	return cards
}

// RegisteredNodes returns the nodes with the cards of their slices registered as HAMi's are, for readers of their sizes.
func (s *Snapshot) RegisteredNodes() []*corev1.Node {
	nodes, published := slices.Clone(s.Nodes), s.publishedCards()
	for i, node := range nodes {
		for _, v := range hami.DefaultVendors() {
			var cards []hami.Card
			for _, card := range published[node.Name] {
				if card.Vendor == v.Word {
					cards = append(cards, hami.Card{ID: fmt.Sprint(len(cards)), Type: card.Model, MemoryMiB: int32(card.MemoryMiB)})
				}
			}
			if len(cards) > 0 {
				nodes[i] = nodes[i].DeepCopy()
				metav1.SetMetaDataAnnotation(&nodes[i].ObjectMeta, v.RegisterKey, v.EncodeCards(cards))
				nodes[i].Status.Allocatable = quotautil.Max(nodes[i].Status.Allocatable, corev1.ResourceList{v.Count: dra.Count(int32(len(cards)))})
			}
		}
	}
	return nodes
}

// servedByClaim reports whether a pod's cards of a vendor are in a claim that a scheduler has made for it.
func servedByClaim(pod *corev1.Pod, vendor *hami.Vendor) bool {
	extended := pod.Status.ExtendedResourceClaimStatus
	return extended != nil && slices.ContainsFunc(extended.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool { return m.ResourceName == string(vendor.Count) })
}

// tallyClaims adds the slices' cards, and each claim's share to the quota of its first pod. It returns how many cards are held.
func (s *Snapshot) tallyClaims(t *Tally, quotaOf func(*corev1.Pod) string) (held int) {
	cards, pods, busy, drivers := map[string]dra.Card{}, map[string]*corev1.Pod{}, sets.New[string](), hami.DefaultVendors().Drivers()
	for _, ofNode := range s.publishedCards() {
		for _, card := range ofNode {
			cards[card.ID] = card
		}
	}
	t.Cards += len(cards)
	for _, pod := range s.Pods {
		pods[key(pod)] = pod
	}
	for _, claim := range s.ResourceClaims {
		payer := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace}}
		if consumers := claim.Status.ReservedFor; len(consumers) > 0 {
			payer = cmp.Or(pods[claim.Namespace+"/"+consumers[0].Name], payer)
		}
		for _, share := range drivers.Shares(claim.Status.Allocation) {
			if card, known := cards[share.ID]; known {
				busy.Insert(card.ID)
				memory, cores := share.On(card.MemoryMiB, card.Cores)
				use, quota := Use{CardsAllocated: max(float64(memory)/float64(card.MemoryMiB), float64(cores)/float64(card.Cores))}, quotaOf(payer)
				t.Use, t.quotas[quota] = t.plus(use), t.quotas[quota].plus(use)
			}
		}
	}
	return len(busy)
}
