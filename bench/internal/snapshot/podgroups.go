package snapshot

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// A PodGroup has the fields that Inlay reads.
type PodGroup struct {
	metav1.ObjectMeta `json:"metadata"`
	APIVersion        string `json:"apiVersion"`
	Spec              struct {
		MinMember int64 `json:"minMember"`
	} `json:"spec"`
}

// A groupKind is a label of pods, and the API whose PodGroups it names.
type groupKind struct {
	label string
	api   schema.GroupVersion
}

// groupKinds is in the order of precedence.
var groupKinds = []groupKind{
	{podgroup.Label, schema.GroupVersion{Group: "scheduling.x-k8s.io", Version: "v1alpha1"}},
	{podgroup.LegacyLabel, schema.GroupVersion{Group: "scheduling.sigs.k8s.io", Version: "v1alpha1"}},
}

var topologyKeys = []string{podgroup.TopologyKey, podgroup.PreferredKey}

// takePodGroups lists only the kinds that pods name. If it may not, the pods lose the label, since they would wait for ever.
func (s *Snapshot) takePodGroups(ctx context.Context, custom dynamic.Interface, gaps map[string]int) (err error) {
	for _, kind := range groupKinds {
		names := func(pod *corev1.Pod) bool { return pod.Labels[kind.label] != "" }
		if !slices.ContainsFunc(s.Pods, names) {
			continue
		}
		each(ctx, &err, "PodGroups", custom.Resource(kind.api.WithResource("podgroups")).List, func(live *unstructured.Unstructured) error {
			group := &PodGroup{ObjectMeta: meta(live, topologyKeys), APIVersion: kind.api.String()}
			group.Spec.MinMember, _, _ = unstructured.NestedInt64(live.Object, "spec", "minMember") // The scheduler refuses the 0 too.
			s.PodGroups = append(s.PodGroups, group)
			return nil
		})
		if apierrors.IsForbidden(err) {
			for _, pod := range s.Pods {
				if names(pod) {
					gaps["name a PodGroup, which you may not list, so they are placed one by one"]++
					delete(pod.Labels, kind.label)
				}
			}
		} else if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		err = nil
	}
	return nil
}

// checkPodGroups calls check with those of each kind.
func (s *Snapshot) checkPodGroups(check func(groups []*PodGroup)) error {
	byAPI := map[string][]*PodGroup{}
	for i, group := range s.PodGroups {
		if group == nil || !slices.ContainsFunc(groupKinds, func(k groupKind) bool { return k.api.String() == group.APIVersion }) {
			return fmt.Errorf("entry %d of podGroups needs the apiVersion %s or %s", i+1, groupKinds[0].api, groupKinds[1].api)
		}
		byAPI[group.APIVersion] = append(byAPI[group.APIVersion], group)
	}
	for _, kind := range groupKinds {
		check(byAPI[kind.api.String()])
	}
	return nil
}

// groupTerms returns what writes a PodGroup's terms on its pod. The scheduler reads them there too, so a simulated cluster
// needs no definition of PodGroups.
func (s *Snapshot) groupTerms() func(*corev1.Pod) {
	groups := map[[3]string]*PodGroup{}
	for _, group := range s.PodGroups {
		groups[[3]string{group.APIVersion, group.Namespace, group.Name}] = group
	}
	return func(pod *corev1.Pod) {
		i := slices.IndexFunc(groupKinds, func(kind groupKind) bool { return pod.Labels[kind.label] != "" })
		if i < 0 {
			return
		}
		group := groups[[3]string{groupKinds[i].api.String(), pod.Namespace, pod.Labels[groupKinds[i].label]}]
		if group == nil {
			return
		}
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, podgroup.MinKey, fmt.Sprint(group.Spec.MinMember))
		for _, key := range topologyKeys {
			if topology := group.Annotations[key]; topology != "" {
				pod.Annotations[key] = topology
			}
		}
	}
}
