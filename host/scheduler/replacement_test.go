package scheduler

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func (r *rig) cordon(name string, cordoned bool) {
	r.t.Helper()
	node := r.node(name)
	node.Spec.Unschedulable = cordoned
	_, err := r.client.CoreV1().Nodes().Update(r.t.Context(), node, metav1.UpdateOptions{})
	require.NoError(r.t, err)
}

func TestAGroupThatLosesANode(t *testing.T) {
	// An unrelated pod has been waiting since before the drain.
	drained := func(t *testing.T) (r *rig, node string) {
		r = newRig(t).virtual()
		for i := range 16 {
			r.addNode(Node(fmt.Sprint("n", i), "H100", 8))
		}
		r.start().run(gangOf("", "g", 16, 8))
		r.refused(sized("", "unrelated", 0, 8), "0/16 nodes")
		node = r.pod("g-3").Spec.NodeName
		r.cordon(node, true)
		require.NoError(t, r.pods.Delete(t.Context(), "g-3", metav1.DeleteOptions{}))
		r.remove("g-3")
		r.pass(10 * time.Second)
		return r, node
	}
	replacement := func() *corev1.Pod { return member("g", 16, 16, GPU(8, 0, -1)) }
	t.Run("gets it back", func(t *testing.T) {
		r, node := drained(t)
		r.create(replacement())
		r.pass(30 * time.Second)
		r.cordon(node, false)
		require.Equal(t, node, r.bound("g-16").Spec.NodeName)
		r.pass(time.Hour)
		require.Empty(t, r.terminating())
	})
	t.Run("gets it back though the replacement comes later", func(t *testing.T) {
		r, node := drained(t)
		r.cordon(node, false)
		r.pass(30 * time.Second)
		require.Equal(t, node, r.placed(replacement()).Spec.NodeName)
	})
	t.Run("lets go of the rest if it stays away", func(t *testing.T) {
		r, _ := drained(t)
		r.create(replacement())
		r.pass(49 * time.Second)
		require.Empty(t, r.terminating())
		r.pass(3 * time.Second)
		require.Len(t, r.terminating(), 15)
		r.removeTerminating()
		r.bound("unrelated")
	})
}

func TestAGroupThatIsFinishingKeepsItsPodsAndNoRoom(t *testing.T) {
	r := newRig(t, Node("n", "T4", 3)).virtual().start()
	r.run(gangOf("", "g", 3, 1))
	r.refused(sized("", "next", 0, 1), "0/1 nodes")
	r.update("g-0", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
	r.pass(2 * time.Second)
	require.Equal(t, 1, r.boundOf("next"))
	r.pass(time.Hour)
	require.Empty(t, r.terminating())
}

func TestAJobsRetriedIndexCountsThoseThatSucceededAndWereDeleted(t *testing.T) {
	r := eightCards(t)
	_, err := r.client.BatchV1().Jobs("default").Create(t.Context(), &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: "j", UID: "j"}, Status: batchv1.JobStatus{Succeeded: 2},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	retried := member("g", 2, 3, wholeCard)
	retried.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "j", UID: "j", Controller: new(true)}}
	r.start().create(retried)
	r.bound("g-2")
}
