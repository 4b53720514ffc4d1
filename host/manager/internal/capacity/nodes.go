// Package capacity tells what the cluster's nodes could hold if they were idle. It errs on the side of more, so
// that what it rules out cannot run.
package capacity

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unique"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Nodes is safe for concurrent use.
type Nodes struct {
	vendors hami.Vendors
	synced  func() bool

	mu     sync.RWMutex
	byName map[string]*node
	// slices has each node's ResourceSlices by name, whether or not the node is known.
	slices map[string]map[string]resourcev1.ResourceSlice
}

type node struct {
	object *corev1.Node
	// offers is in the units of elasticquota.Units.
	offers map[corev1.ResourceName]int64
	cards  []*abi.Card
	// build is the same for nodes whose cards differ only in their ids.
	build unique.Handle[string]
}

// New returns a cluster without nodes.
func New(vendors hami.Vendors) *Nodes {
	return &Nodes{vendors: vendors, synced: func() bool { return true }, byName: map[string]*node{}, slices: map[string]map[string]resourcev1.ResourceSlice{}}
}

// Follow keeps the nodes as a cache has them. It must be called before any other method.
func (n *Nodes) Follow(ctx context.Context, informers cache.Informers) error {
	informer, err := informers.GetInformer(ctx, &corev1.Node{})
	if err != nil {
		return err
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { n.Set(object.(*corev1.Node)) },
		UpdateFunc: func(_, object any) { n.Set(object.(*corev1.Node)) },
		DeleteFunc: func(object any) {
			name, _ := toolscache.DeletionHandlingMetaNamespaceKeyFunc(object) // A node has a name.
			n.mu.Lock()
			defer n.mu.Unlock()
			delete(n.byName, name)
		},
	})
	if err != nil {
		return err
	}
	n.synced = registration.HasSynced
	return n.followSlices(ctx, informers)
}

// Set adds or replaces a node, which must not be changed afterwards.
func (n *Nodes) Set(object *corev1.Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.read(object)
}

// read is called with mu held.
func (n *Nodes) read(object *corev1.Node) {
	sliced := n.vendors.Drivers().CardsByNode(slices.Collect(maps.Values(n.slices[object.Name])))[object.Name]
	read := &node{object: object, offers: map[corev1.ResourceName]int64{}}
	for name, quantity := range object.Status.Allocatable {
		read.offers[name] = elasticquota.Units(name, quantity)
	}
	var build strings.Builder
	for _, vendor := range n.vendors {
		cards := slicedCards(vendor, sliced)
		if len(cards) == 0 || vendor.Allocatable(object) > 0 {
			cards = cardsOf(vendor, object)
		}
		for _, c := range cards {
			read.cards = append(read.cards, c)
			fmt.Fprintln(&build, c.Vendor, strconv.Quote(c.Model), strconv.Quote(c.Mode), c.Slots, c.MemoryMib, c.Cores, c.FullCores, c.WholeOnly, c.MinCores, c.ShareAlone)
		}
	}
	read.build = unique.Make(build.String())
	n.byName[object.Name] = read
}

// cardsOf includes unhealthy and cordoned cards, which may come back.
func cardsOf(vendor *hami.Vendor, object *corev1.Node) (cards []*abi.Card) {
	if object.Annotations[vendor.RegisterKey] != "" {
		registered, _ := vendor.CardsOn(object) // The scheduler reports it, and uses none of the cards.
		for _, card := range registered {
			cards = append(cards, vendor.Describe(card))
		}
		return cards
	}
	memoryMiB, _ := strconv.ParseUint(object.Labels[vendor.MemoryLabel], 10, 31) // Unknown without the label.
	plain := &abi.Card{
		Vendor: vendor.Word, Model: object.Labels[vendor.ModelLabel], WholeOnly: true,
		Slots: 1, MemoryMib: int64(memoryMiB), Cores: 100, FullCores: 100,
	}
	for range min(vendor.Allocatable(object), hami.MaxCards) {
		cards = append(cards, plain)
	}
	return cards
}

// LeastMemory returns the fewest MiB that a request takes of any card that it allows, or 0 if there is none.
func (n *Nodes) LeastMemory(request hami.Request) int64 {
	if request.MemoryMib > 0 || !n.synced() {
		return request.MemoryMib
	}
	n.mu.RLock()
	defer n.mu.RUnlock()
	least, seen := int64(-1), map[unique.Handle[string]]bool{}
	for _, node := range n.byName {
		if seen[node.build] {
			continue
		}
		seen[node.build] = true
		for _, card := range node.cards {
			if card.Vendor == request.Vendor && request.AllowsModel(card.Model) && (least < 0 || request.MemoryOn(card) < least) {
				least = request.MemoryOn(card)
			}
		}
	}
	return max(least, 0)
}
