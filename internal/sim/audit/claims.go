package audit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// claimRecords is what an auditor knows of Dynamic Resource Allocation.
type claimRecords struct {
	devices      map[string]*device
	limits, used amounts
	// allocations holds the present ones, by their claims' UIDs.
	allocations map[types.UID]*allocation
	// reservations holds, by pod and claim, the latest that there has been.
	reservations map[types.UID]map[string]reservation
	// running holds the bound pods that have claims, and dropped the pods that were deleted before they had a node.
	running map[types.UID]*corev1.Pod
	dropped map[types.UID]bool
}

func newClaimRecords() claimRecords {
	return claimRecords{
		devices: map[string]*device{}, limits: amounts{}, used: amounts{}, allocations: map[types.UID]*allocation{},
		reservations: map[types.UID]map[string]reservation{}, running: map[types.UID]*corev1.Pod{}, dropped: map[types.UID]bool{},
	}
}

// An allocation lasts from one write of a claim's status until it is cleared.
type allocation struct {
	// claim is the latest version that has it.
	claim            *resourcev1.ResourceClaim
	holds, cost      amounts
	byRequest        map[string][]grant
	cleared, adopted bool
}

// A grant is one result.
type grant struct {
	*device
	holds amounts
}

type reservation struct {
	*allocation
	// pays is set for the pod for which the allocation was made. A charge that later moves to another is not checked.
	pays bool
}

func (al *allocation) reserves(pod types.UID) bool {
	return !al.cleared && slices.ContainsFunc(al.claim.Status.ReservedFor, func(r resourcev1.ResourceClaimConsumerReference) bool { return r.UID == pod })
}

// AdoptClaim is Adopt for a claim.
func (a *Auditor) AdoptClaim(claim *resourcev1.ResourceClaim) {
	found := a.Violations
	a.ObserveClaim(claim, false)
	if al := a.claims.allocations[claim.UID]; al != nil {
		al.adopted = true
	}
	a.Violations = found
}

// ObserveClaim takes each version of each claim in the API's order. Two watches have no order between them, so claims
// may be any way ahead of the pods, but never behind.
func (a *Auditor) ObserveClaim(claim *resourcev1.ResourceClaim, deleted bool) {
	c := &a.claims
	al := c.allocations[claim.UID]
	if al != nil && (deleted || !equality.Semantic.DeepEqual(al.claim.Status.Allocation, claim.Status.Allocation)) {
		for thing, amount := range al.holds {
			c.used[thing] -= amount
		}
		delete(c.allocations, claim.UID)
		al.cleared = true
		al = nil
	}
	if deleted || claim.Status.Allocation == nil {
		return
	}
	fresh := al == nil
	if fresh {
		al = a.allocate(claim)
		c.allocations[claim.UID] = al
	}
	for i, consumer := range claim.Status.ReservedFor {
		if c.reservations[consumer.UID] == nil {
			c.reservations[consumer.UID] = map[string]reservation{}
		}
		if fresh || !al.reserves(consumer.UID) {
			c.reservations[consumer.UID][claim.Name] = reservation{al, fresh && i == 0}
		}
	}
	al.claim = claim
}

func (a *Auditor) allocate(claim *resourcev1.ResourceClaim) *allocation {
	c, al := &a.claims, &allocation{claim: claim, holds: amounts{}, cost: amounts{}, byRequest: map[string][]grant{}}
	for _, result := range claim.Status.Allocation.Devices.Results {
		id := result.Driver + "/" + result.Pool + "/" + result.Device
		d := c.devices[id]
		if d == nil || slices.ContainsFunc(al.byRequest[result.Request], func(g grant) bool { return g.device == d }) {
			a.report("claim %s has device %s, which is unknown or repeated", claim.Name, id)
			continue
		}
		holds := d.held(&result)
		al.byRequest[result.Request] = append(al.byRequest[result.Request], grant{d, holds})
		if ptr.Deref(result.AdminAccess, false) {
			continue
		}
		twice := c.used[d.turns()]+holds[d.turns()] > allTurns
		if twice {
			a.report("claim %s has device %s, which another has too", claim.Name, id)
		}
		for _, thing := range slices.Sorted(maps.Keys(holds)) {
			al.holds[thing] += holds[thing]
			c.used[thing] += holds[thing]
			if !twice && holds[thing] > 0 && c.used[thing] > c.limits[thing] {
				a.report("claim %s takes %s to %d of %d", claim.Name, thing, c.used[thing], c.limits[thing])
			}
		}
		for thing, amount := range d.cost(holds, c.limits) {
			al.cost[thing] += amount
		}
	}
	for _, request := range claim.Spec.Devices.Requests {
		a.checkRequest(al, request)
	}
	return al
}

// checkRequest takes no account of the class, nor of constraints.
func (a *Auditor) checkRequest(al *allocation, request resourcev1.DeviceRequest) {
	name, wanted := request.Name, ptr.Deref(request.Exactly, resourcev1.ExactDeviceRequest{Count: 1})
	for _, choice := range request.FirstAvailable {
		if chosen := request.Name + "/" + choice.Name; len(al.byRequest[chosen]) > 0 {
			name, wanted = chosen, resourcev1.ExactDeviceRequest{AllocationMode: choice.AllocationMode, Count: choice.Count, Selectors: choice.Selectors, Capacity: choice.Capacity}
		}
	}
	grants := al.byRequest[name]
	if wanted.AllocationMode != resourcev1.DeviceAllocationModeAll && int64(len(grants)) != wanted.Count {
		a.report("claim %s asks for %d devices as %s and has %d", al.claim.Name, wanted.Count, name, len(grants))
	}
	for _, g := range grants {
		if !g.matches(wanted.Selectors) {
			a.report("claim %s has device %s, which its selectors leave out", al.claim.Name, g.id)
		}
		for capacity, amount := range ptr.Deref(wanted.Capacity, resourcev1.CapacityRequirements{}).Requests {
			if g.holds[g.part(capacity)] < amount.Value() {
				a.report("claim %s asks for %d of %s and has %d", al.claim.Name, amount.Value(), g.part(capacity), g.holds[g.part(capacity)])
			}
		}
	}
}

// claimsOf returns the names of a pod's claims. One that its template has yet to make is "".
func claimsOf(pod *corev1.Pod) (names []string) {
	for _, wanted := range pod.Spec.ResourceClaims {
		name := wanted.ResourceClaimName
		for _, status := range pod.Status.ResourceClaimStatuses {
			if name == nil && status.Name == wanted.Name {
				name = status.ResourceClaimName
			}
		}
		names = append(names, ptr.Deref(name, ""))
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		names = append(names, extended.ResourceClaimName)
	}
	return names
}

// useClaims checks a newly bound pod's claims, and adds to what it takes of its quota.
func (a *Auditor) useClaims(pod *corev1.Pod, takes amounts) {
	for _, name := range claimsOf(pod) {
		r, reserved := a.claims.reservations[pod.UID][name]
		if !reserved {
			a.report("pod %s is bound without an allocation of its claim %q", pod.Name, name)
			continue
		}
		if !r.adopted {
			a.claims.running[pod.UID] = pod
		}
		for _, grants := range r.byRequest {
			for _, g := range grants {
				if g.node != "" && g.node != pod.Spec.NodeName {
					a.report("pod %s is on node %s, but its claim %s has device %s of node %s", pod.Name, pod.Spec.NodeName, name, g.id, g.node)
				}
			}
		}
		for thing, amount := range r.cost {
			if r.pays {
				takes[thing] += amount
			}
		}
	}
}

// followClaimant takes each version of each pod.
func (a *Auditor) followClaimant(pod *corev1.Pod, ended bool) {
	if !ended {
		return
	}
	delete(a.claims.running, pod.UID)
	if pod.Spec.NodeName == "" && len(a.claims.devices) > 0 {
		a.claims.dropped[pod.UID] = true
	}
}

// servedByClaim reports whether a container's cards come from a claim that a scheduler has made for it. If so, it checks them.
func (a *Auditor) servedByClaim(pod *corev1.Pod, container string, v vendor, value func(corev1.ResourceName) (int64, bool)) bool {
	extended := pod.Status.ExtendedResourceClaimStatus
	if extended == nil {
		return false
	}
	var grants []grant
	served, r := false, a.claims.reservations[pod.UID][extended.ResourceClaimName]
	for _, mapping := range extended.RequestMappings {
		if mapping.ContainerName != container || mapping.ResourceName != string(v.count) {
			continue
		}
		served = true
		if r.allocation != nil {
			grants = append(grants, r.byRequest[mapping.RequestName]...)
		}
	}
	if count, _ := value(v.count); served && r.allocation != nil && int64(len(grants)) != count {
		a.report("pod %s asks for %d cards and has %d", pod.Name, count, len(grants))
	}
	// A claim's cores are always in percent.
	v.computeUnits = false
	for _, g := range grants {
		memory, cores := expected(v, card{Devmem: a.claims.limits[g.part("memory")] >> 20}, value)
		if a.namesCards && g.holds[g.turns()] != allTurns && (g.holds[g.part("memory")] != memory<<20 || g.holds[g.part("cores")] < cores) {
			a.report("pod %s asks for %d MiB and %d cores, and has %d and %d of device %s", pod.Name, memory, cores, g.holds[g.part("memory")]>>20, g.holds[g.part("cores")], g.id)
		}
	}
	return served
}

// Orphans names the claims whose devices no pod uses, and that the claim controller will not free. There may be some
// while a scheduler is between a claim's write and a Binding.
func (a *Auditor) Orphans() (names []string) {
	for _, al := range a.claims.allocations {
		used, leaving := false, len(al.claim.Status.ReservedFor) > 0
		for _, consumer := range al.claim.Status.ReservedFor {
			used, leaving = used || a.placed[consumer.UID] != nil, leaving && a.claims.dropped[consumer.UID]
		}
		if !al.adopted && (!used && !leaving || !slices.Contains(al.claim.Finalizers, resourcev1.Finalizer)) {
			names = append(names, al.claim.Name)
		}
	}
	slices.Sort(names)
	return names
}

// CheckClaimants is for when pods and claims have been observed up to the same moment. It reports the running pods that
// have lost a claim.
func (a *Auditor) CheckClaimants() {
	for _, uid := range slices.Sorted(maps.Keys(a.claims.running)) {
		pod := a.claims.running[uid]
		for _, name := range claimsOf(pod) {
			if r, reserved := a.claims.reservations[uid][name]; reserved && !r.reserves(uid) {
				a.report("pod %s runs, but has lost its claim %s", pod.Name, name)
			}
		}
	}
}

// CheckClaims is for the end of a run.
func (a *Auditor) CheckClaims() {
	a.CheckClaimants()
	for _, name := range a.Orphans() {
		a.report("claim %s keeps its devices for no pod, or lacks the finalizer that would free them", name)
	}
}
