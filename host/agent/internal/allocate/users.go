package allocate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A user is a container that names a request of a claim.
type user struct {
	pod       *corev1.Pod
	container *corev1.Container
}

// usersOf returns a request's users pod by pod, leaving out the pods that have ended.
func usersOf(request *grant.Claim, pods []*corev1.Pod) (users []user) {
	for _, pod := range pods {
		if !hasClaim(pod, request) {
			continue
		}
		for row := range hami.Rows(pod) {
			if u := (user{pod, hami.ContainerAt(pod, row)}); u.names(request) {
				users = append(users, u)
			}
		}
	}
	return users
}

// hasClaim reports whether a pod that has not ended has a request's claim, even if none of its containers names it.
func hasClaim(pod *corev1.Pod, request *grant.Claim) bool {
	return !ended(pod) && (len(entriesFor(pod, request)) > 0 || extendedFor(pod, request) != nil)
}

// entriesFor returns a pod's own names for a request's claim.
func entriesFor(pod *corev1.Pod, request *grant.Claim) (names []string) {
	for _, entry := range pod.Spec.ResourceClaims {
		name, _, _ := resourceclaim.Name(pod, &entry) // One that has yet to be made is not this one.
		if name != nil && *name == request.Name && pod.Namespace == request.Namespace {
			names = append(names, entry.Name)
		}
	}
	return names
}

// extendedFor returns nil unless a scheduler made the request's claim for the resources in this pod's limits.
func extendedFor(pod *corev1.Pod, request *grant.Claim) *corev1.PodExtendedResourceClaimStatus {
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil && status.ResourceClaimName == request.Name && pod.Namespace == request.Namespace {
		return status
	}
	return nil
}

// finished reports whether the user is an init container that has had its turn.
func (u user) finished() bool {
	isInit := slices.ContainsFunc(u.pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == u.container.Name })
	return isInit && u.container.RestartPolicy == nil && hami.InitDone(u.pod)
}

func (u user) names(request *grant.Claim) bool {
	if status := extendedFor(u.pod, request); status != nil {
		return slices.ContainsFunc(status.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool {
			return m.ContainerName == u.container.Name && m.RequestName == request.Request
		})
	}
	entries := entriesFor(u.pod, request)
	return slices.ContainsFunc(u.container.Resources.Claims, func(c corev1.ResourceClaim) bool {
		return slices.Contains(entries, c.Name) && (c.Request == "" || c.Request == request.Request)
	})
}

// throughClaim reports whether a scheduler has made a claim for the vendor's cards in a pod's limits.
func throughClaim(pod *corev1.Pod, vendor *hami.Vendor) bool {
	status := pod.Status.ExtendedResourceClaimStatus
	return status != nil && slices.ContainsFunc(status.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool {
		return m.ResourceName == string(vendor.Count)
	})
}
