package claims

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// This file lets a pod that asks for a vendor's resources run on a node where a class serves them. Kubernetes' own claim
// for such a pod has only a count, so Inlay writes one with the amounts.

// GeneratedName returns the name of the claim that Inlay makes for a pod. It is the same each time, so that one which a failed
// attempt has left is found.
func GeneratedName(pod *corev1.Pod) string {
	const longest = 200
	sum := fnv.New32a()
	sum.Write([]byte(pod.UID))
	return fmt.Sprintf("%s-cards-%08x", strings.TrimRight(pod.Name[:min(len(pod.Name), longest)], ".-"), sum.Sum32())
}

// leftover returns the claim that was made for a waiting pod which has no node after all, or nil.
func (s *Store) leftover(pod *corev1.Pod) *entry {
	if len(s.serving) == 0 || s.Ledger.PlacedPod(pod.UID) != nil {
		return nil
	}
	if e := s.claims[Key{Namespace: pod.Namespace, Name: GeneratedName(pod)}]; e != nil && metav1.IsControlledBy(e.object, pod) {
		return e
	}
	return nil
}

// waysToServe returns a pod's resource requests with the grants that let them have DRA cards too.
func (s *Store) waysToServe(pod *ledger.Pod) [][]hami.Request {
	pod.Served = len(s.classes) > 0
	granted, some, transient := slices.Clone(pod.Requests), false, false
	for i, r := range pod.Requests {
		grants := s.grantsFor(r)
		if len(grants) == 0 {
			continue
		}
		own := *r.Request
		own.Grants, own.UseIds, own.AvoidIds = grants, s.withDevices(r.UseIds), s.withDevices(r.AvoidIds)
		granted[i].Request, granted[i].Entry = &own, fmt.Sprintf("container-%d-request-%d", r.Row, i)
		some, transient = true, transient || r.Transient
	}
	if !some {
		return [][]hami.Request{pod.Requests}
	}
	pod.Generated = GeneratedName(pod.Object())
	if !transient && s.PluginKnows() && !tied(pod) {
		return [][]hami.Request{granted}
	}
	// A claim keeps an init container's cards for as long as the pod, and a plugin that knows no claims keeps its say
	// on the other nodes. So the two kinds of node are tried in turn.
	var claimed []hami.Request
	for i, r := range granted {
		if len(r.Grants) > 0 && r.Transient && twin(pod.Requests, i) >= 0 {
			continue
		} else if len(r.Grants) > 0 {
			r.Claimed, r.Transient = true, false
		}
		claimed = append(claimed, r)
	}
	if tied(pod) {
		return [][]hami.Request{claimed}
	}
	return [][]hami.Request{pod.Requests, claimed}
}

// tied reports whether an attempt that failed has named a claim in a waiting pod's status. The API server lets nobody clear that,
// and the kubelet would wait for the claim on any node, so only DRA cards can serve the pod from then on.
func tied(pod *ledger.Pod) bool {
	status := pod.Object().Status.ExtendedResourceClaimStatus
	return status != nil && slices.ContainsFunc(status.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool {
		return slices.ContainsFunc(pod.Requests, func(r hami.Request) bool { return m.ResourceName == string(r.From.Count) })
	})
}

// twin returns the position of a later, lasting request that is like an init container's and so can lend it its cards, or -1.
func twin(requests []hami.Request, i int) int {
	r := requests[i]
	for k := i + 1; k < len(requests); k++ {
		if o := requests[k]; !o.Transient && o.From == r.From && o.Count == r.Count && o.MemoryMib == r.MemoryMib && o.MemoryPercent == r.MemoryPercent && o.CorePercent == r.CorePercent {
			return k
		}
	}
	return -1
}

// withDevices adds to some of a vendor's ids those of the devices that have them.
func (s *Store) withDevices(uuids []string) []string {
	if len(uuids) == 0 {
		return nil
	}
	s.namesDevices = true
	var ids []string
	for _, d := range s.devices {
		if slices.Contains(uuids, d.UUID) {
			ids = append(ids, d.ID)
		}
	}
	slices.Sort(ids)
	return slices.Concat(uuids, ids)
}

func (s *Store) grantsFor(r hami.Request) []*abi.Grant {
	class := s.serving[r.From.Count]
	if class == nil {
		return nil
	}
	key := fmt.Sprint("resource ", r.Vendor, " ", r.MemoryMib, r.MemoryPercent, r.CorePercent)
	m := s.byRequest[key]
	if m == nil {
		m = &mask{requests: []*abi.Request{{}}}
		grants := &m.requests[0].Grants
		for _, v := range s.variants {
			if v.idle == nil || v.intricate || v.idle.Vendor != r.Vendor {
				continue
			}
			// A card that cannot limit cores takes no request to.
			verdict, d := s.judge(class.Spec.Selectors, v), v.example
			if !verdict.matches || verdict.singly || !r.Whole() && (!d.Shared || d.MemoryName == "" || d.CoresName == "" && r.CorePercent > 0) {
				continue
			}
			if g := s.grantOf(v, &resourcev1.ExactDeviceRequest{Capacity: capacityOn(d, r.Request)}, nil); g != nil {
				*grants = append(*grants, g.Grant)
			}
		}
		slices.SortFunc(*grants, func(a, b *abi.Grant) int { return cmp.Compare(a.Variant, b.Variant) })
		s.byRequest = remember(s.byRequest, key, m)
	}
	return m.requests[0].Grants
}

// capacityOn returns what to ask of a card for a request's plain amounts.
func capacityOn(d *device, r *abi.Request) *resourcev1.CapacityRequirements {
	if !d.Shared {
		return nil
	}
	size := &abi.Card{MemoryMib: d.MemoryMiB, FullCores: d.Cores}
	requests := map[resourcev1.QualifiedName]resource.Quantity{d.MemoryName: dra.MiB(r.MemoryOn(size)), d.CoresName: dra.Count(r.CoresOn(size))}
	delete(requests, "")
	return &resourcev1.CapacityRequirements{Requests: requests}
}

// generate returns the claim for the resource requests that got DRA cards.
func (s *Store) generate(pod *ledger.Pod) (*resourcev1.ResourceClaim, error) {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Object().Namespace, Name: pod.Generated, Finalizers: []string{resourcev1.Finalizer},
		Annotations:     map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Object().Name, UID: pod.Object().UID, Controller: new(true)}},
	}}
	for i, r := range pod.Requests {
		if pod.ClaimOf(i) != pod.Generated {
			continue
		}
		// A request has one amount for all its cards, so a percentage of cards that differ is that of the smallest.
		var smallest *device
		for _, share := range pod.Allocation[i] {
			if d := s.devices[share.CardID]; d == nil {
				return nil, errGone(share.CardID)
			} else if smallest == nil || d.MemoryMiB < smallest.MemoryMiB {
				smallest = d
			}
		}
		claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, resourcev1.DeviceRequest{Name: r.Entry, Exactly: &resourcev1.ExactDeviceRequest{
			DeviceClassName: s.serving[r.From.Count].Name, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: int64(r.Count),
			Capacity: capacityOn(smallest, r.Request),
		}})
	}
	return claim, nil
}

// mappings tells the kubelet which container has which request of the generated claim.
func (s *Store) mappings(pod *ledger.Pod) (mappings []corev1.ContainerExtendedResourceRequest) {
	written, _ := s.Vendors.Requests(pod.Object()) // It has been placed.
	for i, r := range written {
		at := func(row int) int {
			return slices.IndexFunc(pod.Requests, func(placed hami.Request) bool {
				return placed.Claim == "" && placed.Row == row && placed.From == r.From
			})
		}
		k := at(r.Row)
		if k < 0 {
			k = at(written[twin(written, i)].Row)
		}
		if pod.ClaimOf(k) == pod.Generated {
			mappings = append(mappings, corev1.ContainerExtendedResourceRequest{
				ContainerName: hami.ContainerAt(pod.Object(), r.Row).Name, ResourceName: string(r.From.Count), RequestName: pod.Requests[k].Entry,
			})
		}
	}
	return mappings
}
