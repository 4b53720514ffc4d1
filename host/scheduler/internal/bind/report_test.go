package bind

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/loop"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestReports(t *testing.T) {
	refusal := func(message string) corev1.PodCondition {
		return corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: message}
	}
	for name, test := range map[string]struct {
		// meanwhile runs while the first write, of "first" and the nominated node "n", is on its way.
		meanwhile          func(*testing.T, *Writer, *corev1.Pod) error
		message, nominated string
		writes             int
	}{
		"only the last of those that wait is written": {func(t *testing.T, w *Writer, pod *corev1.Pod) error {
			w.Report(t.Context(), pod, refusal("second"), new(""))
			w.Report(t.Context(), pod, refusal("third"), nil)
			return nil
		}, "third", "", 2},
		"a repeat is not written": {func(t *testing.T, w *Writer, pod *corev1.Pod) error {
			w.Report(t.Context(), pod, refusal("first"), nil)
			return nil
		}, "first", "n", 1},
		"a failed write is made again": {func(*testing.T, *Writer, *corev1.Pod) error {
			return apierrors.NewServiceUnavailable("busy")
		}, "first", "n", 2},
		"a bound pod is left alone": {func(t *testing.T, w *Writer, pod *corev1.Pod) error {
			return w.Bind(t.Context(), pod, "other", nil)
		}, "", "", 1},
		"a new pod of that name is left alone": {func(t *testing.T, w *Writer, pod *corev1.Pod) error {
			pods := w.client.CoreV1().Pods(pod.Namespace)
			require.NoError(t, pods.Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
			_, err := pods.Create(t.Context(), testkit.Pod(pod.Name), metav1.CreateOptions{})
			return err
		}, "", "", 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, writes := memapi.New(), 0
				pods, w := client.CoreV1().Pods(metav1.NamespaceDefault), NewWriter(client, loop.New(), 2, func() error { return nil })
				pod, err := pods.Create(t.Context(), testkit.Pod("p"), metav1.CreateOptions{})
				require.NoError(t, err)
				client.BeforePatchStatus = func(string) error {
					if writes++; writes == 1 {
						return test.meanwhile(t, w, pod)
					}
					return nil
				}
				<-w.Report(t.Context(), pod, refusal("first"), new("n"))

				now, err := pods.Get(t.Context(), "p", metav1.GetOptions{})
				require.NoError(t, err)
				message := ""
				for _, condition := range now.Status.Conditions {
					message += condition.Message
				}
				require.Equal(t, [2]string{test.message, test.nominated}, [2]string{message, now.Status.NominatedNodeName})
				require.Equal(t, test.writes, writes)
				require.Empty(t, w.reports)
			})
		})
	}
}
