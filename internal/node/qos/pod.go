package qos

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
)

const (
	elasticCPU    corev1.ResourceName = "gocrane.io/cpu"
	elasticMemory corev1.ResourceName = "gocrane.io/memory"

	criticalPriority = 2_000_000_000
	configSourceKey  = "kubernetes.io/config.source"
)

// protected is the kubelet's test for a critical pod.
func protected(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	source, hasSource := pod.Annotations[configSourceKey]
	return mirror || hasSource && source != "api" || ptr.Deref(pod.Spec.Priority, 0) >= criticalPriority
}

// specOf returns a container of a pod. An ephemeral one has no resources, so an empty container stands for it.
func specOf(pod *corev1.Pod, name string) *corev1.Container {
	for _, list := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range list {
			if list[i].Name == name {
				return &list[i]
			}
		}
	}
	return &corev1.Container{}
}

// elasticAmount returns millicores or bytes.
func elasticAmount(container *corev1.Container, name corev1.ResourceName) int64 {
	amount, limited := container.Resources.Limits[name]
	if !limited {
		amount = container.Resources.Requests[name]
	}
	if name == elasticCPU {
		return amount.MilliValue()
	}
	return amount.Value()
}

// elasticOf adds up the containers that run for the pod's whole life.
func elasticOf(pod *corev1.Pod, name corev1.ResourceName) (total int64) {
	for i := range pod.Spec.Containers {
		total += elasticAmount(&pod.Spec.Containers[i], name)
	}
	for i := range pod.Spec.InitContainers {
		if sidecar := &pod.Spec.InitContainers[i]; ptr.Deref(sidecar.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			total += elasticAmount(sidecar, name)
		}
	}
	return total
}

// addElastic records the one series that comes from the API alone. A node that offers none has no such series.
func (s *Sample) addElastic() {
	offered := s.Node.Status.Allocatable[elasticCPU]
	if offered.Sign() <= 0 {
		return
	}
	var asked int64
	for _, pod := range s.Pods {
		asked += elasticOf(pod, elasticCPU)
	}
	s.Add(crane.ElasticCPUAsked, Subject{}, 100*float64(asked)/float64(offered.MilliValue()))
}
