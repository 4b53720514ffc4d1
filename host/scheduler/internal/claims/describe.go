package claims

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A NotReady error says that a pod's claim is not there to be allocated, as for a moment after the pod was made.
type NotReady struct{ error }

// A NoDevice error says that no device could serve a pod's claim, until a slice or a class changes.
type NoDevice struct{ error }

func notReady(format string, args ...any) error { return NotReady{fmt.Errorf(format, args...)} }

// Complete adds to a pod what its claims hold and, if it waits, what they ask for.
func (s *Store) Complete(pod *ledger.Pod) error {
	switch object := pod.Object(); {
	case object.Spec.NodeName != "":
		s.describeBound(pod)
		return nil
	case len(object.Spec.ResourceClaims)+len(s.classes) == 0 && !tied(pod):
		return nil
	case s.leftover(object) != nil:
		return notReady("the claim that an earlier attempt made for it is being deleted")
	}
	choices, err := s.describeClaims(pod)
	if err != nil {
		return err
	}
	// The fallback would not know of the cards that a plugin picks for the same pod.
	ways := [][]hami.Request{pod.Requests}
	if !pod.Fallback {
		ways = s.waysToServe(pod)
		if pod.Generated == "" && tied(pod) {
			return NoDevice{errors.New("an earlier attempt has tied it to the cards of DRA drivers, and none can serve it now; create it again to let it use others")}
		}
	}
	for _, options := range choices {
		var longer [][]hami.Request
		for _, option := range options {
			for _, way := range ways {
				longer = append(longer, append(slices.Clip(way), option))
			}
		}
		ways = longer
	}
	for _, way := range slices.Backward(ways[1:]) {
		other := *pod
		other.Requests, pod.Else = way, &other
	}
	pod.Requests = ways[0]
	return nil
}

// successorMark begins no UID that the API server gives.
const successorMark = "next-"

// Successor returns the pod that a placed one's controller would make in its place. Its claims are described as if they had no
// cards yet.
func Successor(pod *corev1.Pod) *corev1.Pod {
	next := *pod
	next.UID, next.Spec.NodeName = successorMark+pod.UID, ""
	next.Status = corev1.PodStatus{ResourceClaimStatuses: pod.Status.ResourceClaimStatuses}
	return &next
}

// successorOf returns a claim as a Successor would find it.
func (s *Store) successorOf(e *entry) (*entry, error) {
	if w := s.wishOf(e); len(e.object.Status.ReservedFor) > 1 || !w.cards || w.fallback {
		return nil, fmt.Errorf("the place of claim %s cannot be planned", e.object.Name)
	}
	next := &resourcev1.ResourceClaim{Spec: e.object.Spec}
	next.Namespace, next.Name = e.object.Namespace, e.object.Name+"/next"
	return &entry{object: next}, nil
}

func (s *Store) describeBound(pod *ledger.Pod) {
	for _, key := range NamedBy(pod.Object()) {
		if e := s.claims[key]; e != nil {
			s.hold(pod, e)
		}
	}
	// Only a scheduler writes this status. The claim that it names holds the cards of those requests.
	if status := pod.Object().Status.ExtendedResourceClaimStatus; status != nil {
		pod.Requests = slices.DeleteFunc(pod.Requests, func(r hami.Request) bool {
			return slices.ContainsFunc(status.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool { return m.ResourceName == string(r.From.Count) })
		})
	}
}

// hold returns a claim's allocation, if it has one or is about to, and adds its cards to the pod.
func (s *Store) hold(pod *ledger.Pod, e *entry) *resourcev1.AllocationResult {
	allocation, holders := e.object.Status.Allocation, s.holders(KeyOf(e.object))
	for i := 0; allocation == nil && i < len(holders); i++ {
		// A bound pod's record is what the claim said earlier.
		if holders[i].Object().Spec.NodeName == "" {
			allocation = holders[i].Claim(e.object.Name).Allocation
		}
	}
	// Anybody can make a pod that names one node and a claim on another. It never starts, and a stand-in holds the cards.
	if node := pod.Object().Spec.NodeName; allocation != nil && node != "" && cmp.Or(s.nodeOf(allocation), node) != node {
		return allocation
	}
	if shares := s.drivers.Shares(allocation); len(shares) > 0 {
		pod.Claims = append(pod.Claims, ledger.Claim{
			Name: e.object.Name, Allocation: allocation, Shares: shares, Charged: pays(pod.Object(), e.object, holders),
			Generated: e.object.Annotations[resourcev1.ExtendedResourceClaimAnnotation] == "true" && pod.Object().Status.ExtendedResourceClaimStatus != nil &&
				pod.Object().Status.ExtendedResourceClaimStatus.ResourceClaimName == e.object.Name,
		})
	}
	return allocation
}

// pays reports whether a pod is the first, among a claim's holders and itself, for which the claim was reserved.
func pays(pod *corev1.Pod, claim *resourcev1.ResourceClaim, holders []*ledger.Pod) bool {
	for _, user := range claim.Status.ReservedFor {
		if user.UID == pod.UID || slices.ContainsFunc(holders, func(h *ledger.Pod) bool { return h.Object().UID == user.UID }) {
			return user.UID == pod.UID
		}
	}
	return len(holders) == 0 || holders[0].Object().UID == pod.UID
}

// lookUp returns nil for a reference that needs no claim.
func (s *Store) lookUp(pod *corev1.Pod, reference *corev1.PodResourceClaim) (*entry, error) {
	name, generated, err := resourceclaim.Name(pod, reference)
	if err != nil && reference.ResourceClaimTemplateName != nil {
		return nil, notReady("no claim has been made for it from the template %s; see that the template exists", *reference.ResourceClaimTemplateName)
	} else if name == nil {
		return nil, err
	}
	switch e := s.claims[Key{Namespace: pod.Namespace, Name: *name}]; {
	case e == nil:
		return nil, notReady("its claim %s does not exist", *name)
	case e.object.DeletionTimestamp != nil:
		return nil, notReady("its claim %s is being deleted", *name)
	case e.releasing:
		return nil, notReady("its claim %s is being released from an earlier attempt", *name)
	case strings.HasPrefix(string(pod.UID), successorMark):
		return s.successorOf(e)
	case generated:
		return e, resourceclaim.IsForPod(pod, e.object, true)
	default:
		return e, nil
	}
}

// describeClaims returns the choices for each request that plugins are to place.
func (s *Store) describeClaims(pod *ledger.Pod) (choices [][]hami.Request, err error) {
	var wished, seen []string
	names, ordered, uncertain := map[string]string{}, false, 0
	for _, reference := range pod.Object().Spec.ResourceClaims {
		e, err := s.lookUp(pod.Object(), &reference)
		if err != nil {
			return nil, err
		} else if e == nil {
			continue
		}
		names[reference.Name] = e.object.Name
		if slices.Contains(seen, e.object.Name) {
			continue
		}
		seen = append(seen, e.object.Name)
		if allocation := s.hold(pod, e); allocation != nil {
			if err := s.pin(pod, e.object, allocation); err != nil {
				return nil, err
			}
			continue
		}
		w := s.wishOf(e)
		if w.problem != nil {
			return nil, w.problem
		}
		pod.Fallback = pod.Fallback || w.fallback || e.unconfirmed
		if !w.cards {
			pod.Ordered = pod.Ordered || w.ordered
			continue
		}
		wished, choices, ordered = append(wished, e.object.Name), append(choices, w.choices...), ordered || w.ordered
	}
	for _, options := range choices {
		if len(options) > 1 {
			uncertain++
		}
	}
	// Each way to meet the requests costs a ranking.
	if pod.Fallback || uncertain > 1 {
		pod.Fallback, pod.Ordered, wished, choices = true, pod.Ordered || ordered, nil, nil
	}
	pod.Own, pod.Others = append(pod.Own, wished...), nil
	for _, reference := range pod.Object().Spec.ResourceClaims {
		if name := names[reference.Name]; name != "" && !slices.Contains(pod.Own, name) {
			pod.Others = append(pod.Others, reference)
		}
	}
	return choices, s.checkContainers(pod.Object(), names, choices)
}

// pin ties a pod to the node of a claim that has cards already.
func (s *Store) pin(pod *ledger.Pod, claim *resourcev1.ResourceClaim, allocation *resourcev1.AllocationResult) error {
	node := s.nodeOf(allocation)
	switch {
	case !resourceclaim.CanBeReserved(claim) && !resourceclaim.IsReservedForPod(pod.Object(), claim, false):
		return fmt.Errorf("its claim %s has %d pods, which is the most that one can", claim.Name, len(claim.Status.ReservedFor))
	case node == "" || pod.Claim(claim.Name) == nil:
		return nil
	case pod.Node != "" && pod.Node != node:
		return fmt.Errorf("its claims have cards on two nodes, %s and %s", pod.Node, node)
	}
	pod.Node = node
	if !slices.ContainsFunc(allocation.Devices.Results, func(r resourcev1.DeviceRequestAllocationResult) bool { return len(r.BindingConditions) > 0 }) {
		pod.Own = append(pod.Own, claim.Name)
	}
	return nil
}

// checkContainers refuses what the agent would: each request sets the variables that name its vendor's cards, so a container
// with two would see the cards of only one.
func (s *Store) checkContainers(pod *corev1.Pod, names map[string]string, choices [][]hami.Request) error {
	for row := 0; len(choices) > 1 && row < hami.Rows(pod); row++ {
		container, used := hami.ContainerAt(pod, row), map[string]string{}
		for _, options := range choices {
			r := options[0]
			uses := slices.ContainsFunc(container.Resources.Claims, func(c corev1.ResourceClaim) bool {
				return names[c.Name] == r.Claim && (c.Request == "" || c.Request == resourceclaim.BaseRequestRef(r.Entry))
			})
			if !uses || !s.onlyOwnDriver(r) {
				continue
			}
			if used[r.Vendor] != "" {
				return fmt.Errorf("container %s uses the requests %s and %s, but %s can give a container the cards of only one; raise the count of one request instead",
					container.Name, used[r.Vendor], r.Entry, dra.Name)
			}
			used[r.Vendor] = r.Entry
		}
	}
	return nil
}

func (s *Store) onlyOwnDriver(r hami.Request) bool {
	for _, v := range s.variants {
		if v.idle != nil && v.example.pool.driver != dra.Name && v.idle.Vendor == r.Vendor && r.AllowsVariant(v.idle) {
			return false
		}
	}
	return true
}
