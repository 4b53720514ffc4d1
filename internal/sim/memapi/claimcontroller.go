package memapi

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
)

// claimController does the work of Kubernetes' claim controller, and of its garbage collector for claims. It runs in the
// call that gave it work, so that virtual time needs no goroutine. Each write calls it again, and so takes the next step.
type claimController struct {
	*Client
	// users has the pods that name a claim, waiting those whose template is missing, and owned the claims of a pod.
	users, waiting, owned index
}

// An index has names in one namespace under each key.
type index struct {
	mu    sync.Mutex
	names map[types.NamespacedName]sets.Set[string]
}

func (x *index) set(namespace, key, name string, present bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	k := types.NamespacedName{Namespace: namespace, Name: key}
	switch {
	case !present:
		if len(x.names[k].Delete(name)) == 0 {
			delete(x.names, k)
		}
	case x.names == nil:
		x.names = map[types.NamespacedName]sets.Set[string]{k: sets.New(name)}
	case x.names[k] == nil:
		x.names[k] = sets.New(name)
	default:
		x.names[k].Insert(name)
	}
}

func (x *index) get(namespace, key string) []string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return sets.List(x.names[types.NamespacedName{Namespace: namespace, Name: key}])
}

func startClaimController(client *Client) {
	c := &claimController{Client: client}
	c.pods.after, c.dra.claims.after = c.podChanged, c.claimChanged
	c.dra.templates.after = func(t *template, _ bool) {
		for _, name := range c.waiting.get(t.Namespace, t.Name) {
			c.waiting.set(t.Namespace, t.Name, name, false)
			c.provide(t.Namespace, name)
		}
	}
}

func done(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || pod.DeletionTimestamp != nil && pod.Spec.NodeName == ""
}

func (c *claimController) podChanged(pod *corev1.Pod, deleted bool) {
	over := deleted || done(pod)
	for name := range resourceclaim.PodClaims(pod) {
		c.users.set(pod.Namespace, name, pod.Name, !over)
		if over {
			c.consider(pod.Namespace, name)
		}
	}
	if deleted {
		for _, name := range c.owned.get(pod.Namespace, string(pod.UID)) {
			c.consider(pod.Namespace, name)
		}
	} else if len(pod.Spec.ResourceClaims) > 0 {
		c.provide(pod.Namespace, pod.Name)
	}
}

func (c *claimController) claimChanged(changed *claim, deleted bool) {
	if owner := owningPod(changed); owner != nil {
		c.owned.set(changed.Namespace, string(owner.UID), changed.Name, !deleted)
	}
	c.consider(changed.Namespace, changed.Name)
	for _, name := range c.users.get(changed.Namespace, changed.Name) {
		c.provide(changed.Namespace, name)
	}
}

func owningPod(of *claim) *metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(of); owner != nil && owner.Kind == "Pod" {
		return owner
	}
	return nil
}

// provide makes a pod's claims from their templates, and reserves those of a pod that was bound without a scheduler.
func (c *claimController) provide(namespace, name string) {
	pod := c.pods.peek(namespace, name)
	if pod == nil || pod.DeletionTimestamp != nil || done(pod) {
		return
	}
	for _, wanted := range pod.Spec.ResourceClaims {
		var existing *claim
		claimName, _, err := resourceclaim.Name(pod, &wanted)
		if claimName != nil {
			existing = c.dra.claims.peek(namespace, *claimName)
		}
		switch {
		case existing == nil && wanted.ResourceClaimTemplateName != nil && (err != nil || claimName != nil):
			if c.generate(pod, wanted) {
				return
			}
		case existing != nil && pod.Spec.NodeName != "" && needsReserving(existing, pod):
			_, _ = c.dra.claims.change(namespace, existing.Name, func(stored *claim) (watch.EventType, error) {
				if needsReserving(stored, pod) {
					stored.Status.ReservedFor = append(slices.Clip(stored.Status.ReservedFor), resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: name, UID: pod.UID})
				}
				return watch.Modified, nil
			})
		}
	}
}

func needsReserving(c *claim, pod *corev1.Pod) bool {
	return c.Status.Allocation != nil && c.DeletionTimestamp == nil && !resourceclaim.IsReservedForPod(pod, c, false)
}

// generate returns false if the template is missing. The claim's name follows from the pod, so two calls make one claim.
func (c *claimController) generate(pod *corev1.Pod, wanted corev1.PodResourceClaim) bool {
	c.waiting.set(pod.Namespace, *wanted.ResourceClaimTemplateName, pod.Name, true)
	from := c.dra.templates.peek(pod.Namespace, *wanted.ResourceClaimTemplateName)
	if from == nil {
		return false
	}
	c.waiting.set(pod.Namespace, from.Name, pod.Name, false)
	annotations := map[string]string{resourcev1.PodResourceClaimAnnotation: wanted.Name}
	maps.Copy(annotations, from.Spec.Annotations)
	name := fmt.Sprintf("%s-%s-%05x", pod.Name, wanted.Name, crc32.ChecksumIEEE([]byte(pod.UID))>>12)
	_, _ = c.dra.claims.create(&claim{Spec: from.Spec.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: name, Labels: from.Spec.Labels, Annotations: annotations,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}},
	}}, nil)
	_, _ = c.pods.change(pod.Namespace, pod.Name, func(stored *corev1.Pod) (watch.EventType, error) {
		if stored.UID == pod.UID {
			others := slices.DeleteFunc(slices.Clone(stored.Status.ResourceClaimStatuses), func(s corev1.PodResourceClaimStatus) bool { return s.Name == wanted.Name })
			stored.Status.ResourceClaimStatuses = append(others, corev1.PodResourceClaimStatus{Name: wanted.Name, ResourceClaimName: &name})
		}
		return watch.Modified, nil
	})
	return true
}

func (c *claimController) over(namespace, name string, uid types.UID) bool {
	pod := c.pods.peek(namespace, name)
	return pod == nil || pod.UID != uid || done(pod)
}

// remaining returns the consumers of a claim that have not ended.
func (c *claimController) remaining(of *claim) []resourcev1.ResourceClaimConsumerReference {
	return slices.DeleteFunc(slices.Clone(of.Status.ReservedFor), func(r resourcev1.ResourceClaimConsumerReference) bool {
		return r.Resource == "pods" && c.over(of.Namespace, r.Name, r.UID)
	})
}

// consider releases a claim from its pods that have ended, and deletes it after its owner.
func (c *claimController) consider(namespace, name string) {
	current := c.dra.claims.peek(namespace, name)
	if current == nil {
		return
	}
	left, owner := len(c.remaining(current)), owningPod(current)
	switch {
	case left < len(current.Status.ReservedFor), left == 0 && current.DeletionTimestamp != nil && slices.Contains(current.Finalizers, resourcev1.Finalizer):
		if release := func() { c.release(namespace, name) }; c.AroundRelease != nil {
			c.AroundRelease(current, release)
		} else {
			release()
		}
	case left == 0 && current.DeletionTimestamp == nil && owner != nil && c.over(namespace, owner.Name, owner.UID):
		_, _ = c.dra.claims.remove(namespace, name, current.UID, "")
	}
}

// release leaves the allocation of a claim that has no finalizer, and of one that nobody has reserved or deleted.
func (c *claimController) release(namespace, name string) {
	_, _ = c.dra.claims.change(namespace, name, func(stored *claim) (watch.EventType, error) {
		before := len(stored.Status.ReservedFor)
		stored.Status.ReservedFor = c.remaining(stored)
		if len(stored.Status.ReservedFor) == 0 && (before > 0 || stored.DeletionTimestamp != nil) && slices.Contains(stored.Finalizers, resourcev1.Finalizer) {
			stored.Status = resourcev1.ResourceClaimStatus{}
			stored.Finalizers = slices.DeleteFunc(slices.Clone(stored.Finalizers), func(f string) bool { return f == resourcev1.Finalizer })
		}
		return outcome(stored), nil
	})
}
