package elasticquota_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestWhichQuotaAPodMayUse(t *testing.T) {
	const system, byDefault = elasticquota.System, elasticquota.Default
	index := elasticquota.NewIndex([]*elasticquota.ElasticQuota{
		testkit.ElasticQuota("open", "", ""), testkit.ElasticQuota("vision", "", "", `namespaces: ["cv"]`),
		testkit.ElasticQuota("private", "", "", "namespaces: []"), testkit.ElasticQuota("slip", "", "", "namespaces: cv"),
	}, elasticquota.Gates{})
	index.SystemNamespaces = []string{"monitoring"}
	for _, test := range []struct{ name, namespace, label, counts, refusal string }{
		{"a listed namespace", "cv", "vision", "vision", ""},
		{"a listed namespace, without a label", "cv", "", "vision", ""},
		{"the quota's own namespace", "default", "vision", "vision", ""},
		{"another namespace", "nlp", "vision", byDefault, "does not take pods of namespace nlp"},
		{"a quota with no list", "cv", "open", "open", ""},
		{"an empty list", "cv", "private", "vision", "does not take"},
		{"a malformed list", "nlp", "slip", byDefault, "does not take"},
		{"a mistyped name", "cv", "vison", "vision", "quota vison, which does not exist"},
		{"the root", "nlp", elasticquota.Root, byDefault, "takes no pods"},
		{"the system quota, from Kubernetes' namespace", "kube-system", system, system, ""},
		{"the system quota, from a configured namespace", "monitoring", system, system, ""},
		{"the system quota, from a team", "cv", system, "vision", "only the pods of system namespaces"},
		{"the default quota, from a namespace with none", "nlp", byDefault, byDefault, ""},
		{"the default quota, to get round a max", "cv", byDefault, "vision", "which has quota vision"},
	} {
		pod := testkit.PodOfQuota(test.label, "p")
		pod.Namespace = test.namespace
		require.Equal(t, test.counts, index.Of(pod), test.name)
		if test.refusal == "" {
			require.NoError(t, index.CheckPod(pod), test.name)
		} else {
			require.ErrorContains(t, index.CheckPod(pod), test.refusal, test.name)
		}
	}
}

func TestAKeyThatIsMeantToBeInlaysMustBe(t *testing.T) {
	for _, name := range []corev1.ResourceName{
		"inlay.dev/gpu-mili", "inlay.dev/gpu", "inlay.dev/GPU-milli", "inlay.io/gpu-milli", "inlya.dev/gpu-milli", "gpu-milli", "limits.inlay.dev/gpu-milli",
	} {
		require.ErrorContains(t, elasticquota.CheckResource(name), "did you mean inlay.dev/gpu-milli?", name)
	}
	for _, name := range []corev1.ResourceName{"inlay.dev/gpu-milli", "cpu", "nvidia.com/gpu", "alibabacloud.com/gpu-milli", "acme.dev/gpu-milli", "example.com/fpga"} {
		require.NoError(t, elasticquota.CheckResource(name))
	}
}
