package quotahook

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	lists "k8s.io/apiserver/pkg/quota/v1"
	podresources "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/quotas"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// grows is CEL for a resize that raises some request. Others need no call, and so pass during an outage.
const grows = "object.spec.?resources != oldObject.spec.?resources || " +
	"(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, " +
	"(oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).exists(o, o.name == c.name && " +
	"c.?resources.?requests.orValue({}).exists(k, " +
	"quantity(string(c.resources.requests[k])).isGreaterThan(quantity(string(o.?resources.?requests[?k].orValue('0')))))))"

// A resizer checks pods/resize, which no scheduler sees. It adds up the pods itself, since a quota's status lags, and
// is not written at all while Koordinator might.
type resizer struct {
	*Checker
	// allowed holds, by podVersion, the requests of resizes that the API server may not have stored yet.
	allowed *cache.Expiring
}

type podVersion struct {
	uid     types.UID
	version string
}

// ResizeHook returns the webhook that holds a growing pod to its quota, for the pods that meet a CEL condition.
func (c *Checker) ResizeHook(pods string) hooks.Hook {
	r := &resizer{Checker: c, allowed: cache.NewExpiring()}
	return hooks.Hook{
		Name: "pod-resize.inlay.dev", Path: "/validate-pod-resize", Handler: validating(r.check),
		Resource: corev1.SchemeGroupVersion.WithResource("pods/resize"), Operations: []registrationv1.OperationType{registrationv1.Update},
		When: func(ctx context.Context) (string, error) {
			index, err := c.Store.Cached(ctx)
			if err != nil {
				return "", err
			}
			// Any pod may be in the default quota, and the index does not follow its max.
			if index.ByName[elasticquota.Default] != nil {
				return hooks.All(pods, grows), nil
			}
			inQuota, err := c.podMayBeIn(ctx, func(*quota) bool { return true })
			return hooks.All(pods, inQuota, grows), err
		},
	}
}

// held returns what a pod counts for: the larger of what it asks for and what the kubelet has given it.
func (r *resizer) held(pod *corev1.Pod) corev1.ResourceList {
	return podresources.PodRequests(pod, podresources.PodResourcesOptions{
		UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true, ExcludeOverhead: r.Gates.IgnorePodOverhead,
	})
}

func (r *resizer) check(ctx context.Context, change change[corev1.Pod]) error {
	pod, old := change.new, change.old
	if pod == nil || old == nil {
		return nil
	}
	stored := quotas.Read(ctx, r.Live)
	index := elasticquota.NewIndex(stored.All(), r.Gates)
	index.SystemNamespaces = r.SystemNamespaces
	q := index.ByName[index.Of(pod)]
	if q == nil {
		return hooks.Failed(stored.Err())
	}
	wanted, had := podresources.PodRequests(pod, podresources.PodResourcesOptions{ExcludeOverhead: r.Gates.IgnorePodOverhead}), r.held(old)
	// A quota counts only the resources in its max. The built-in ones have more of each than any cluster.
	grown := slices.DeleteFunc(names(wanted), func(name corev1.ResourceName) bool {
		amount, most := wanted[name], q.Max()[name]
		return amount.Cmp(had[name]) <= 0 || !has(q.Max(), name) || most.CmpInt64(1<<60) > 0
	})
	if len(grown) == 0 {
		return nil
	}
	path := pathOf(index, q)
	defer r.lock(path[len(path)-1].Name)()
	used, err := r.usedByOthers(ctx, index, path, pod)
	if err != nil {
		return hooks.Failed(err)
	}
	within := func(q *quota, bound string, limit, others corev1.ResourceList) error {
		for _, name := range grown {
			if most, amount, sum := limit[name], wanted[name], lists.Add(others, wanted)[name]; has(limit, name) && sum.Cmp(most) > 0 {
				return fmt.Errorf("resizing the pod to %s %s would take quota %s to %s, but its %s is %s", &amount, name, q.Name, &sum, bound, &most)
			}
		}
		return nil
	}
	for _, above := range path {
		if err := within(above, "max", above.Max(), used.byQuota[above.Name]); err != nil {
			return err
		}
	}
	if !elasticquota.Preemptible(pod) {
		if err := within(q, "min, which bounds the pods that are not preemptible,", q.Min(), used.nonPreemptible); err != nil {
			return err
		}
	}
	if !change.dryRun {
		r.allowed.Set(podVersion{old.UID, old.ResourceVersion}, wanted, time.Minute)
	}
	return nil
}

// pathOf returns a quota and its ancestors, or the quota alone if it is in no tree.
func pathOf(index *elasticquota.Index, q *quota) []*quota {
	if path, _ := index.Path(q); len(path) > 0 { // The scheduler reports a broken tree.
		return path
	}
	return []*quota{q}
}

// A usage is what placed pods hold: in each quota's subtree, and without being preemptible in one quota.
type usage struct {
	byQuota        map[string]corev1.ResourceList
	nonPreemptible corev1.ResourceList
}

// usedByOthers adds up the pods, besides one, that are below the top of its quota's path.
func (r *resizer) usedByOthers(ctx context.Context, index *elasticquota.Index, path []*quota, pod *corev1.Pod) (usage, error) {
	below := map[string][]*quota{}
	for name, q := range index.ByName {
		if own := pathOf(index, q); own[len(own)-1] == path[len(path)-1] {
			below[name] = own
		}
	}
	used, seen := usage{byQuota: map[string]corev1.ResourceList{}}, map[types.UID]bool{pod.UID: true}
	for _, search := range searchesFor(index, slices.Sorted(maps.Keys(below))) {
		var pods corev1.PodList
		for more := true; more; more = pods.Continue != "" {
			page := client.Continue(pods.Continue)
			pods = corev1.PodList{}
			if err := r.Live.List(ctx, &pods, search, unfinished, client.Limit(2000), page); err != nil {
				return used, err
			}
			for i := range pods.Items {
				other := &pods.Items[i]
				if other.Spec.NodeName == "" || seen[other.UID] {
					continue
				}
				seen[other.UID] = true
				name, held := index.Of(other), r.held(other)
				if pending, found := r.allowed.Get(podVersion{other.UID, other.ResourceVersion}); found {
					held = lists.Max(held, pending.(corev1.ResourceList))
				}
				for _, q := range below[name] {
					used.byQuota[q.Name] = lists.Add(used.byQuota[q.Name], held)
				}
				if name == path[0].Name && !elasticquota.Preemptible(other) {
					used.nonPreemptible = lists.Add(used.nonPreemptible, held)
				}
			}
		}
	}
	return used, nil
}

// searchesFor returns lists that together hold every pod of some quotas.
func searchesFor(index *elasticquota.Index, quotas []string) []client.ListOption {
	const mostNamespaces, mostNames = 10, 100
	var searches []client.ListOption
	for _, name := range quotas {
		for _, namespace := range boundNamespaces(index, index.ByName[name]) {
			searches = append(searches, client.InNamespace(namespace))
		}
	}
	named, err := labels.NewRequirement(elasticquota.NameLabel, selection.In, quotas)
	if err != nil || len(searches) > mostNamespaces || len(quotas) > mostNames || slices.Contains(quotas, elasticquota.Default) {
		return []client.ListOption{client.InNamespace(corev1.NamespaceAll)}
	}
	return append(searches, client.MatchingLabelsSelector{Selector: labels.NewSelector().Add(*named)})
}
