package test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestTwoReplicasAreMovedForEightCards(t *testing.T) {
	s := startSim(t, "--profile", write(t, "p.yaml", "events: true\nnodes: {name: gpu, count: 4, card: H100, cards: 8}"))
	ctx, create, pods := t.Context(), metav1.CreateOptions{}, s.CoreV1().Pods(metav1.NamespaceDefault)
	serving := func() (uids sets.Set[types.UID], nodes map[string]int) {
		uids, nodes = sets.New[types.UID](), map[string]int{}
		for _, pod := range s.pods("", "app=web", func(pod corev1.Pod) bool { return running(pod) && pod.DeletionTimestamp == nil }) {
			uids.Insert(pod.UID)
			nodes[pod.Spec.NodeName]++
		}
		return uids, nodes
	}
	// Six cards of each node are taken while the replicas start, which leaves two on each.
	for i := range 4 {
		filler := Pod(fmt.Sprint("filler-", i), GPU(6, 0, -1))
		filler.Labels["app"] = "filler"
		_, err := pods.Create(ctx, filler, create)
		require.NoError(t, err)
	}
	s.eventually("the fillers run", func() bool { return len(s.pods("", "app=filler", running)) == 4 })
	labels := map[string]string{"app": "web"}
	_, err := s.AppsV1().Deployments(metav1.NamespaceDefault).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(8)), Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: Pod("", GPU(1, 0, -1)).Spec},
		},
	}, create)
	require.NoError(t, err)
	s.eventually("the replicas run", func() bool { uids, _ := serving(); return len(uids) == 8 })
	require.NoError(t, pods.DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{LabelSelector: "app=filler"}))
	before, nodes := serving()
	require.Len(t, nodes, 4)

	big := Pod("big", GPU(8, 0, -1))
	big.Labels["app"] = "big"
	_, err = pods.Create(ctx, big, create)
	require.NoError(t, err)
	s.eventually("a refusal", func() bool {
		return len(s.pods("", "app=big", func(pod corev1.Pod) bool { return len(pod.Status.Conditions) > 0 })) == 1
	})
	stdout, stderr, err := inlayctl(t, "explain", "big", "--kubeconfig", s.kubeconfig)
	require.NoError(t, err, stderr)
	require.Contains(t, stdout, elasticquota.MovableLabel)
	unmoved, _ := serving()
	require.Equal(t, before, unmoved, "without consent")

	for _, pod := range s.pods("", "app=web", running) {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"true"}}}`, elasticquota.MovableLabel)
		_, _ = pods.Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}) // It may have been moved.
	}
	s.eventually("all run", func() bool {
		uids, _ := serving()
		return len(uids) == 8 && len(s.pods("", "app=big", running)) == 1
	})
	after, nodes := serving()
	require.Equal(t, [2]int{2, 3}, [2]int{len(before.Difference(after)), len(nodes)})
	s.eventually("two events", func() bool {
		events, err := s.CoreV1().Events(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{FieldSelector: "reason=Moved"})
		return err == nil && len(events.Items) == 2
	})
}

func TestReplayReportsWhatMovesGainAndCost(t *testing.T) {
	// The filler leaves a small job on each node, and the wide one comes at second 100.
	args := []string{"replay", "--moves", "--nodes", write(t, "nodes.csv", twoFullNodes), "--jobs", write(t, "jobs.csv", jobsHeader+
		"filler,a,0,50,1,7,\nfirst,a,1,999,1,1,\nsecond,a,10,2000,1,1,\nwide,a,100,10,1,8,\n")}
	stdout, stderr, err := inlayctl(t, append(args, "--json")...)
	require.NoError(t, err, stderr)
	var report struct {
		Results []struct {
			replayOutcome
			Moves map[string]float64
		}
	}
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	without, with := report.Results[0], report.Results[1]
	require.Nil(t, without.Moves)
	require.Equal(t, map[string]float64{"pods": 1, "forJobs": 1, "lostCardHours": 90 / 3600.0, "waitSeconds": 0}, with.Moves, "the younger job is moved")
	require.Equal(t, [3]float64{900, 0, 0}, [3]float64{without.WaitSeconds.Max, with.WaitSeconds.Max, float64(with.Preemptions)})

	stdout, stderr, err = inlayctl(t, args...)
	require.NoError(t, err, stderr)
	require.Regexp(t, `fair\+moves +-3.8 min +-15.0 min `, stdout)
}
