package claims

import (
	"fmt"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A wish is what a claim without an allocation asks for.
type wish struct {
	// choices has the ways to meet each of its requests with cards, the best first.
	choices [][]hami.Request
	// cards is set if it may get any. With fallback, plugins cannot choose them.
	cards, fallback bool
	// ordered is set if it prefers some devices to others.
	ordered bool
	problem error
}

func (s *Store) wishOf(e *entry) *wish {
	if e.epoch != s.epoch {
		e.wish, e.epoch = s.newWish(e.object), s.epoch
	}
	return e.wish
}

// An option is a request, or one of its subrequests.
type option struct {
	name string
	resourcev1.ExactDeviceRequest
}

func optionsOf(request *resourcev1.DeviceRequest) (options []option) {
	if request.Exactly != nil {
		return []option{{request.Name, *request.Exactly}}
	}
	for _, sub := range request.FirstAvailable {
		options = append(options, option{resourceclaim.CreateSubRequestRef(request.Name, sub.Name), resourcev1.ExactDeviceRequest{
			DeviceClassName: sub.DeviceClassName, Selectors: sub.Selectors, AllocationMode: sub.AllocationMode, Count: sub.Count,
			Tolerations: sub.Tolerations, Capacity: sub.Capacity, DerivedAttributes: sub.DerivedAttributes,
		}})
	}
	return options
}

func (s *Store) newWish(claim *resourcev1.ResourceClaim) *wish {
	w, spec, others, least := &wish{}, &claim.Spec.Devices, false, int64(0)
	refuse := func(name, format string, args ...any) *wish {
		return &wish{problem: NoDevice{fmt.Errorf("request %s of claim %s: %s", name, claim.Name, fmt.Sprintf(format, args...))}}
	}
	for i := range spec.Requests {
		request, options := &spec.Requests[i], optionsOf(&spec.Requests[i])
		var choices []hami.Request
		problem, possible, fewest := "it is of a kind that this version of Inlay does not know", false, int64(resourcev1.AllocationResultsMaxSize+1)
		for _, o := range options {
			if s.classes[o.DeviceClassName] == nil {
				return refuse(o.name, "the device class %s does not exist", o.DeviceClassName)
			}
			numa, simple := constraintOn(spec, o.name)
			m, count := s.maskOf(o.ExactDeviceRequest, numa), max(1, o.Count)
			if m.problem != "" {
				problem = m.problem
				continue
			}
			possible, fewest, others, w.cards = true, min(fewest, count), others || m.others, w.cards || m.cards
			w.fallback = w.fallback || m.intricate || !simple || ptr.Deref(o.AdminAccess, false) || len(o.DerivedAttributes) > 0 ||
				o.AllocationMode == resourcev1.DeviceAllocationModeAll
			for _, r := range m.requests {
				counted := *r
				counted.Count = int32(min(count, hami.MaxCards))
				choices = append(choices, hami.Request{Request: &counted, From: s.Vendors.Find(r.Vendor), Claim: claim.Name, Entry: o.name})
			}
		}
		if least += fewest; !possible {
			return refuse(request.Name, "%s", problem)
		} else if least > resourcev1.AllocationResultsMaxSize {
			return refuse(request.Name, "a claim can have at most %d devices", resourcev1.AllocationResultsMaxSize)
		}
		w.choices, w.ordered = append(w.choices, choices), w.ordered || len(options) > 1
	}
	w.fallback = w.cards && (w.fallback || others)
	return w
}

// constraintOn returns the attribute by which a request's cards must be on one NUMA node, and whether it is subject to no
// other constraint.
func constraintOn(spec *resourcev1.DeviceClaim, name string) (numa *resourcev1.FullyQualifiedName, simple bool) {
	base := resourceclaim.BaseRequestRef(name)
	for _, c := range spec.Constraints {
		if len(c.Requests) > 0 && !slices.Contains(c.Requests, name) && !slices.Contains(c.Requests, base) {
			continue
		}
		alone := len(spec.Requests) == 1 || len(c.Requests) == 1
		if !alone || numa != nil || c.MatchAttribute == nil || dra.Unqualified(*c.MatchAttribute) != dra.Unqualified(dra.NUMAAttribute) {
			return nil, false
		}
		numa = c.MatchAttribute
	}
	return numa, true
}
