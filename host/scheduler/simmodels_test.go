package scheduler

import (
	"maps"
	"math"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// With an even seed, some nodes have H100s in place of T4s, and some quotas and jobs name a model.
const (
	h100Key      = milli + ".H100"
	productLabel = "nvidia.com/gpu.product"
)

var products = map[string]string{"H100": "NVIDIA-H100-80GB-HBM3", "T4": "Tesla-T4"}

func (w *world) modelOfNode(i int) string {
	if w.models != nil && i%2 == 0 {
		return "H100"
	}
	return "T4"
}

func (w *world) modelOfJob() string {
	if w.models == nil {
		return ""
	}
	return []string{"", "", "H100", "H100", "T4"}[w.models.IntN(5)]
}

// withModel gives the first quota a min and a max of H100s, and the second a min. The third does not know of them.
func (w *world) withModel(q *elasticquota.ElasticQuota) *elasticquota.ElasticQuota {
	if w.models == nil || q.Name == "q2" {
		return q
	}
	h100s := 0
	for i, node := range w.nodes {
		if w.modelOfNode(i) == "H100" {
			h100s += cardsOf(node)
		}
	}
	least := min(w.models.IntN(h100s/2+1), int(amount(q.Spec.Max, milli)/1000))
	q.Spec.Min[h100Key] = elasticquota.Quantity(h100Key, int64(1000*least))
	if q.Name == "q0" {
		q.Spec.Max[h100Key] = elasticquota.Quantity(h100Key, int64(1000*(least+w.models.IntN(h100s))))
	}
	return q
}

// nameModel does so in either of the two ways.
func (job *simJob) nameModel(pod *corev1.Pod) {
	if job.model != "" && len(job.name)%2 == 0 {
		pod.Annotations[useModel] = job.model
	} else if job.model != "" {
		pod.Spec.NodeSelector = map[string]string{productLabel: products[job.model]}
	}
}

// h100Terms returns a quota's min and max of H100s.
func h100Terms(q *elasticquota.ElasticQuota) [2]int {
	terms := [2]int{int(amount(q.Spec.Min, h100Key)), math.MaxInt}
	if _, limited := q.Spec.Max[h100Key]; limited {
		terms[1] = int(amount(q.Spec.Max, h100Key))
	}
	return terms
}

func (a *simAudit) has(node, model string) bool { return a.products[node] == products[model] }

// nodesWith returns those of some nodes that have a model.
func (a *simAudit) nodesWith(model string, nodes map[string]int) map[string]int {
	nodes = maps.Clone(nodes)
	maps.DeleteFunc(nodes, func(name string, _ int) bool { return !a.has(name, model) })
	return nodes
}

func (a *simAudit) usedH100(quota string) int {
	return a.used(quota, func(pod *corev1.Pod) bool { return !a.has(pod.Spec.NodeName, "H100") })
}

// h100s returns how many there are, how many are promised, and how many the other quotas leave to one.
func (a *simAudit) h100s(quota string) (total, mins, left int) {
	for _, cards := range a.nodesWith("H100", a.nodes) {
		total += 1000 * cards
	}
	left = total
	for name, terms := range a.h100Quotas {
		mins += terms[0]
		if name != quota {
			left -= a.usedH100(name)
		}
	}
	return total, mins, left
}

// checkModel is for a pod that has just been bound, and is not counted yet.
func (a *simAudit) checkModel(job *simJob, pod *corev1.Pod) {
	if job.model != "" && !a.has(pod.Spec.NodeName, job.model) {
		a.report(overfilled, "%s wants a %s", pod.Name, job.model)
	}
	if used := a.usedH100(job.quota) + job.milli(); a.has(pod.Spec.NodeName, "H100") && used > a.h100Quotas[job.quota][1] {
		a.report(overfilled, "%s takes %s to %d of H100s", pod.Name, job.quota, used)
	}
}

// checkReclaim is for a pod that has been taken for another quota. A group may have been taken for its other members' cards.
func (a *simAudit) checkReclaim(job *simJob, pod *corev1.Pod) {
	if !a.has(pod.Spec.NodeName, "H100") {
		return
	}
	a.reclaimedH100s++
	if total, mins, _ := a.h100s(job.quota); job.members == 1 && mins <= total && a.usedH100(job.quota)+job.milli() <= a.h100Quotas[job.quota][0] {
		a.report(wronglyEvicted, "%s is within the H100s that %s is guaranteed", pod.Name, job.quota)
	}
}
