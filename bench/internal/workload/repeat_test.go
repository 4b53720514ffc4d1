package workload

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestEndedPodsAreReplacedAndAGroupOnlyWhole(t *testing.T) {
	w, err := parseProfile("p", []byte("repeatFor: 1m\npods: [{name: alone, runFor: 1s}, {name: member, count: 2, groupsOf: 2, runFor: 1s}]"))
	require.NoError(t, err)
	client := fake.NewSimpleClientset()
	require.NoError(t, w.CreatePods(t.Context(), client, "inlay", func() {}))
	pods, byGroup := client.CoreV1().Pods(metav1.NamespaceDefault), map[bool][]Pod{}
	for _, p := range w.Pods {
		byGroup[p.Group != ""] = append(byGroup[p.Group != ""], p)
	}
	alone, first, second := byGroup[false][0], byGroup[true][0], byGroup[true][1]
	// end ends a pod, and returns the run times that the three have afterwards.
	end := func(p Pod) (times []string) {
		object := p.Object("inlay")
		object.Status.Phase = corev1.PodSucceeded
		_, err := pods.UpdateStatus(t.Context(), object, metav1.UpdateOptions{})
		require.NoError(t, err)
		w.replaceEnded(t.Context(), client, "inlay")
		for _, p := range []Pod{alone, first, second} {
			object, err := pods.Get(t.Context(), p.Name, metav1.GetOptions{})
			require.NoError(t, err)
			times = append(times, object.Annotations[RunForKey]+string(object.Status.Phase))
		}
		return times
	}
	require.Equal(t, []string{"1m0s", "1s", "1s"}, end(alone))
	require.Equal(t, []string{"1m0s", "1sSucceeded", "1s"}, end(first))
	require.Equal(t, []string{"1m0s", "1m0s", "1m0s"}, end(second))
}
