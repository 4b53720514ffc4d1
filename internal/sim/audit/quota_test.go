package audit

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func quotaAuditor(t *testing.T) *Auditor {
	a := auditor()
	for _, q := range []*elasticquota.ElasticQuota{
		testkit.ElasticQuota("org", "", "inlay.dev/gpu-milli=700 cpu=1844674407370955161"),
		testkit.ElasticQuota("x", "", "inlay.dev/gpu-milli=500 cpu=2", "parent=org"),
		testkit.ElasticQuota("y", "", "inlay.dev/gpu-milli=500 cpu=2", "parent=org"),
		testkit.ElasticQuota("listing", "", "cpu=1", `namespaces: ["listed"]`),
		testkit.ElasticQuota("default", "", "nvidia.com/gpumem=999"),
	} {
		object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(q)
		require.NoError(t, err)
		a.AddQuotas([]*unstructured.Unstructured{{Object: object}})
	}
	return a
}

func inQuota(quota string, pod *corev1.Pod) *corev1.Pod {
	pod.Labels[elasticquota.NameLabel] = quota
	return pod
}

func TestAQuotaPastItsMaxIsFound(t *testing.T) {
	listed := placed("p", testkit.Want{}.CPU(1001), "")
	listed.Namespace = "listed"
	for want, pods := range map[string][]*corev1.Pod{
		// Memory decides the first share, and cores the second.
		"pod q takes inlay.dev/gpu-milli in quota x to 510 of 500": {
			inQuota("x", placed("p", testkit.GPU(1, 300, 10), "a,NVIDIA,300,10:;")), inQuota("x", placed("q", testkit.GPU(1, 1, 21), "a,NVIDIA,1,21:;")),
		},
		"pod q takes inlay.dev/gpu-milli in quota org to 800 of 700": {
			inQuota("x", placed("p", testkit.GPU(1, 400, 0), "a,NVIDIA,400,0:;")), inQuota("y", placed("q", testkit.GPU(1, 400, 0), "a,NVIDIA,400,0:;")),
		},
		"pod p takes cpu in quota listing to 1001 of 1000":              {listed},
		"pod p takes nvidia.com/gpumem in quota default to 1000 of 999": {placed("p", testkit.GPU(1, 0, -1), "a,NVIDIA,1000,100:;")},
	} {
		a := quotaAuditor(t)
		for _, pod := range pods {
			a.Observe(pod, false)
		}
		require.Equal(t, []string{want}, a.Violations)
	}
}

func TestAnEndedPodLeavesItsQuota(t *testing.T) {
	a, full := quotaAuditor(t), func(name string) *corev1.Pod {
		return inQuota("x", placed(name, testkit.GPU(1, 500, 0).CPU(2000), "a,NVIDIA,500,0:;"))
	}
	a.Observe(full("p"), false)
	a.Observe(full("p"), true)
	a.Observe(full("q"), false)
	require.Empty(t, a.Violations)
}

func TestAPodOnAQuotaThatItMayNotUseIsFound(t *testing.T) {
	for _, test := range []struct {
		namespace, quota string
		allowed          bool
	}{
		{"listed", "listing", true}, {"default", "listing", true}, {"other", "listing", false}, {"other", "x", true}, {"other", "unknown", false},
		{"kube-system", elasticquota.System, true}, {"other", elasticquota.System, false},
		{"other", elasticquota.Default, true}, {"listed", elasticquota.Default, false},
	} {
		a, pod := quotaAuditor(t), inQuota(test.quota, placed("p", testkit.Want{}.CPU(1), ""))
		pod.Namespace = test.namespace
		a.Observe(pod, false)
		if test.allowed {
			require.Empty(t, a.Violations, test)
		} else {
			require.Equal(t, []string{"pod p of namespace " + test.namespace + " is placed, though it may not use quota " + test.quota}, a.Violations)
		}
	}
}

func TestAModelPastItsMaxIsFound(t *testing.T) {
	model := strings.Join(wordsOf(auditor().nodes["n"].cards["a"].Type), "-")
	require.NotEmpty(t, model)
	for word, found := range map[string]bool{strings.ToLower(model): true, model + "0": false, model[:len(model)-1]: false} {
		a := auditor()
		// Only the parent names the model.
		for _, q := range []*elasticquota.ElasticQuota{testkit.ElasticQuota("org", "", ofModel+word+"=300"), testkit.ElasticQuota("x", "", "cpu=2", "parent=org")} {
			object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(q)
			require.NoError(t, err)
			a.AddQuotas([]*unstructured.Unstructured{{Object: object}})
		}
		a.Observe(inQuota("x", placed("p", testkit.GPU(1, 400, 0), "a,NVIDIA,400,0:;")), false)
		require.Equal(t, found, slices.Contains(a.Violations, "pod p takes "+ofModel+model+" in quota org to 400 of 300"), word)
		require.Equal(t, found, len(a.Violations) > 0, word)
	}
}
