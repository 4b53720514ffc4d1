package scheduler

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestAVictimsReplacementDoesNotKeepItsClaimFromThePreemptor(t *testing.T) {
	r := draRig(t).start()
	r.addClaim("shared", wanting("", "count: 2"))
	r.placed(using(Pod("victim"), "shared"))
	r.refused(important(10, r.claiming("urgent", wanting("memory: 80Gi"))), "evicting 1 less important pods")
	r.refused(using(Pod("replacement"), "shared"), "NodeKeptForPreemptor")
	r.removeTerminating()
	r.bound("urgent")
	require.Empty(t, r.pod("replacement").Spec.NodeName)
	r.remove("urgent")
	r.bound("replacement")
}

func TestAPodWhoseStatusNamesAClaimGetsOnlyDRACards(t *testing.T) {
	r := draRig(t).servingNVIDIA()
	r.addNode(Node("plugin", "H100", 2))
	tied := func(name string) *corev1.Pod {
		pod := Pod(name, GPU(2, 0, -1))
		pod.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{
			ResourceClaimName: "gone", RequestMappings: []corev1.ContainerExtendedResourceRequest{{ContainerName: "a", ResourceName: "nvidia.com/gpu", RequestName: "r"}},
		}
		return pod
	}
	first := r.start().placed(tied("first"))
	require.Equal(t, "n1", first.Spec.NodeName)
	require.Len(t, r.results(generated(first)), 2)
	require.Empty(t, r.submit(tied("second")).Spec.NodeName)
	require.Equal(t, "plugin", r.placed(Pod("free", GPU(2, 0, -1))).Spec.NodeName)
}
