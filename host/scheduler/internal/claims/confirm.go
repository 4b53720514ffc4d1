package claims

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/bind"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

const markDomain = "chosen.inlay.dev"

func errGone(id string) error { return fmt.Errorf("device %s is gone", id) }

// Confirm has the allocator confirm the cards that were chosen for a pod's claims on a node, and returns the pod with their
// allocations. Each chosen card is marked for its request, which then selects that mark, so the allocator has no other choice.
func (s *Store) Confirm(pod *ledger.Pod, node *ledger.Node) (*ledger.Pod, error) {
	if !slices.ContainsFunc(pod.Claims, func(c ledger.Claim) bool { return c.Allocation == nil }) {
		return pod, nil
	}
	marked, used := map[*device]*resourcev1.Device{}, nothingUsed()
	for i := range pod.Requests {
		for k := 0; pod.ClaimOf(i) != "" && k < len(pod.Allocation[i]); k++ {
			d := s.devices[pod.Allocation[i][k].CardID]
			if d == nil {
				return nil, errGone(pod.Allocation[i][k].CardID)
			}
			if marked[d] == nil {
				own := *d.object
				own.Attributes = map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{}
				maps.Copy(own.Attributes, d.object.Attributes)
				marked[d] = &own
				d.use(node.Cards[node.Find(d.Vendor, d.ID)], &used)
			}
			marked[d].Attributes[resourcev1.QualifiedName(fmt.Sprint(markDomain, "/r", i))] = resourcev1.DeviceAttribute{BoolValue: new(true)}
		}
	}
	shown := offer{}
	for _, d := range slices.SortedFunc(maps.Keys(marked), func(a, b *device) int { return node.Find(a.Vendor, a.ID) - node.Find(b.Vendor, b.ID) }) {
		shown.add(d, marked[d])
	}

	settled := *pod
	settled.Claims = slices.Clone(pod.Claims)
	var open []*ledger.Claim
	var narrowed []*resourcev1.ResourceClaim
	for i := range settled.Claims {
		if claim := &settled.Claims[i]; claim.Allocation == nil {
			object, err := s.objectOf(pod, claim.Name)
			if err != nil {
				return nil, err
			}
			open, narrowed = append(open, claim), append(narrowed, narrow(object, pod))
		}
	}
	results, err := s.allocate(node.Object, shown, used, s.classes, narrowed...)
	if len(results) != len(open) {
		for _, claim := range open {
			if e := s.claims[Key{Namespace: pod.Object().Namespace, Name: claim.Name}]; e != nil {
				e.unconfirmed = true
			}
		}
		s.paths.WithLabelValues("unconfirmed").Add(float64(len(open)))
		return nil, fmt.Errorf("the allocator does not confirm the cards that were chosen on node %s: %w", node.Object.Name, cmp.Or(err, errors.New("they do not fit")))
	}
	for i, claim := range open {
		claim.Allocation, claim.Shares = &results[i], s.drivers.Shares(&results[i])
	}
	s.paths.WithLabelValues("plugin").Add(float64(len(open)))
	return &settled, nil
}

func (s *Store) objectOf(pod *ledger.Pod, name string) (*resourcev1.ResourceClaim, error) {
	if name == pod.Generated {
		return s.generate(pod)
	}
	if e := s.claims[Key{Namespace: pod.Object().Namespace, Name: name}]; e != nil {
		return e.object, nil
	}
	return nil, fmt.Errorf("claim %s is gone", name)
}

// narrow returns a claim whose requests match only the cards with their marks.
func narrow(claim *resourcev1.ResourceClaim, pod *ledger.Pod) *resourcev1.ResourceClaim {
	narrowed := *claim
	narrowed.Spec.Devices.Requests = slices.Clone(claim.Spec.Devices.Requests)
	for i, r := range pod.Requests {
		if pod.ClaimOf(i) != claim.Name {
			continue
		}
		mark := resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: fmt.Sprintf("has(device.attributes[%q].r%d)", markDomain, i)}}
		requests := narrowed.Spec.Devices.Requests
		request := &requests[slices.IndexFunc(requests, func(other resourcev1.DeviceRequest) bool { return other.Name == resourceclaim.BaseRequestRef(r.Entry) })]
		if request.Exactly != nil {
			exactly := *request.Exactly
			exactly.Selectors, request.Exactly = append(slices.Clip(exactly.Selectors), mark), &exactly
			continue
		}
		sub := request.FirstAvailable[slices.IndexFunc(request.FirstAvailable, func(sub resourcev1.DeviceSubRequest) bool {
			return resourceclaim.CreateSubRequestRef(request.Name, sub.Name) == r.Entry
		})]
		sub.Selectors = append(slices.Clip(sub.Selectors), mark)
		request.FirstAvailable = []resourcev1.DeviceSubRequest{sub}
	}
	return &narrowed
}

// WithFallback returns a placed pod with the cards that upstream's plugin has picked for some of its claims.
func (s *Store) WithFallback(pod *ledger.Pod, pending []*resourcev1.ResourceClaim) *ledger.Pod {
	held := *pod
	for _, claim := range pending {
		shares, name := s.drivers.Shares(claim.Status.Allocation), claim.Name
		if len(shares) == 0 {
			continue
		}
		// Upstream has yet to name the claim that it makes for extended resources.
		if claim.GenerateName != "" && claim.ResourceVersion == "" {
			name = string(pod.Object().UID)
		}
		held.Claims = append(slices.Clip(held.Claims), ledger.Claim{Name: name, Allocation: claim.Status.Allocation, Shares: shares, Charged: true})
	}
	return &held
}

// Writes returns what must be written of a confirmed pod's claims before its Binding.
func (s *Store) Writes(pod *ledger.Pod) (writes []bind.Claim, err error) {
	for _, claim := range pod.Claims {
		if claim.Name != pod.Generated && !slices.Contains(pod.Own, claim.Name) {
			if pod.Fallback {
				s.paths.WithLabelValues("fallback").Inc()
			}
			continue
		}
		write := bind.Claim{Allocation: claim.Allocation}
		if write.Object, err = s.objectOf(pod, claim.Name); err != nil {
			return nil, err
		}
		if claim.Name == pod.Generated {
			write.Status = &corev1.PodExtendedResourceClaimStatus{ResourceClaimName: claim.Name, RequestMappings: s.mappings(pod)}
		}
		writes = append(writes, write)
	}
	return writes, nil
}

// Join returns a waiting pod as it is when another member of its group brings some of its claims' cards.
func Join(pod *ledger.Pod, brought func(claim string) bool) *ledger.Pod {
	if pod == nil {
		return nil
	}
	joined := *pod
	joined.Requests = slices.DeleteFunc(slices.Clone(pod.Requests), func(r hami.Request) bool { return brought(r.Claim) })
	joined.Else = Join(pod.Else, brought)
	return &joined
}
