package framework

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework/affinity"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func caches(t *testing.T) (lazy *lazyCache, plain cache.Cache) {
	metrics.Register()
	lazy, plain = newLazyCache(cache.New(t.Context(), nil, false, false), affinity.New(nil, nil)), cache.New(t.Context(), nil, false, false)
	for _, c := range []cache.Cache{lazy, plain} {
		c.AddNode(klog.Background(), Node("n0", "T4", 1))
		c.AddNode(klog.Background(), Node("n1", "T4", 1))
	}
	return lazy, plain
}

func podOn(node string, uid int, cpuMilli int64) *corev1.Pod {
	pod := Pod("p", GPU(1, 1000, 10).CPU(cpuMilli))
	pod.UID, pod.Spec.NodeName = types.UID(fmt.Sprint(uid)), node
	return pod
}

func TestALazyCacheAnswersAsUpstreamsDoes(t *testing.T) {
	random, logger := rand.New(rand.NewPCG(1, 1)), klog.Background()
	lazy, plain := caches(t)
	for step := range 5000 {
		uid := random.IntN(8)
		pod := podOn(fmt.Sprint("n", uid%2), uid, 100*random.Int64N(4))
		old, absent := plain.GetPod(pod)
		assumed, _ := plain.IsAssumedPod(pod)
		var changes []func(cache.Cache) error
		add := func(possible bool, change func(cache.Cache) error) {
			if possible {
				changes = append(changes, change)
			}
		}
		add(true, func(c cache.Cache) error { return c.AssumePod(logger, pod) })
		add(true, func(c cache.Cache) error { return c.UpdateSnapshot(logger, cache.NewEmptySnapshot()) })
		add(absent != nil || assumed, func(c cache.Cache) error { return c.AddPod(logger, pod) })
		add(absent == nil, func(c cache.Cache) error { return c.ForgetPod(logger, old) })
		add(absent == nil && !assumed, func(c cache.Cache) error { return c.UpdatePod(logger, old, pod) })
		add(!assumed, func(c cache.Cache) error { return c.RemovePod(logger, pod) })
		change := changes[random.IntN(len(changes))]
		require.Equal(t, change(plain) == nil, change(lazy) == nil, "step %d", step)

		want, absent := plain.GetPod(pod)
		got, _ := lazy.GetPod(pod)
		require.True(t, want == got, "step %d", step)
		require.Equal(t, absent == nil, lazy.index.Has(pod), "step %d", step)
		wantNode, err := plain.GetNode(pod.Spec.NodeName)
		require.NoError(t, err)
		gotNode, err := lazy.GetNode(pod.Spec.NodeName)
		require.NoError(t, err)
		require.Len(t, gotNode.Pods, len(wantNode.Pods), "step %d", step)
		require.Equal(t, wantNode.NonZeroRequested, gotNode.NonZeroRequested, "step %d", step)
		require.Equal(t, wantNode.Requested.MilliCPU, gotNode.Requested.MilliCPU, "step %d", step)
		require.Equal(t, wantNode.Requested.ScalarResources["nvidia.com/gpu"], gotNode.Requested.ScalarResources["nvidia.com/gpu"], "step %d", step)
	}
}

func TestAPodThatTakesAnothersNameLeavesNothingOfIt(t *testing.T) {
	lazy, _ := caches(t)
	first, second, waiting := podOn("n0", 1, 100), podOn("n1", 2, 100), podOn("", 3, 100)
	require.NoError(t, lazy.AddPod(klog.Background(), first))
	require.NoError(t, lazy.catchUp(klog.Background()))
	require.NoError(t, lazy.UpdatePod(klog.Background(), first, second))
	require.Equal(t, []bool{false, true}, []bool{lazy.index.Has(first), lazy.index.Has(second)})
	require.NoError(t, lazy.UpdatePod(klog.Background(), second, waiting))
	require.False(t, lazy.index.Has(second) || lazy.index.Has(waiting))
}
