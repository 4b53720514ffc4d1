package workloadhook

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/quotas"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

type quota = elasticquota.ElasticQuota

// followQueue gives a pod the label that the scheduler will, if its queue or its workload's is a quota that it may use.
func (r *review) followQueue(pod *corev1.Pod) {
	queue := podgroup.QueueOf(pod, &podgroup.Spec{Queue: podgroup.QueueOn(&r.w.ObjectMeta)}, nil)
	if pod.Labels[quotaLabel] == "" && r.index.CheckQueue(pod.Namespace, queue) == nil {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, quotaLabel, queue)
	}
}

// pathOf returns a pod's quota and its ancestors, as they were a moment ago, or nothing if it has no stored one.
func (r *review) pathOf(pod *corev1.Pod) ([]*quota, error) {
	q, label, stored := r.index.ByName[r.index.Of(pod)], pod.Labels[quotaLabel], quotas.Read(r.ctx, r.Live)
	refusal := stored.CheckPod(r.index, pod)
	if refusal == nil && label != "" && label != r.index.Of(pod) {
		q = stored.One(label) // The index is behind.
	}
	if stored.Err() != nil {
		return nil, hooks.Failed(stored.Err())
	}
	if refusal != nil {
		r.warn("the pods will wait: %v", refusal)
		return nil, nil
	}
	if q == nil {
		return nil, nil
	}
	path, _ := r.index.Path(q) // The scheduler reports a broken tree.
	if len(path) == 0 {
		path = []*quota{q}
	}
	// The index is not rebuilt for a change of min or max.
	err := r.reread(r.Cached, path)
	if err != nil || !r.takesNoPods(path[0]) {
		return path, err
	}
	if err = r.reread(r.Live, path); err == nil && r.takesNoPods(path[0]) {
		err = fmt.Errorf("its pods would be in quota %s, which holds quotas rather than pods; name one of its children in label %s", q.Name, quotaLabel)
	}
	return path, err
}

func (r *review) takesNoPods(q *quota) bool { return q.IsParent() && !r.Gates.ParentQuotaSubmitPod }

// reread replaces the quotas of a path by the reader's, where it has them.
func (r *review) reread(reader client.Reader, path []*quota) error {
	for i, q := range path {
		read := &quota{}
		if err := reader.Get(r.ctx, client.ObjectKeyFromObject(q), read); err == nil {
			path[i] = read
		} else if client.IgnoreNotFound(err) != nil {
			return hooks.Failed(err)
		}
	}
	return nil
}

// excess is firstExcess for a refusal, which must not rest on a limit that has just been raised.
func (r *review) excess(path []*quota, pod *corev1.Pod, demand corev1.ResourceList) (string, error) {
	if firstExcess(path, pod, demand) == "" {
		return "", nil
	}
	err := r.reread(r.Live, path)
	return firstExcess(path, pod, demand), err
}

// firstExcess says how a demand of pods like one is more than their quotas could ever give, or returns "".
func firstExcess(path []*quota, pod *corev1.Pod, demand corev1.ResourceList) string {
	for i, q := range path {
		for _, name := range slices.Sorted(maps.Keys(demand)) {
			needs := demand[name]
			// A quota counts only the resources that its max lists.
			if _, counted := path[0].Max()[name]; !counted {
				continue
			}
			if most, limited := q.Max()[name]; limited && needs.Cmp(most) > 0 {
				return fmt.Sprintf("needs %s of %s, but the max of quota %s is %s", &needs, name, q.Name, &most)
			}
			if most, limited := q.Min()[name]; limited && i == 0 && !elasticquota.Preemptible(pod) && needs.Cmp(most) > 0 {
				return fmt.Sprintf("needs %s of %s and is not preemptible, but the min of quota %s is %s", &needs, name, q.Name, &most)
			}
		}
	}
	return ""
}

func times(demand corev1.ResourceList, pods int64) corev1.ResourceList {
	product := demand.DeepCopy()
	for name, amount := range product {
		amount.Mul(pods) // It is exact however large.
		product[name] = amount
	}
	return product
}
