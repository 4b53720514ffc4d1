package compact

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func transform[T any](t *testing.T, f cache.TransformFunc, object *T) *T {
	t.Helper()
	result, err := f(object)
	require.NoError(t, err)
	return result.(*T)
}

func sameMap(a, b corev1.ResourceList) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer()
}

func replica(name string, cpuMilli int64) *corev1.Pod {
	pod := Pod(name, GPU(1, 1000, 10).CPU(cpuMilli))
	pod.ManagedFields, pod.Spec.Containers[0].Env = []metav1.ManagedFieldsEntry{{Manager: "m"}}, []corev1.EnvVar{{Name: "RANK", Value: name}}
	pod.Annotations[explanation.DecisionKey] = "{}"
	return pod
}

func TestPodsShareOnlyWhatIsAlikeAndLoseOnlyWhatNobodyReads(t *testing.T) {
	pods, given := Pods(false), replica("a", 500)
	tolerant := replica("d", 500)
	tolerant.Spec.Tolerations = []corev1.Toleration{{Key: "spot"}}
	a, b, c, d := transform(t, pods, given), transform(t, pods, replica("b", 500)), transform(t, pods, replica("c", 501)), transform(t, pods, tolerant)
	require.Equal(t, replica("a", 500), given, "the watch's object is unchanged")
	require.Same(t, &a.Spec.Containers[0], &b.Spec.Containers[0])
	require.EqualValues(t, 501, c.Spec.Containers[0].Resources.Requests.Cpu().MilliValue())
	require.True(t, sameMap(a.Spec.Containers[0].Resources.Requests, d.Spec.Containers[0].Resources.Requests))
	require.Equal(t, tolerant.Spec.Tolerations, d.Spec.Tolerations)

	want := replica("b", 500)
	want.ManagedFields = nil
	require.Equal(t, want, transform(t, Pods(true), replica("b", 500)))
	want.Spec.Containers[0].Env = nil
	delete(want.Annotations, explanation.DecisionKey)
	require.Equal(t, want, b)
}

func TestNodesShareTheirAmounts(t *testing.T) {
	nodes, larger := Nodes(true), Node("c", "T4", 2)
	larger.Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000")}
	a, b, c := transform(t, nodes, Node("a", "T4", 2)), transform(t, nodes, Node("b", "T4", 2)), transform(t, nodes, larger)
	require.Equal(t, Node("b", "T4", 2), b)
	require.Equal(t, larger, c)
	require.True(t, sameMap(a.Status.Allocatable, b.Status.Allocatable))
}

func TestOnlyAnExtenderIsShownANodesConditions(t *testing.T) {
	given := Node("a", "T4", 2)
	given.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	require.Empty(t, transform(t, Nodes(false), given).Status.Conditions)
	require.Len(t, transform(t, Nodes(true), given).Status.Conditions, 1)
}

func TestKeysOfValuesDifferWhereverTheBorderLies(t *testing.T) {
	require.NotEqual(t, AppendValues(nil, "a", 49, 1), AppendValues(nil, "ab", 1), "49 is encoded as the letter b")
}
