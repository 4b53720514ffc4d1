package scheduler

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

func (r *rig) servingNVIDIA() *rig {
	r.addClass("nvidia", dra.Name, "nvidia.com/gpu")
	return r
}

func generated(pod *corev1.Pod) string {
	return pod.Status.ExtendedResourceClaimStatus.ResourceClaimName
}

func TestAPodWrittenForHAMiGetsAClaimWithItsAmounts(t *testing.T) {
	r := draRig(t).servingNVIDIA().withTeams("a").start()
	pod := r.placed(PodOfQuota("a", "p", GPU(1, 0, -1).With("nvidia.com/gpumem-percentage", "25")))
	claim := r.claim(generated(pod))
	require.Equal(t, []string{"n1/g0 20480Mi 0"}, r.results(claim.Name))
	require.Equal(t, "true", claim.Annotations[resourcev1.ExtendedResourceClaimAnnotation])
	require.True(t, metav1.IsControlledBy(claim, pod))
	require.Equal(t, []corev1.ContainerExtendedResourceRequest{
		{ContainerName: pod.Spec.Containers[0].Name, ResourceName: "nvidia.com/gpu", RequestName: claim.Spec.Devices.Requests[0].Name},
	}, pod.Status.ExtendedResourceClaimStatus.RequestMappings)
	require.Empty(t, cardAnnotations(pod))
	for range 2 {
		require.EqualValues(t, 250, r.used("a", milli))
		require.EqualValues(t, 1, r.used("a", "nvidia.com/gpu"))
		r.stop()
		r.start()
	}
	r.placed(annotated(Pod("named", GPU(1, 1000, 30)), "nvidia.com/use-gpuuuid", "n1-1"))
	require.Equal(t, []string{"n1/g1 1000Mi 30"}, r.results(generated(r.pod("named"))))
	r.remove("p")
	require.Zero(t, r.used("a", milli))
	require.Nil(t, r.claim(claim.Name))
}

func TestAPodWrittenForHAMiIsRankedOnBothKindsOfNode(t *testing.T) {
	r := draRig(t)
	r.addNode(Node("plugin", "A10", 1))
	r.start().refused(Pod("large", GPU(1, 70000, 0)), "CardClaimMismatch")
	r.servingNVIDIA()
	require.Equal(t, "n1", r.bound("large").Spec.NodeName)
	require.Equal(t, "plugin", r.placed(on("plugin", Pod("small", GPU(1, 1000, 0)))).Spec.NodeName)
	require.Nil(t, r.pod("small").Status.ExtendedResourceClaimStatus)
	require.Contains(t, r.pod("small").Annotations, nvidiaKey)
}

func TestADriverThatCannotShareServesOnlyWholeCards(t *testing.T) {
	r := emptyDRARig(t)
	r.addDRANode("n1", "gpu.nvidia.com", nvidiaCard, 2)
	r.addClass("nvidia", "gpu.nvidia.com", "nvidia.com/gpu")
	r.start().refused(Pod("share", GPU(1, 1000, 0)), "CardClaimMismatch")
	require.Equal(t, []string{"n1/g0", "n1/g1"}, r.results(generated(r.placed(Pod("whole", GPU(2, 0, -1))))))
}

func TestAnInitContainersShareLastsUnlessALaterContainerHasItsLike(t *testing.T) {
	r := draRig(t).servingNVIDIA().start()
	withInit := func(name string, init, main Want) *corev1.Pod {
		pod := Pod(name, main)
		pod.Spec.InitContainers = []corev1.Container{init.Container("init")}
		return r.placed(pod)
	}
	alike := withInit("alike", wholeCard, wholeCard)
	mappings := alike.Status.ExtendedResourceClaimStatus.RequestMappings
	require.Equal(t, []string{"init", mappings[0].RequestName}, []string{mappings[0].ContainerName, mappings[1].RequestName})
	require.EqualValues(t, 1000, r.milliOf("alike"))
	require.Equal(t, []string{"n1/g1 40960Mi 0", "n1/g1 20480Mi 0"}, r.results(generated(withInit("unlike", GPU(1, 40960, 0), GPU(1, 20480, 0)))))
	require.EqualValues(t, 750, r.milliOf("unlike"))
}

func TestAClassAskedForAsAResourceIsCharged(t *testing.T) {
	want := Want{}.With(corev1.ResourceName(resourcev1.ResourceDeviceClassPrefix+dra.Name), "1")
	r := draRig(t).withQuotas(cards("q", 0, 1)).start()
	r.placed(PodOfQuota("q", "first", want))
	require.EqualValues(t, 1000, r.used("q", milli))
	r.refused(PodOfQuota("q", "second", want), "Insufficient quotas")
}

func TestTheBuiltInPluginStandsInOnlyForTheCardsThatAnOlderOneDoesNotKnow(t *testing.T) {
	r := draRig(t).servingNVIDIA()
	r.addNode(cardsNode("plugin", 2))
	r.options.Policy, r.options.Plugins = "", []string{wasmtest.Build(t, "host/scheduler/testdata/lastcard")}
	r.start().placed(r.claiming("claim", wanting("memory: 1Gi")))
	require.Equal(t, []string{"n1/g0 1024Mi 0"}, r.results("claim"))
	require.Equal(t, "c1,NVIDIA,500,0:;", r.placed(Pod("small", GPU(1, 500, 0))).Annotations[nvidiaKey])
	require.Equal(t, []string{"n1/g0 5000Mi 0"}, r.results(generated(r.placed(Pod("large", GPU(1, 5000, 0))))))
}
