package snapshot

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestOtherProjectsGroupsAndQueuesAreSaved(t *testing.T) {
	ctx, live := t.Context(), memapi.New()
	_, err := live.CoreV1().Nodes().Create(ctx, Node("n", "T4", 2), metav1.CreateOptions{})
	require.NoError(t, err)
	for _, text := range []string{
		"{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: g}, spec: {minMember: 2, queue: vision}}",
		"{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: g, annotations: {inlay.dev/group-preferred-topology: rack, note: hunter2}}, " +
			"spec: {replicatedJobs: [{name: a, replicas: 3}]}}",
	} {
		object := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(text), object))
		resource := object.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(object.GetKind()) + "s")
		_, err = live.Dynamic().Resource(resource).Namespace("default").Create(ctx, object, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	for name, metadata := range map[string]string{
		"volcano": "annotations: {scheduling.k8s.io/group-name: g}",
		"orphan":  "annotations: {scheduling.k8s.io/group-name: missing}",
		"jobset":  "labels: {jobset.sigs.k8s.io/jobset-name: g, jobset.sigs.k8s.io/replicatedjob-name: a}",
	} {
		pod := Pod(name, Want{})
		require.NoError(t, yaml.Unmarshal([]byte(metadata), &pod.ObjectMeta))
		_, err = live.CoreV1().Pods("default").Create(ctx, pod, metav1.CreateOptions{})
		require.NoError(t, err)
	}

	s, err := Take(ctx, live, live.Dynamic(), nil)
	require.NoError(t, err)
	require.Equal(t, []string{"Pods that are in a group whose size cannot be read, so they are placed one by one: 1"}, s.Notes)
	require.NotContains(t, text(t, s), "hunter2")
	s, err = load(t, text(t, s))
	require.NoError(t, err)
	s, err = s.With(ctx, &workload.Workload{Quotas: []*elasticquota.ElasticQuota{ElasticQuota("vision", "", "cpu=1")}}, "inlay", false)
	require.NoError(t, err)

	pods, declared := map[string]*corev1.Pod{}, map[string]podgroup.Declaration{}
	for _, pod := range s.Pods {
		pods[pod.Name], declared[pod.Name] = pod, podgroup.Declare(pod, nil, nil)
	}
	require.Equal(t, podgroup.Terms{Size: 2}, declared["volcano"].Terms)
	require.Equal(t, podgroup.Terms{Size: 3, Preferred: "rack"}, declared["jobset"].Terms)
	require.NotEqual(t, declared["volcano"].Key, declared["jobset"].Key)
	require.Zero(t, declared["orphan"])
	require.Equal(t, "vision", pods["volcano"].Labels[elasticquota.NameLabel])
}
