package elasticquota_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestAKeyCountsWholeWordsOfAModel(t *testing.T) {
	for _, c := range []struct {
		word, model string
		counts      bool
	}{
		{"H100", "NVIDIA H100 80GB HBM3", true},
		{"h100", "NVIDIA-H100-80GB-HBM3", true},
		{"MI300X", "AMD_Instinct_MI300X_OAM", true},
		{"A100-SXM4", "NVIDIA A100 SXM4 40GB", true},
		{"A10", "NVIDIA A10", true},
		{"A10", "NVIDIA A100-SXM4-40GB", false},
		{"A10", "NVIDIA A10G", false},
		{"H200", "NVIDIA GH200", false},
		{"A100-80GB", "NVIDIA A100-SXM4-80GB", false},
		{"T4", "", false},
		{"", "", false},
	} {
		require.Equal(t, c.counts, elasticquota.CountsModel(elasticquota.GPUMilli+"."+corev1.ResourceName(c.word), c.model), "%+v", c)
	}
}

func TestAModelHasOneSpellingInsideAndTheQuotasOwnOutside(t *testing.T) {
	q := testkit.ElasticQuota("q", "inlay.dev/gpu-milli.h100=1k", "inlay.dev/gpu-milli=8k")
	require.NoError(t, q.CheckResources())
	require.Equal(t, testkit.Amounts("inlay.dev/gpu-milli.H100=1k"), q.Min())
	require.Equal(t, testkit.Amounts("inlay.dev/gpu-milli=8k inlay.dev/gpu-milli.H100=8k"), q.Limits())
	require.Equal(t, q.Spec.Min, q.Spelled(q.Min()))

	for keys, problem := range map[string]string{
		"inlay.dev/gpu-milli.=1":                                "names no model",
		"inlay.dev/gpu-milli.H100*=1":                           "names no model",
		"inlay.dev/gpu-mili.H100=1":                             "did you mean",
		"gpu-milli.H100=1":                                      "did you mean",
		"inlay.dev/gpu-milli.H100=1 inlay.dev/gpu-milli.h100=2": "name the same model",
	} {
		require.ErrorContains(t, testkit.ElasticQuota("q", "", keys).CheckResources(), problem, keys)
	}
}
