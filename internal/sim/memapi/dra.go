package memapi

import (
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	apply "k8s.io/client-go/applyconfigurations/resource/v1"
	typedresource "k8s.io/client-go/kubernetes/typed/resource/v1"
	defaults "k8s.io/kubernetes/pkg/apis/resource/v1"
)

type (
	claim     = resourcev1.ResourceClaim
	template  = resourcev1.ResourceClaimTemplate
	slice     = resourcev1.ResourceSlice
	class     = resourcev1.DeviceClass
	taintRule = resourcev1.DeviceTaintRule
)

// dra serves resource.k8s.io/v1.
type dra struct {
	typedresource.ResourceV1Interface
	claims     kind[claim, *claim, resourcev1.ResourceClaimList]
	templates  kind[template, *template, resourcev1.ResourceClaimTemplateList]
	slices     kind[slice, *slice, resourcev1.ResourceSliceList]
	classes    kind[class, *class, resourcev1.DeviceClassList]
	taintRules kind[taintRule, *taintRule, resourcev1.DeviceTaintRuleList]
}

func newDRA(c *Client) *dra {
	d := &dra{ResourceV1Interface: c.Clientset.ResourceV1()}
	d.claims.store, d.claims.admit = newStore[claim](c, "resourceclaims"), admitClaim
	d.claims.newList = func(items []claim, meta metav1.ListMeta) *resourcev1.ResourceClaimList {
		return &resourcev1.ResourceClaimList{ListMeta: meta, Items: items}
	}
	d.claims.around = func(write Write, apply func() error) error {
		if c.AroundClaimWrite != nil {
			return c.AroundClaimWrite(write, apply)
		}
		return apply()
	}
	d.templates.store = newStore[template](c, "resourceclaimtemplates")
	d.templates.admit = func(_, t *template, _ bool) error { defaults.SetObjectDefaults_ResourceClaimTemplate(t); return nil }
	d.templates.newList = func(items []template, meta metav1.ListMeta) *resourcev1.ResourceClaimTemplateList {
		return &resourcev1.ResourceClaimTemplateList{ListMeta: meta, Items: items}
	}
	d.slices.store, d.slices.fields = newStore[slice](c, "resourceslices"), sliceFields
	d.slices.newList = func(items []slice, meta metav1.ListMeta) *resourcev1.ResourceSliceList {
		return &resourcev1.ResourceSliceList{ListMeta: meta, Items: items}
	}
	d.classes.store = newStore[class](c, "deviceclasses")
	d.classes.newList = func(items []class, meta metav1.ListMeta) *resourcev1.DeviceClassList {
		return &resourcev1.DeviceClassList{ListMeta: meta, Items: items}
	}
	d.taintRules.store = newStore[taintRule](c, "devicetaintrules")
	d.taintRules.newList = func(items []taintRule, meta metav1.ListMeta) *resourcev1.DeviceTaintRuleList {
		return &resourcev1.DeviceTaintRuleList{ListMeta: meta, Items: items}
	}
	return d
}

// ServeDRA lists resource.k8s.io/v1 in discovery, without which a scheduler takes it to be empty. Call it before use.
func (c *Client) ServeDRA() {
	served := &metav1.APIResourceList{GroupVersion: resourcev1.SchemeGroupVersion.String()}
	for _, resource := range []schema.GroupResource{
		c.dra.claims.resource, c.dra.templates.resource, c.dra.slices.resource, c.dra.classes.resource, c.dra.taintRules.resource,
	} {
		served.APIResources = append(served.APIResources, metav1.APIResource{Name: resource.Resource})
	}
	c.Resources = append(c.Resources, served)
}

// ResourceV1 implements kubernetes.Interface.
func (c *Client) ResourceV1() typedresource.ResourceV1Interface { return c.dra }

func (d *dra) ResourceClaims(namespace string) typedresource.ResourceClaimInterface {
	return typed[claim, *claim, resourcev1.ResourceClaimList, apply.ResourceClaimApplyConfiguration]{&d.claims, namespace}
}

func (d *dra) ResourceClaimTemplates(namespace string) typedresource.ResourceClaimTemplateInterface {
	return typed[template, *template, resourcev1.ResourceClaimTemplateList, apply.ResourceClaimTemplateApplyConfiguration]{&d.templates, namespace}
}

func (d *dra) ResourceSlices() typedresource.ResourceSliceInterface {
	return typed[slice, *slice, resourcev1.ResourceSliceList, apply.ResourceSliceApplyConfiguration]{kind: &d.slices}
}

func (d *dra) DeviceClasses() typedresource.DeviceClassInterface {
	return typed[class, *class, resourcev1.DeviceClassList, apply.DeviceClassApplyConfiguration]{kind: &d.classes}
}

func (d *dra) DeviceTaintRules() typedresource.DeviceTaintRuleInterface {
	return typed[taintRule, *taintRule, resourcev1.DeviceTaintRuleList, apply.DeviceTaintRuleApplyConfiguration]{kind: &d.taintRules}
}

func sliceFields(s *slice) fields.Set {
	set := fields.Set{resourcev1.ResourceSliceSelectorDriver: s.Spec.Driver, resourcev1.ResourceSliceSelectorPoolName: s.Spec.Pool.Name}
	if s.Spec.NodeName != nil {
		set[resourcev1.ResourceSliceSelectorNodeName] = *s.Spec.NodeName
	}
	return set
}

// admitClaim keeps the status and the rest apart, and refuses what a scheduler could get wrong.
func admitClaim(old, c *claim, ofStatus bool) error {
	invalid := func(path *field.Path, why string) error {
		return apierrors.NewInvalid(schema.GroupKind{Group: resourcev1.GroupName, Kind: "ResourceClaim"}, c.Name, field.ErrorList{field.Forbidden(path, why)})
	}
	switch {
	case old == nil:
		defaults.SetObjectDefaults_ResourceClaim(c)
		c.Status = resourcev1.ResourceClaimStatus{}
		return nil
	case !ofStatus && !equality.Semantic.DeepEqual(c.Spec, old.Spec):
		return invalid(field.NewPath("spec"), "field is immutable")
	case !ofStatus && old.DeletionTimestamp != nil && slices.ContainsFunc(c.Finalizers, func(f string) bool { return !slices.Contains(old.Finalizers, f) }):
		return invalid(field.NewPath("metadata", "finalizers"), "no new finalizers can be added if the object is being deleted")
	case !ofStatus:
		c.Status = old.Status
		return nil
	}
	c.ObjectMeta, c.Spec = old.ObjectMeta, old.Spec
	if old.Status.Allocation != nil && c.Status.Allocation != nil && !equality.Semantic.DeepEqual(c.Status.Allocation, old.Status.Allocation) {
		return invalid(field.NewPath("status", "allocation"), "field is immutable")
	}
	for i, consumer := range c.Status.ReservedFor {
		switch path := field.NewPath("status", "reservedFor"); {
		case c.Status.Allocation == nil:
			return invalid(path, "may not be specified without an allocation")
		case i == resourcev1.ResourceClaimReservedForMaxSize || slices.Contains(c.Status.ReservedFor[:i], consumer):
			return invalid(path, "has too many entries, or one twice")
		case c.DeletionTimestamp != nil && !slices.Contains(old.Status.ReservedFor, consumer):
			return invalid(path, "new entries may not be added to a claim that is being deleted")
		}
	}
	return nil
}
