package podspec

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	podresources "k8s.io/component-helpers/resource"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A Peak follows what a pod holds of one thing as its containers start. A transient container runs beside the
// sidecars before it, and nothing else.
type Peak struct {
	lasting int64
	// Most is the most that the pod holds at any time.
	Most int64
}

// Add counts the next request, which takes an amount of each of its cards.
func (p *Peak) Add(request hami.Request, perCard int64) {
	now := p.lasting + int64(request.Count)*perCard
	if p.Most = max(p.Most, now); !request.Transient {
		p.lasting = now
	}
}

// Requested returns a pod's effective requests, without zeros. A limit stands for a missing request, as it will
// once the API server makes a pod of a template.
func Requested(pod *corev1.Pod, withOverhead bool) corev1.ResourceList {
	pod = pod.DeepCopy()
	for row := range hami.Rows(pod) {
		resources := &hami.ContainerAt(pod, row).Resources
		requests := corev1.ResourceList{}
		maps.Copy(requests, resources.Limits)
		maps.Copy(requests, resources.Requests)
		resources.Requests = requests
	}
	requested := podresources.PodRequests(pod, podresources.PodResourcesOptions{ExcludeOverhead: !withOverhead})
	for name, quantity := range requested {
		if quantity.IsZero() {
			delete(requested, name)
		}
	}
	return requested
}

// Demand returns the least that a pod takes of an ElasticQuota. It knows no cards, so a share that is given in MiB
// is a fraction of a card only by its cores, and one in percent has no MiB.
func Demand(vendors hami.Vendors, pod *corev1.Pod, gates elasticquota.Gates) corev1.ResourceList {
	const milliPerPercent = 10
	peaks := map[corev1.ResourceName]Peak{}
	requests, _ := vendors.Requests(pod) // The pod webhook and the scheduler tell the user of a bad request.
	for _, request := range requests {
		for name, perCard := range map[corev1.ResourceName]int64{
			elasticquota.GPUMilli: milliPerPercent * int64(max(request.MemoryPercent, request.CorePercent)),
			request.From.Memory:   request.MemoryMib / request.From.MemoryFactor,
			request.From.Cores:    int64(request.CorePercent),
		} {
			peak := peaks[name]
			peak.Add(request, perCard)
			peaks[name] = peak
		}
	}
	demand := Requested(pod, !gates.IgnorePodOverhead)
	for name, peak := range peaks {
		if name != "" && peak.Most > 0 {
			demand[name] = elasticquota.Quantity(name, peak.Most)
		}
	}
	return demand
}
