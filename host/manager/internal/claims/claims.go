// Package claims tells which of a pod's ResourceClaims are for cards. It goes by the claims' classes and not by the
// present nodes, so that it is also right for a cluster that has yet to scale up.
package claims

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// Cards is what a pod's claims ask for. The zero value is for a pod without any.
type Cards struct {
	// vendors has those whose cards a claim may get, by the pod's name for it.
	vendors map[string]hami.Vendors
	// Unknown is set if a claim, a template or a class has yet to be made.
	Unknown bool
}

// Any reports whether some claim is for cards.
func (c Cards) Any() bool { return len(c.vendors) > 0 }

// Has reports whether a container names a claim that may get the vendor's cards.
func (c Cards) Has(container *corev1.Container, vendor *hami.Vendor) bool {
	return slices.ContainsFunc(container.Resources.Claims, func(named corev1.ResourceClaim) bool { return slices.Contains(c.vendors[named.Name], vendor) })
}

// A Finder reads the API server, since a pod often follows its claim by milliseconds.
type Finder struct {
	Live    client.Reader
	Vendors hami.Vendors
}

// Of makes no request for a pod without claims.
func (f Finder) Of(ctx context.Context, namespace string, pod *corev1.Pod) (Cards, error) {
	s := &search{Finder: f, classes: map[string]*resourcev1.DeviceClass{}}
	cards := Cards{vendors: map[string]hami.Vendors{}}
	for _, entry := range pod.Spec.ResourceClaims {
		var vendors hami.Vendors
		for _, request := range s.requests(ctx, namespace, entry) {
			if exactly := request.Exactly; exactly != nil {
				vendors = append(vendors, s.vendorsOf(ctx, exactly.DeviceClassName, exactly.Selectors)...)
			}
			for _, choice := range request.FirstAvailable {
				vendors = append(vendors, s.vendorsOf(ctx, choice.DeviceClassName, choice.Selectors)...)
			}
		}
		if len(vendors) > 0 {
			cards.vendors[entry.Name] = vendors
		}
	}
	cards.Unknown = s.missing
	return cards, s.err
}

// A search keeps its first error.
type search struct {
	Finder
	classes map[string]*resourcev1.DeviceClass
	missing bool
	err     error
}

// get leaves the object empty if it cannot be read.
func (s *search) get(ctx context.Context, namespace, name string, object client.Object) {
	// The API server refuses a pod with such a name after the webhooks have seen it.
	if s.err != nil || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return
	}
	switch err := s.Live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object); {
	case apierrors.IsNotFound(err):
		s.missing = true
	case !meta.IsNoMatchError(err): // Before Kubernetes 1.34, claims are not Inlay's.
		s.err = err
	}
}

func (s *search) requests(ctx context.Context, namespace string, entry corev1.PodResourceClaim) []resourcev1.DeviceRequest {
	if entry.ResourceClaimName != nil {
		var claim resourcev1.ResourceClaim
		s.get(ctx, namespace, *entry.ResourceClaimName, &claim)
		return claim.Spec.Devices.Requests
	}
	var template resourcev1.ResourceClaimTemplate
	s.get(ctx, namespace, ptr.Deref(entry.ResourceClaimTemplateName, ""), &template)
	return template.Spec.Spec.Devices.Requests
}

// vendorsOf looks for the names of drivers, and for the agent's driver those of vendors, in the selectors' text.
func (s *search) vendorsOf(ctx context.Context, className string, selectors []resourcev1.DeviceSelector) (vendors hami.Vendors) {
	class := s.classes[className]
	if class == nil {
		class = &resourcev1.DeviceClass{}
		s.classes[className] = class
		s.get(ctx, "", className, class)
	}
	quotes := func(name string) bool {
		return slices.ContainsFunc(slices.Concat(class.Spec.Selectors, selectors), func(selector resourcev1.DeviceSelector) bool {
			return selector.CEL != nil && strings.Contains(strings.ReplaceAll(selector.CEL.Expression, "'", `"`), `"`+name+`"`)
		})
	}
	names := func(driver string) bool { return driver == className || quotes(driver) }
	anyVendor := !slices.ContainsFunc(s.Vendors, func(v *hami.Vendor) bool { return quotes(v.Word) })
	for _, v := range s.Vendors {
		if names(dra.Name) && (anyVendor || quotes(v.Word)) || ptr.Deref(class.Spec.ExtendedResourceName, "") == string(v.Count) ||
			slices.ContainsFunc(v.Drivers, func(d *dra.Driver) bool { return names(d.Name) }) {
			vendors = append(vendors, v)
		}
	}
	return vendors
}
