package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// quotaChain returns parents named l01 and on, each under the one before.
func quotaChain(levels int, marks ...string) (chain []*elasticquota.ElasticQuota) {
	for parent := elasticquota.Root; len(chain) < levels; parent = chain[len(chain)-1].Name {
		chain = append(chain, gpuQuota(fmt.Sprintf("l%02d", len(chain)+1), 0, 1, append(marks, holdsQuotas, "parent="+parent)...))
	}
	return chain
}

func webhookRefusals(t *testing.T, r *quotaRig) {
	ctx := t.Context()
	refused := func(cause string, err error) {
		t.Helper()
		require.True(t, apierrors.IsForbidden(err), "%s: %v", cause, err)
		require.ErrorContains(t, err, cause)
	}
	r.applyQuotas(append(quotaChain(32), gpuQuota("leaf", 0, 1))...)
	for cause, q := range map[string]*elasticquota.ElasticQuota{
		"form a cycle: l01 -> l03 -> l02 -> l01":                gpuQuota("l01", 0, 1, holdsQuotas, "parent=l03"),
		"the parent of quota new is gone, which does not exist": gpuQuota("new", 0, 1, "parent=gone"),
		`shared-weight is "{cpu: 1}", which is not a JSON`:      gpuQuota("new", 0, 1, "shared-weight: {cpu: 1}"),
		`namespaces is "a,b", which is not a JSON array`:        gpuQuota("leaf", 0, 1, "namespaces: a,b"),
		"quota new is more than 32 levels deep":                 gpuQuota("new", 0, 1, "parent=l32"),
		"which is above its max":                                gpuQuota("leaf", 2, 1),
	} {
		refused(cause, r.tryQuota(q))
	}
	refused("has children, such as l02", r.quotaAPI().Delete(ctx, "l01", metav1.DeleteOptions{}))

	pods := r.CoreV1().Pods(metav1.NamespaceDefault)
	_, err := pods.Create(ctx, gpuPod("l32", "p", 1), metav1.CreateOptions{})
	refused("holds quotas rather than pods", err)
	r.submit(gpuPod("leaf", "p", 1))
	refused("has pods, such as default/p", r.quotaAPI().Delete(ctx, "leaf", metav1.DeleteOptions{}))
	refused("preemptible cannot change", r.label("p", elasticquota.PreemptibleLabel, "false"))

	// The API server calls the manager for a pod without the label only once its namespace leads to a parent.
	r.applyQuotas(gpuQuota("hq", 0, 1, holdsQuotas, `namespaces: ["default"]`))
	r.eventually("a pod of the namespace is refused", func() bool {
		_, err = pods.Create(ctx, Pod("plain", Want{}), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil
	})
	refused("in quota hq, which holds quotas", err)
}

func storedBrokenQuotas(t *testing.T, r *quotaRig) {
	// These get past the webhook as quotas do that are older than it.
	const unchecked = "unchecked=true"
	exempt := fmt.Sprintf(`{"webhooks":[{"name":"quota.inlay.dev","objectSelector":{"matchExpressions":[{"key":"%sunchecked","operator":"DoesNotExist"}]}}]}`, elasticquota.Prefix)
	_, err := r.AdmissionregistrationV1().ValidatingWebhookConfigurations().Patch(t.Context(), "inlay-manager", types.StrategicMergePatchType, []byte(exempt), metav1.PatchOptions{})
	require.NoError(t, err)
	orphan := gpuQuota("orphan", 4, 4, unchecked, keepsMin, "parent=gone")
	r.eventually("the webhook is bypassed", func() bool { return r.tryQuota(orphan) == nil })
	r.setUp(Node("n", "A10", 4), append(quotaChain(32, unchecked),
		gpuQuota("deep", 0, 1, unchecked, "parent=l32"), gpuQuota("beside", 0, 1, "parent=l01"),
		gpuQuota("x", 0, 1, unchecked, holdsQuotas, "parent=y"), gpuQuota("y", 0, 1, unchecked, holdsQuotas, "parent=x"), gpuQuota("under", 0, 1, unchecked, "parent=x"),
		gpuQuota("mangled", 0, 1, unchecked, "shared-weight: {"), gpuQuota("healthy", 0, 4))...)

	for name, cause := range map[string]string{
		"orphan": "is gone, which does not exist", "under": "form a cycle", "deep": "more than 32 levels deep", "mangled": "which is not a JSON object",
	} {
		r.eventually("quota "+name+" has an event", func() bool {
			events, err := r.CoreV1().Events(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.kind=ElasticQuota,involvedObject.name=" + name})
			require.NoError(t, err)
			return slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
				return e.Type == corev1.EventTypeWarning && strings.Contains(e.Message, cause)
			})
		})
		if name != "mangled" {
			r.submit(gpuPod(name, name, 1))
			r.awaitRefusal(name, cause)
		}
	}
	r.run(gpuPod("healthy", "healthy", 2), gpuPod("beside", "beside", 1), gpuPod("mangled", "mangled", 1))
	stdout, stderr, err := inlayctl(t, "quota", "--kubeconfig", r.kubeconfig)
	require.NoError(t, err, stderr)
	require.Contains(t, stdout, "\norphan is broken: the parent of quota orphan is gone, which does not exist\n")

	r.remove("healthy")
	r.applyQuotas(gpuQuota("gone", 4, 4, holdsQuotas))
	r.awaitRunning("orphan")
}
