package claims

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// masks holds what each kind of request may have, until the variants or the classes change.
type masks struct {
	classes classes
	// serving has the class that serves each extended resource.
	serving    map[corev1.ResourceName]*resourcev1.DeviceClass
	identifies *regexp.Regexp

	epoch     uint64
	byRequest map[string]*mask
	// namesDevices is set once a mask depends on single devices, so that any slice can outdate it.
	namesDevices bool
	// trials counts the times that the allocator was asked what a request takes of a variant.
	trials int
}

func newMasks(drivers dra.Drivers) masks {
	return masks{classes: classes{}, identifies: identifies(drivers), epoch: 1}
}

// Epoch changes whenever a waiting pod may have to be described anew though neither it nor its claims have changed.
func (s *Store) Epoch() uint64 { return s.epoch }

func (s *Store) outdate() { s.epoch, s.byRequest, s.namesDevices = s.epoch+1, nil, false }

// SetClass records a change. One of the two versions may be nil.
func (s *Store) SetClass(old, class *resourcev1.DeviceClass) {
	if old != nil {
		delete(s.classes, old.Name)
	}
	if class != nil {
		s.classes[class.Name] = class
	}
	// The newest class serves a resource, and of two that are as new the first by name.
	s.serving = map[corev1.ResourceName]*resourcev1.DeviceClass{}
	for _, name := range slices.Sorted(maps.Keys(s.classes)) {
		if c := s.classes[name]; c.Spec.ExtendedResourceName != nil {
			resource := corev1.ResourceName(*c.Spec.ExtendedResourceName)
			if other := s.serving[resource]; other == nil || c.CreationTimestamp.After(other.CreationTimestamp.Time) {
				s.serving[resource] = c
			}
		}
	}
	s.outdate()
}

// A mask is what one request of a claim may have.
type mask struct {
	// requests has one for each vendor, without a count.
	requests []*abi.Request
	// cards and others say what it selects. With intricate, plugins cannot choose among its cards.
	cards, others, intricate bool
	// problem says why it can have nothing.
	problem string
}

// A grant is what a request takes of a variant, in the terms of both.
type grant struct {
	*abi.Grant
	of *variant
}

// maskOf takes the attribute in which the request's cards must agree, if it has one.
func (s *Store) maskOf(request resourcev1.ExactDeviceRequest, numa *resourcev1.FullyQualifiedName) *mask {
	request.Count, request.AllocationMode = 1, resourcev1.DeviceAllocationModeExactCount
	key := keyOf(&request, numa)
	m := s.byRequest[key]
	if m == nil {
		m = s.newMask(&request, numa)
		s.byRequest = remember(s.byRequest, key, m)
	}
	return m
}

func keyOf(request *resourcev1.ExactDeviceRequest, numa *resourcev1.FullyQualifiedName) string {
	encoded, _ := request.Marshal() // It has no field that can fail to encode.
	if numa != nil {
		encoded = append(encoded, *numa...)
	}
	return string(encoded)
}

func (s *Store) newMask(request *resourcev1.ExactDeviceRequest, numa *resourcev1.FullyQualifiedName) *mask {
	m, selectors := &mask{}, slices.Concat(s.classes[request.DeviceClassName].Spec.Selectors, request.Selectors)
	var grants []*grant
	var ids []string
	var failure error
	singly := false
	for _, key := range slices.Sorted(maps.Keys(s.variants)) {
		v := s.variants[key]
		verdict := s.judge(selectors, v)
		var selected []string
		if verdict.singly {
			s.namesDevices = true
			selected, verdict.err = s.selected(selectors, v)
			verdict.matches = len(selected) > 0
		}
		failure = cmp.Or(failure, verdict.err)
		m.others = m.others || verdict.matches && v.idle == nil
		if !verdict.matches || v.idle == nil {
			continue
		}
		m.cards = true
		g := s.grantOf(v, request, numa)
		if g == nil {
			continue
		}
		grants, singly, m.intricate = append(grants, g), singly || verdict.singly, m.intricate || v.intricate
		if !verdict.singly {
			selected, _ = s.selected(nil, v) // No selector, no error.
		}
		ids = append(ids, selected...)
	}
	switch {
	case m.others:
	case len(grants) > 0:
		m.requests, m.intricate = requestsFor(grants), m.intricate || singly && len(ids) > hami.MaxCards
	case m.cards:
		m.problem = "none of the cards that it selects has the capacity that it asks for, the attribute of its constraint, and no taint that it does not tolerate"
	case failure != nil:
		m.problem = fmt.Sprintf("a selector fails: %.200s", strings.Join(strings.Fields(failure.Error()), " "))
	default:
		m.problem = "no device matches its selectors and those of the class " + request.DeviceClassName
	}
	slices.Sort(ids)
	for _, r := range m.requests {
		r.SameNuma = numa != nil
		if singly {
			r.UseIds = ids
		}
	}
	return m
}

// selected returns the ids of a variant's devices that match, but at most one more than a request can name.
func (s *Store) selected(selectors []resourcev1.DeviceSelector, v *variant) (ids []string, failure error) {
	for d := range v.devices {
		matches, err := s.selects(selectors, d)
		if failure = cmp.Or(failure, err); matches {
			ids = append(ids, d.ID)
		}
		if len(ids) > hami.MaxCards {
			break
		}
	}
	return ids, failure
}

// grantOf has the allocator try a request, less its selectors, on an idle card. It returns nil if that fails.
func (s *Store) grantOf(v *variant, request *resourcev1.ExactDeviceRequest, numa *resourcev1.FullyQualifiedName) *grant {
	bare := &resourcev1.ExactDeviceRequest{Count: 1, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Capacity: request.Capacity, Tolerations: request.Tolerations}
	key := keyOf(bare, numa)
	g, known := v.grants[key]
	if known {
		return g
	}
	s.trials++
	claim := &resourcev1.ResourceClaim{}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "trial", Exactly: bare}}
	if numa != nil {
		claim.Spec.Devices.Constraints = []resourcev1.DeviceConstraint{{MatchAttribute: numa}}
	}
	bare.DeviceClassName = "any"
	node := &corev1.Node{}
	node.Name = v.example.node
	example := *v.example.object
	example.BindingConditions, example.BindingFailureConditions = nil, nil
	offer := offer{}
	offer.add(v.example, &example)
	// An error is a request that this card cannot serve.
	if results, _ := s.allocate(node, offer, structured.AllocatedState{}, classes{"any": {}}, claim); len(results) == 1 {
		g = &grant{&abi.Grant{Variant: v.idle.Variant}, v}
		g.MemoryMib, g.Cores = s.drivers.Shares(&results[0])[0].On(v.idle.MemoryMib, v.idle.Cores)
	}
	v.grants = remember(v.grants, key, g)
	return g
}

// requestsFor returns a request for each vendor. Its plain amounts are the least of its grants'.
func requestsFor(grants []*grant) (requests []*abi.Request) {
	slices.SortFunc(grants, func(a, b *grant) int { return cmp.Compare(a.Variant, b.Variant) })
	for _, g := range grants {
		card := g.of.idle
		i := slices.IndexFunc(requests, func(r *abi.Request) bool { return r.Vendor == card.Vendor })
		if i < 0 {
			i, requests = len(requests), append(requests, &abi.Request{Vendor: card.Vendor, Claimed: true, MemoryMib: g.MemoryMib, MemoryPercent: 100, CorePercent: 100})
		}
		r := requests[i]
		r.Grants, r.MemoryMib, r.CorePercent = append(r.Grants, g.Grant), min(r.MemoryMib, g.MemoryMib), min(r.CorePercent, 100*g.Cores/card.Cores)
		if g.MemoryMib < card.MemoryMib {
			r.MemoryPercent = 0
		}
	}
	for _, r := range requests {
		if r.MemoryPercent == 100 {
			r.MemoryMib = 0
		}
	}
	slices.SortFunc(requests, func(a, b *abi.Request) int { return strings.Compare(a.Vendor, b.Vendor) })
	return requests
}
