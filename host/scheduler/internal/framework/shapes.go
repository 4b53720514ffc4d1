package framework

import (
	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/compact"
)

// fitKey is where NodeResourcesFit keeps the sum of a pod's requests.
const fitKey fwk.StateKey = "PreFilter" + names.NodeResourcesFit

// shapes has what upstream has worked out from one pod's requests serve for all pods with the same. It is safe for concurrent use.
type shapes struct{ compact.Table[*shape] }

type shape struct {
	// info has added up its pod's resources.
	info framework.PodInfo
	// fit is nil until the pre-filter has run.
	fit fwk.StateData
}

// of returns nil for a pod whose resources are more than its containers' requests.
func (s shapes) of(pod *corev1.Pod) *shape {
	spec, status := &pod.Spec, &pod.Status
	if len(spec.InitContainers)+len(spec.Overhead)+len(spec.ResourceClaims)+len(status.ContainerStatuses)+len(status.NodeAllocatableResourceClaimStatuses) > 0 ||
		spec.Resources != nil || status.Resources != nil || status.AllocatedResources != nil {
		return nil
	}
	key := make([]byte, 0, 256)
	for i := range spec.Containers {
		key = compact.AppendKey(key, spec.Containers[i].Resources.Requests)
	}
	return s.Share(key, func() *shape {
		known := &shape{info: framework.PodInfo{Pod: pod}}
		known.info.CalculateResource()
		known.info.Pod = nil
		return known
	})
}

// infoOf leaves out the pod's terms of affinity.
func (s shapes) infoOf(pod *corev1.Pod) (info framework.PodInfo) {
	if known := s.of(pod); known != nil {
		info = known.info
	}
	info.Pod = pod
	return info
}
