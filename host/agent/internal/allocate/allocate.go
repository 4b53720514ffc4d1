// Package allocate gives containers their cards when the kubelet asks, and cleans up after them. A device plugin's
// Allocate and a DRA driver's Prepare draw on the same grants, so neither gives out what the other has.
//
// An Allocate call names no pod, and only says how many cards a container wants. The scheduler therefore hands a node one pod
// at a time. That is not trusted: a call is served only when exactly one pod could be behind it, because the price
// of a wrong guess is a container that runs on another's cards. Pods that passed the scheduler by do not spoil that,
// since the kubelet tells which pods it has come to.
package allocate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/inlay-scheduler/inlay/host/agent/internal/containerspec"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/host/agent/internal/kubelet"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

const retryInterval = 100 * time.Millisecond

// Config is what an Allocator works with.
type Config struct {
	Client     kubernetes.Interface
	NodeName   string
	KubeletDir string
	Vendors    hami.Vendors
	Host       *containerspec.Host
	Store      *grant.Store
	// Cards returns the present inventory, and Pods the node's pods as last heard of.
	Cards func() inventory.Inventory
	Pods  func() []*corev1.Pod
	// Changed is called when Settle has work.
	Changed func()
	// Patience is how long a call may wait for it to become clear which pod it is for. The kubelet admits no
	// other pod meanwhile.
	Patience time.Duration
}

// An Allocator is safe for concurrent use.
type Allocator struct {
	Config

	mu sync.Mutex
	// grants is replaced only under mu, and may be read without.
	grants  atomic.Pointer[grant.Grants]
	answers map[question]answer
	// unsaved is set while the store lacks a change that no container waits for.
	unsaved bool
}

// New returns an allocator that starts from the stored grants.
func New(config Config, grants grant.Grants) *Allocator {
	a := &Allocator{Config: config, answers: map[question]answer{}}
	a.grants.Store(&grants)
	return a
}

// Grants returns those that are recorded. It never waits.
func (a *Allocator) Grants() grant.Grants { return *a.grants.Load() }

// save records grants that a container waits for.
func (a *Allocator) save(grants grant.Grants) error {
	if err := a.Store.Save(grants); err != nil {
		return err
	}
	a.grants.Store(&grants)
	a.unsaved = false
	return nil
}

// note records grants that Settle may save later.
func (a *Allocator) note(grants grant.Grants) {
	a.grants.Store(&grants)
	a.unsaved = true
}

// catchUp brings the grants in line with pods that are fresh from the API server, before anything is given out.
func (a *Allocator) catchUp(ctx context.Context, pods []*corev1.Pod) {
	if err := errors.Join(a.sweepClaims(ctx, pods), a.release(pods), a.adopt(pods)); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot bring the containers' files up to date")
	}
}

func (a *Allocator) vendorOf(resource corev1.ResourceName) *hami.Vendor {
	if i := slices.IndexFunc(a.Vendors, func(v *hami.Vendor) bool { return v.Count == resource }); i >= 0 {
		return a.Vendors[i]
	}
	return nil
}

// livePods asks the API server, since the cache may not yet have the pod that the kubelet has. The caller holds mu.
func (a *Allocator) livePods(ctx context.Context) ([]*corev1.Pod, error) {
	selector := fields.OneTermEqualSelector("spec.nodeName", a.NodeName).String()
	list, err := a.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("cannot list the node's pods: %w", err)
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

// Allocate implements kubelet.Allocator.
func (a *Allocator) Allocate(ctx context.Context, from kubelet.Origin, slots []string) (*containerspec.Equipment, error) {
	equipment, err := a.allocate(ctx, from, slots)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Refused a container", "resource", from.Resource)
	}
	return equipment, err
}

func (a *Allocator) allocate(ctx context.Context, from kubelet.Origin, slots []string) (*containerspec.Equipment, error) {
	vendor := a.vendorOf(from.Resource)
	switch {
	case len(slots) == 0:
		return nil, errors.New("the kubelet asked for no device")
	case vendor == nil:
		return a.allocateCounted(from.Resource, slots)
	}
	defer a.Changed()
	deadline := time.Now().Add(a.Patience)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(a.Patience))
	defer cancel()
	for {
		equipment, err := a.attempt(ctx, from, vendor, len(slots))
		if _, unclear := errors.AsType[doubt](err); !unclear || time.Now().After(deadline) || ctx.Err() != nil {
			return equipment, err
		}
		time.Sleep(retryInterval)
	}
}

func (a *Allocator) attempt(ctx context.Context, from kubelet.Origin, vendor *hami.Vendor, count int) (*containerspec.Equipment, error) {
	reached := kubelet.Reached(ctx, a.KubeletDir)
	a.mu.Lock()
	defer a.mu.Unlock()
	pods, err := a.livePods(ctx)
	if err != nil {
		return nil, doubt{err}
	}
	c, err := a.identify(among(pods, reached), from, vendor, count)
	if err != nil {
		return nil, err
	}
	a.catchUp(ctx, pods)
	equipment, err := a.serve(c, pods)
	a.answers[question{c.pod.UID, vendor}] = answer{session: from.Session, refused: err != nil}
	if err != nil {
		return nil, fmt.Errorf("pod %s: %w", klog.KObj(c.pod), err)
	}
	return equipment, nil
}

// serve verifies a claim, equips its container and records the grant.
func (a *Allocator) serve(c claim, pods []*corev1.Pod) (*containerspec.Equipment, error) {
	if c.problem != nil {
		return nil, c.problem
	}
	order := containerspec.Order{
		Grant: newGrant(c.pod, c.request, c.shares), Pod: c.pod, Container: hami.ContainerAt(c.pod, c.request.Row),
		Held: inForce(a.Grants(), pods), Known: a.Grants(),
	}
	var equipment *containerspec.Equipment
	err := a.verify(&order, c.request.From)
	if err == nil {
		equipment, err = a.Host.Equip(order)
	}
	if err == nil {
		err = a.save(append(slices.Clip(a.Grants()), order.Grant))
	}
	if err != nil {
		return nil, fmt.Errorf("container %s: %w", order.Container.Name, err)
	}
	return equipment, nil
}

// verify finds an order's cards, and checks that they can hold it.
func (a *Allocator) verify(order *containerspec.Order, vendor *hami.Vendor) error {
	cards := a.Cards()
	for _, part := range order.Grant.Parts {
		card := cards.Find(part.CardID)
		switch {
		case card == nil || card.From != vendor || !card.Registered():
			return fmt.Errorf("the node offers no %s card %.80q", vendor.Word, part.CardID)
		case slices.Contains(order.Cards, card):
			return fmt.Errorf("card %s is named twice", part.CardID)
		case !card.Entry.Healthy:
			return fmt.Errorf("card %s is unhealthy: %s", part.CardID, card.Problem())
		case part.MemoryMiB == 0 || vendor.ComputeUnits && part.Cores == 0:
			return fmt.Errorf("its share of card %s is empty, which the driver would take for no limit", part.CardID)
		}
		if err := order.Held.Fit(order.Grant, card.Entry); err != nil {
			return err
		}
		order.Cards = append(order.Cards, card)
	}
	return nil
}

// allocateCounted serves whole cards that the kubelet has chosen and keeps track of.
func (a *Allocator) allocateCounted(resource corev1.ResourceName, ids []string) (*containerspec.Equipment, error) {
	all := a.Cards()
	cards := make([]*inventory.Card, len(ids))
	for i, id := range ids {
		if cards[i] = all.Find(id); cards[i] == nil || cards[i].Resource != resource || cards[i].Excluded || !cards[i].Entry.Healthy {
			return nil, fmt.Errorf("the node has no healthy %s device %.80q", resource, id)
		}
	}
	return a.Host.Whole(cards), nil
}

// Prefer implements kubelet.Allocator. It steers the kubelet to slots of the cards that the container will really
// get, so that the kubelet's own reports of who has which card, and of its health, are right.
func (a *Allocator) Prefer(from kubelet.Origin, request *pluginapi.ContainerPreferredAllocationRequest) []string {
	vendor, count := a.vendorOf(from.Resource), int(request.AllocationSize)
	preferred := slices.Clone(request.MustIncludeDeviceIDs)
	if vendor == nil {
		return preferred
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	c, err := a.identify(a.Pods(), from, vendor, count)
	if err != nil {
		return preferred
	}
	for _, share := range c.shares {
		card := a.Cards().Find(share.CardID)
		if card == nil || len(preferred) == count {
			continue
		}
		slots := card.Slots()
		within := func(ids []string) int {
			return slices.IndexFunc(slots, func(slot string) bool { return slices.Contains(ids, slot) })
		}
		if free := within(request.AvailableDeviceIDs); free >= 0 && within(preferred) < 0 {
			preferred = append(preferred, slots[free])
		}
	}
	return preferred
}
