// Package claims turns Dynamic Resource Allocation into the ledger's terms and back. A driver's devices become cards, a
// claim's requests become those that plugins place, and the cards that were chosen become an allocation.
//
// Kubernetes' own allocator and CEL compiler decide what a request may have and what it takes there. They are asked once
// for each variant of card, and once more to confirm each choice.
package claims

import (
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A Key names a claim.
type Key = types.NamespacedName

// Options configures a Store.
type Options struct {
	Vendors  hami.Vendors
	Ledger   *ledger.Ledger
	Features structured.Features
	// PluginKnows reports whether the device plugin places claims itself.
	PluginKnows func() bool
}

// A Store follows the cluster's slices, classes and claims. It belongs to the loop, except for its metrics.
type Store struct {
	prometheus.Collector
	Options
	ctx     context.Context
	drivers dra.Drivers
	cel     *cel.Cache
	inventory
	masks

	claims map[Key]*entry
	// users has the pods that name a claim, whether or not it exists.
	users map[Key]sets.Set[types.UID]
	// homeless holds the allocated claims whose node only a slice that is yet to come can tell.
	homeless sets.Set[Key]
	paths    *prometheus.CounterVec
}

type entry struct {
	object *resourcev1.ResourceClaim
	// wish is what the claim asks for, as of an epoch.
	wish  *wish
	epoch uint64
	// unconfirmed is set once the allocator has refused the cards that were chosen for it.
	unconfirmed bool
	releasing   bool
}

// New returns an empty store.
func New(ctx context.Context, options Options) *Store {
	const expressions = 1024
	paths := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "inlay_claims_total", Help: "Claims whose cards a plugin chose, the fallback chose, or the allocator did not confirm.",
	}, []string{"path"})
	s := &Store{
		Collector: paths, paths: paths, Options: options, ctx: ctx, drivers: options.Vendors.Drivers(),
		cel:    cel.NewCache(expressions, cel.Features{EnableConsumableCapacity: options.Features.ConsumableCapacity, EnableListTypeAttributes: options.Features.ListTypeAttributes}),
		claims: map[Key]*entry{}, users: map[Key]sets.Set[types.UID]{}, homeless: sets.New[Key](),
	}
	s.inventory, s.masks = newInventory(s.drivers), newMasks(s.drivers)
	return s
}

// Empty reports whether the cluster has no claim.
func (s *Store) Empty() bool { return len(s.claims) == 0 }

// KeyOf returns a claim's key.
func KeyOf(claim *resourcev1.ResourceClaim) Key {
	return Key{Namespace: claim.Namespace, Name: claim.Name}
}

// SetClaim records a version of a claim unless a later one is known, and reports whether that matters to any pod.
func (s *Store) SetClaim(claim *resourcev1.ResourceClaim) bool {
	key := KeyOf(claim)
	e := s.claims[key]
	if e != nil {
		if order, err := resourceversion.CompareResourceVersion(claim.ResourceVersion, e.object.ResourceVersion); err == nil && order <= 0 {
			return false
		}
	}
	if e == nil || e.object.UID != claim.UID {
		s.claims[key] = &entry{object: claim}
		return true
	}
	old := e.object
	e.object = claim
	return (old.DeletionTimestamp == nil) != (claim.DeletionTimestamp == nil) || !slices.Equal(old.Status.ReservedFor, claim.Status.ReservedFor) ||
		!apiequality.Semantic.DeepEqual(old.Status.Allocation, claim.Status.Allocation)
}

// RemoveClaim forgets a claim, unless another has taken its name.
func (s *Store) RemoveClaim(claim *resourcev1.ResourceClaim) {
	if key := KeyOf(claim); s.claims[key] != nil && s.claims[key].object.UID == claim.UID {
		delete(s.claims, key)
		s.homeless.Delete(key)
	}
}

// NamedBy returns the claims that a pod names so far.
func NamedBy(pod *corev1.Pod) (keys []Key) {
	if pod == nil || len(pod.Spec.ResourceClaims) == 0 && pod.Status.ExtendedResourceClaimStatus == nil {
		return nil
	}
	for name := range resourceclaim.PodClaims(pod) {
		if key := (Key{Namespace: pod.Namespace, Name: name}); !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// SetPod records which claims a pod names. One of the two versions may be nil.
func (s *Store) SetPod(old, pod *corev1.Pod) {
	for _, key := range NamedBy(old) {
		if len(s.users[key].Delete(old.UID)) == 0 {
			delete(s.users, key)
		}
	}
	for _, key := range NamedBy(pod) {
		if s.users[key] == nil {
			s.users[key] = sets.New[types.UID]()
		}
		s.users[key].Insert(pod.UID)
	}
}

// Users returns the pods that name a claim, in order.
func (s *Store) Users(key Key) []types.UID { return sets.List(s.users[key]) }

// nodeOf returns the node that has an allocation's devices, or "".
func (s *Store) nodeOf(allocation *resourcev1.AllocationResult) string {
	if node := dra.NodeOf(allocation); node != "" {
		return node
	}
	for _, result := range allocation.Devices.Results {
		if d := s.devices[dra.ID(result.Driver, result.Pool, result.Device)]; d != nil && d.node != "" {
			return d.node
		}
	}
	return ""
}

// Homeless returns the claims for which StandIn has wanted a node.
func (s *Store) Homeless() []Key { return s.homeless.UnsortedList() }

// StandIn returns a pod to hold a claim's cards, if it has some and no pod of the ledger holds them. It has the claim's UID.
func (s *Store) StandIn(key Key) *corev1.Pod {
	s.homeless.Delete(key)
	e := s.claims[key]
	if e == nil || e.object.Status.Allocation == nil || len(s.holders(key)) > 0 || len(s.drivers.Shares(e.object.Status.Allocation)) == 0 {
		return nil
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		NodeName: s.nodeOf(e.object.Status.Allocation), ResourceClaims: []corev1.PodResourceClaim{{Name: standIn, ResourceClaimName: &key.Name}},
	}}
	if pod.Spec.NodeName == "" {
		s.homeless.Insert(key)
		return nil
	}
	pod.Namespace, pod.Name, pod.UID = key.Namespace, key.Name, e.object.UID
	return pod
}

// standIn is no name that the API would accept.
const standIn = "<stand-in>"

// IsStandIn reports whether StandIn made a pod.
func IsStandIn(pod *corev1.Pod) bool {
	return len(pod.Spec.ResourceClaims) == 1 && pod.Spec.ResourceClaims[0].Name == standIn
}

// holders returns the real pods of the ledger that hold a claim, the oldest first.
func (s *Store) holders(key Key) []*ledger.Pod {
	return slices.DeleteFunc(s.Ledger.Holders(key), func(pod *ledger.Pod) bool { return IsStandIn(pod.Object()) })
}

// Idle returns the claims that an earlier attempt has left allocated for a pod that waits, and holds every pod back from them
// until Released.
func (s *Store) Idle(pod *corev1.Pod) (idle []Key) {
	keys := NamedBy(pod)
	if e := s.leftover(pod); e != nil && !slices.Contains(keys, KeyOf(e.object)) {
		keys = append(keys, KeyOf(e.object))
	}
	for _, key := range keys {
		e := s.claims[key]
		if e == nil || e.releasing || len(s.holders(key)) > 0 {
			continue
		}
		claim := e.object
		unused := len(claim.Status.ReservedFor) == 0 && slices.Contains(claim.Finalizers, resourcev1.Finalizer)
		if e == s.leftover(pod) || claim.Status.Allocation != nil && (unused || resourceclaim.IsReservedForPod(pod, claim, false)) {
			e.releasing, idle = true, append(idle, key)
		}
	}
	return idle
}

// Released ends what Idle began.
func (s *Store) Released(key Key) {
	if e := s.claims[key]; e != nil {
		e.releasing = false
	}
}
