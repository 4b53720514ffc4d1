package scheduler

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// lacksAClaim makes one of upstream's plugins refuse a pod whatever the node.
func (r *rig) lacksAClaim(name string) {
	r.t.Helper()
	r.update(name, func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "lost"},
		}}}
	})
}

func TestAPodThatCannotRunDoesNotHoldUpTheNextInItsQuota(t *testing.T) {
	r := newRig(t, Node("n", "T4", 2)).virtual().withQuotas(cards("q", 0, 1)).start()
	r.placed(card("q", "holder", 0))
	r.refused(card("q", "waits", 0), "Insufficient quotas")
	r.lacksAClaim("waits")
	r.refused(card("q", "next", 0), "Insufficient quotas")
	r.remove("holder")
	r.bound("next")
	require.Contains(t, message(r.pod("waits")), `persistentvolumeclaim "lost" not found`)
	require.Equal(t, corev1.PodReasonUnschedulable, reason(r.pod("waits")))
}

// lendingRig has a quota b whose pod b0 has had one of a's four pods evicted.
func lendingRig(t *testing.T, gates string) (r *rig, evictions *atomic.Int32) {
	t.Helper()
	r, evictions = newRig(t, Node("n", "T4", 4)).virtual().withQuotas(cards("a", 0, 4), cards("b", 2, 4)), new(atomic.Int32)
	r.configYAML += "profiles: [{pluginConfig: [{name: ElasticQuota, args: {enableRuntimeQuota: false}}]}]"
	r.options.QuotaGates, r.client.BeforeEvict = gates, func(*policyv1.Eviction) error { evictions.Add(1); return nil }
	r.start()
	for i := range int32(4) {
		pod := card("a", fmt.Sprint("a", i), i)
		pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
		r.placed(pod)
	}
	r.refused(card("b", "b0", 0), "taking back")
	r.eventually("a0 leaves", func() bool { return r.pod("a0").DeletionTimestamp != nil })
	return r, evictions
}

func TestReclaimWaitsForAVictimThatIsNoLongerCounted(t *testing.T) {
	r, evictions := lendingRig(t, "ElasticQuotaImmediateIgnoreTerminatingPod=true")
	r.eventually("a0 is not counted", func() bool { return len(r.summaries()["a"].PodCache) < 4 })
	before := attempts(t)
	r.pass(20 * time.Second)
	require.Greater(t, attempts(t), before)
	r.remove("a0")
	r.bound("b0")
	require.EqualValues(t, 1, evictions.Load())
}

func TestANodeIsNotKeptForAPodThatCannotRun(t *testing.T) {
	r, _ := lendingRig(t, "")
	r.lacksAClaim("b0")
	r.remove("a0")
	again := card("a", "again", 9)
	again.Spec.PreemptionPolicy = new(corev1.PreemptNever)
	r.create(again)
	r.bound("again")
}

func TestADryRunGetsNobodyRevoked(t *testing.T) {
	r := newRig(t, Node("n", "T4", 2)).virtual().withQuotas(cards("a", 0, 2), cards("b", 2, 2))
	r.configYAML += "profiles: [{pluginConfig: [{name: ElasticQuota, args: {monitorAllQuotas: true, delayEvictTime: 0s, revokePodInterval: 10ms}}]}]"
	r.start().placed(card("a", "borrower", 0))
	pod := PodOfQuota("b", "owner", GPU(2, 0, -1))
	pod.UID = "supposed"
	for range 3 {
		require.NoError(t, r.explain(t.Context(), pod, &explanation.Report{}))
		r.pass(time.Second)
	}
	require.NotNil(t, r.pod("borrower"))

	pod.Spec.SchedulerName = "other"
	r.create(pod)
	r.eventually("real demand revokes it", func() bool { return r.pod("borrower") == nil })
}

func TestTheRootForgetsADeletedQuota(t *testing.T) {
	r := newRig(t, Node("n", "T4", 2)).withQuotas(cards("q", 1, 1, "allow-lent-resource=false")).start()
	requests := func(want string) {
		r.eventually("a request of "+want, func() bool {
			root := getCustom[elasticquota.ElasticQuota](r, elasticquota.Resource, elasticquota.DefaultNamespace, elasticquota.Root)
			return root.Annotations[elasticquota.RequestKey] == want
		})
	}
	requests(`{"` + milli + `":"1k"}`)
	require.NoError(t, r.client.Dynamic().Resource(elasticquota.Resource).Namespace("default").Delete(t.Context(), "q", metav1.DeleteOptions{}))
	requests("{}")
}
