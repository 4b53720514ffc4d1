package memapi

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

func TestASlowWatcherMissesNothing(t *testing.T) {
	pods := New().CoreV1().Pods("ns")
	watcher, err := pods.Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0", FieldSelector: "status.phase!=Succeeded"})
	require.NoError(t, err)
	for i := range 2000 {
		_, err := pods.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i)}}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: "7", Annotations: map[string]string{"a": "b"}}, Target: corev1.ObjectReference{Name: "n"}}
	require.NoError(t, pods.Bind(t.Context(), binding, metav1.CreateOptions{}))
	require.True(t, apierrors.IsConflict(pods.Bind(t.Context(), binding, metav1.CreateOptions{})))
	_, err = pods.Patch(t.Context(), "7", types.MergePatchType, []byte(`{"metadata":{"resourceVersion":"8"}}`), metav1.PatchOptions{})
	require.True(t, apierrors.IsConflict(err))
	_, err = pods.Patch(t.Context(), "7", types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
	require.NoError(t, err)

	for i := range 2000 {
		pod := (<-watcher.ResultChan()).Object.(*corev1.Pod)
		require.Equal(t, fmt.Sprint(i), pod.Name)
		require.Empty(t, pod.Spec.NodeName, "an event is not changed afterwards")
	}
	bound := (<-watcher.ResultChan()).Object.(*corev1.Pod)
	require.Equal(t, []string{"n", "b"}, []string{bound.Spec.NodeName, bound.Annotations["a"]})
	require.Equal(t, watch.Deleted, (<-watcher.ResultChan()).Type)
}
