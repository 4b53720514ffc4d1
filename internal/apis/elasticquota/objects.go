// Package elasticquota reads Koordinator's ElasticQuota and ElasticQuotaProfile objects: their labels and
// annotations, the tree that they form, and which quota a pod belongs to. It does no quota arithmetic.
package elasticquota

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Where the API serves the two kinds.
var (
	Resource        = schema.GroupVersionResource{Group: "scheduling.sigs.k8s.io", Version: "v1alpha1", Resource: "elasticquotas"}
	ProfileResource = schema.GroupVersionResource{Group: "quota.koordinator.sh", Version: "v1alpha1", Resource: "elasticquotaprofiles"}
)

// AddToScheme registers both kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(Resource.GroupVersion(), &ElasticQuota{}, &ElasticQuotaList{})
	scheme.AddKnownTypes(ProfileResource.GroupVersion(), &ElasticQuotaProfile{}, &ElasticQuotaProfileList{})
	metav1.AddToGroupVersion(scheme, Resource.GroupVersion())
	metav1.AddToGroupVersion(scheme, ProfileResource.GroupVersion())
	return nil
}

// An ElasticQuota is namespaced, but is known by its name alone.
type ElasticQuota struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   Spec   `json:"spec,omitzero"`
	Status Status `json:"status,omitzero"`
}

// Spec is what a quota is promised, and the most that it may use.
type Spec struct {
	Min corev1.ResourceList `json:"min,omitempty"`
	Max corev1.ResourceList `json:"max,omitempty"`
}

// Status is written with the main resource; there is no subresource.
type Status struct {
	Used corev1.ResourceList `json:"used,omitempty"`
}

// New returns an empty quota with its kind set.
func New(namespace, name string) *ElasticQuota {
	return &ElasticQuota{
		TypeMeta:   metav1.TypeMeta{APIVersion: Resource.GroupVersion().String(), Kind: "ElasticQuota"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{}, Annotations: map[string]string{}},
	}
}

// DeepCopy returns a copy that shares nothing.
func (q *ElasticQuota) DeepCopy() *ElasticQuota {
	return &ElasticQuota{q.TypeMeta, *q.ObjectMeta.DeepCopy(), Spec{q.Spec.Min.DeepCopy(), q.Spec.Max.DeepCopy()}, Status{q.Status.Used.DeepCopy()}}
}

// DeepCopyObject implements runtime.Object.
func (q *ElasticQuota) DeepCopyObject() runtime.Object { return q.DeepCopy() }

// ElasticQuotaList is a list of quotas.
type ElasticQuotaList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []ElasticQuota `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *ElasticQuotaList) DeepCopyObject() runtime.Object {
	return &ElasticQuotaList{l.TypeMeta, *l.ListMeta.DeepCopy(), copyAll(l.Items, (*ElasticQuota).DeepCopy)}
}

// An ElasticQuotaProfile makes the root of a tree from the nodes that it selects.
type ElasticQuotaProfile struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec ProfileSpec `json:"spec,omitzero"`
}

// ProfileSpec says which nodes make which quota.
type ProfileSpec struct {
	QuotaName     string                `json:"quotaName"`
	QuotaLabels   map[string]string     `json:"quotaLabels,omitempty"`
	ResourceRatio string                `json:"resourceRatio,omitempty"`
	NodeSelector  *metav1.LabelSelector `json:"nodeSelector,omitempty"`
}

// DeepCopy returns a copy that shares nothing.
func (p *ElasticQuotaProfile) DeepCopy() *ElasticQuotaProfile {
	spec := p.Spec
	spec.QuotaLabels, spec.NodeSelector = maps.Clone(spec.QuotaLabels), spec.NodeSelector.DeepCopy()
	return &ElasticQuotaProfile{p.TypeMeta, *p.ObjectMeta.DeepCopy(), spec}
}

// DeepCopyObject implements runtime.Object.
func (p *ElasticQuotaProfile) DeepCopyObject() runtime.Object { return p.DeepCopy() }

// ElasticQuotaProfileList is a list of profiles.
type ElasticQuotaProfileList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []ElasticQuotaProfile `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *ElasticQuotaProfileList) DeepCopyObject() runtime.Object {
	return &ElasticQuotaProfileList{l.TypeMeta, *l.ListMeta.DeepCopy(), copyAll(l.Items, (*ElasticQuotaProfile).DeepCopy)}
}

func copyAll[T any](items []T, deepCopy func(*T) *T) []T {
	copies := make([]T, len(items))
	for i := range items {
		copies[i] = *deepCopy(&items[i])
	}
	return copies
}
