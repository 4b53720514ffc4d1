package test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// A quotaRig is a simulation in which scenarios take turns, since each needs the cluster's total to itself.
type quotaRig struct {
	*sim
	custom dynamic.Interface
	*podHistory
}

func startQuotaRig(t *testing.T, args ...string) *quotaRig {
	s := startSim(t, args...)
	return &quotaRig{sim: s, custom: dynamic.NewForConfigOrDie(s.config)}
}

// scenario empties the cluster afterwards.
func (r *quotaRig) scenario(name string, run func(*testing.T, *quotaRig)) {
	r.t.Run(name, func(t *testing.T) {
		own := *r.sim
		own.t = t
		r := &quotaRig{sim: &own, custom: r.custom, podHistory: recordPods(&own)}
		defer r.empty()
		run(t, r)
	})
}

func (r *quotaRig) empty() {
	ctx, now, all := r.t.Context(), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{}
	require.NoError(r.t, r.AppsV1().Deployments(metav1.NamespaceDefault).DeleteCollection(ctx, now, all))
	require.NoError(r.t, r.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault).DeleteCollection(ctx, now, all))
	require.NoError(r.t, r.custom.Resource(elasticquota.ProfileResource).Namespace(metav1.NamespaceDefault).DeleteCollection(ctx, now, all))
	r.eventually("the quotas and pods are gone", func() bool {
		require.NoError(r.t, r.CoreV1().Pods(metav1.NamespaceDefault).DeleteCollection(ctx, now, all))
		left := r.quotas()
		for _, q := range slices.Backward(left) {
			if err := r.quotaAPI().Delete(ctx, q.Name, now); !apierrors.IsForbidden(err) { // It may still have children.
				require.NoError(r.t, err)
			}
		}
		return len(left) == 0
	})
	require.NoError(r.t, r.CoreV1().Nodes().DeleteCollection(ctx, now, all))
}

func (r *quotaRig) quotaAPI() dynamic.ResourceInterface {
	return r.custom.Resource(elasticquota.Resource).Namespace(metav1.NamespaceDefault)
}

// gpuQuota takes min and max in whole cards.
func gpuQuota(name string, least, most int, marks ...string) *elasticquota.ElasticQuota {
	return ElasticQuota(name, fmt.Sprint(elasticquota.GPUMilli, "=", 1000*least), fmt.Sprint(elasticquota.GPUMilli, "=", 1000*most), marks...)
}

func gpuPod(quota, name string, cards int64) *corev1.Pod {
	return PodOfQuota(quota, name, GPU(cards, 0, -1))
}

// tryQuota creates or changes a quota.
func (r *quotaRig) tryQuota(q *elasticquota.ElasticQuota, dryRun ...string) error {
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(q)
	require.NoError(r.t, err)
	_, err = r.quotaAPI().Apply(r.t.Context(), q.Name, &unstructured.Unstructured{Object: object}, metav1.ApplyOptions{FieldManager: "test", Force: true, DryRun: dryRun})
	return err
}

func (r *quotaRig) applyQuotas(quotas ...*elasticquota.ElasticQuota) {
	r.t.Helper()
	for _, q := range quotas {
		require.NoError(r.t, r.tryQuota(q))
	}
}

func (r *quotaRig) read(api dynamic.ResourceInterface, options metav1.ListOptions) []elasticquota.ElasticQuota {
	objects, err := api.List(r.t.Context(), options)
	require.NoError(r.t, err)
	var list elasticquota.ElasticQuotaList
	require.NoError(r.t, runtime.DefaultUnstructuredConverter.FromUnstructured(objects.UnstructuredContent(), &list))
	return list.Items
}

// quotas leaves out the built-in ones.
func (r *quotaRig) quotas() []elasticquota.ElasticQuota {
	return r.read(r.quotaAPI(), metav1.ListOptions{})
}

// awaitFigures waits until a quota shows some amounts under each key: "used", or an annotation without its prefix.
func (r *quotaRig) awaitFigures(name string, want map[string]string) {
	r.t.Helper()
	r.eventually(fmt.Sprint("quota ", name, " shows ", want), func() bool {
		found := r.read(r.custom.Resource(elasticquota.Resource), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
		if len(found) == 0 {
			return false
		}
		for key, amounts := range want {
			shown, err := found[0].Resources(elasticquota.Prefix + key)
			if require.NoError(r.t, err); key == "used" {
				shown = found[0].Status.Used
			}
			for resource, amount := range Amounts(amounts) {
				if !amount.Equal(shown[resource]) {
					return false
				}
			}
		}
		return true
	})
}

// awaitCards is awaitFigures in whole cards.
func (r *quotaRig) awaitCards(name string, request, runtime, used int) {
	r.t.Helper()
	milli := func(cards int) string { return fmt.Sprint(elasticquota.GPUMilli, "=", 1000*cards) }
	r.awaitFigures(name, map[string]string{"request": milli(request), "runtime": milli(runtime), "used": milli(used)})
}

// setUp makes a node and quotas, and returns once the scheduler knows them. That shows in a last quota, whose
// runtime is all that the cluster has of a resource which only this node offers.
func (r *quotaRig) setUp(node *corev1.Node, quotas ...*elasticquota.ElasticQuota) {
	r.t.Helper()
	const marker = "example.com/marker"
	unique := fmt.Sprint(marker, "=", time.Now().UnixMilli()%1_000_000+1)
	node.Status.Allocatable[marker] = Amounts(unique)[marker]
	r.addNode(node)
	r.applyQuotas(append(quotas, ElasticQuota("marker", marker+"=2M", marker+"=2M", "allow-lent-resource=false"))...)
	r.awaitFigures("marker", map[string]string{"runtime": unique})
}

func (r *quotaRig) addNode(node *corev1.Node) {
	_, err := r.CoreV1().Nodes().Create(r.t.Context(), node, metav1.CreateOptions{})
	require.NoError(r.t, err)
}

func (r *quotaRig) submit(pods ...*corev1.Pod) {
	r.t.Helper()
	for _, pod := range pods {
		_, err := r.CoreV1().Pods(pod.Namespace).Create(r.t.Context(), pod, metav1.CreateOptions{})
		require.NoError(r.t, err)
	}
}

// run submits pods, and waits until they run.
func (r *quotaRig) run(pods ...*corev1.Pod) {
	r.t.Helper()
	r.submit(pods...)
	for _, pod := range pods {
		r.awaitRunning(pod.Name)
	}
}

func (r *quotaRig) label(pod, key, value string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, key, value)
	_, err := r.CoreV1().Pods(metav1.NamespaceDefault).Patch(r.t.Context(), pod, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (r *quotaRig) remove(pod string) {
	require.NoError(r.t, r.CoreV1().Pods(metav1.NamespaceDefault).Delete(r.t.Context(), pod, metav1.DeleteOptions{}))
}
