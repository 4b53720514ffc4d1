//go:build linux

package node

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// create makes pods fit for the node, and creates them at once. When the test ends, all pods are deleted.
func (n *rig) create(t testing.TB, pods ...*corev1.Pod) {
	t.Helper()
	t.Cleanup(func() { n.deleteAll(t) })
	var group errgroup.Group
	for _, pod := range pods {
		pod.Spec.HostNetwork, pod.Spec.AutomountServiceAccountToken, pod.Spec.TerminationGracePeriodSeconds = true, new(false), new(int64(0))
		for row := range hami.Rows(pod) {
			container := hami.ContainerAt(pod, row)
			container.Image, container.ImagePullPolicy = image, corev1.PullNever
		}
		group.Go(func() error {
			_, err := n.Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(t, group.Wait())
}

// deleteAll returns once no container runs.
func (n *rig) deleteAll(t testing.TB) {
	t.Helper()
	ctx := context.WithoutCancel(t.Context())
	require.NoError(t, n.Client.CoreV1().Pods(metav1.NamespaceDefault).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	n.awaitStopped(t, nil)
}

// delete returns once none of a pod's containers runs.
func (n *rig) delete(t testing.TB, pod *corev1.Pod) {
	t.Helper()
	require.NoError(t, n.Client.CoreV1().Pods(pod.Namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
	n.awaitStopped(t, map[string]string{"io.kubernetes.pod.uid": string(pod.UID)})
}

func (n *rig) awaitStopped(t testing.TB, labels map[string]string) {
	t.Helper()
	n.kubelet.await(t, "the containers stop", func() bool {
		running := &cri.ContainerFilter{State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING}, LabelSelector: labels}
		list, err := n.CRI.ListContainers(context.WithoutCancel(t.Context()), &cri.ListContainersRequest{Filter: running})
		return err == nil && len(list.Containers) == 0
	})
}

func (n *rig) pods(t testing.TB) []corev1.Pod {
	t.Helper()
	list, err := n.Client.CoreV1().Pods(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items
}

func isReady(pod corev1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Running == nil })
}

// awaitRunning returns all pods once their containers run. None may fail.
func (n *rig) awaitRunning(t testing.TB) (pods []corev1.Pod) {
	t.Helper()
	defer func() {
		for _, pod := range slices.DeleteFunc(slices.Clone(pods), isReady) {
			t.Logf("%s does not run: node %q, annotations %v, status %s", pod.Name, pod.Spec.NodeName, pod.Annotations, &pod.Status)
		}
	}()
	n.kubelet.await(t, "all pods run", func() bool {
		pods = n.pods(t)
		for _, pod := range pods {
			require.NotEqual(t, corev1.PodFailed, pod.Status.Phase, "%s: %s", pod.Name, pod.Status.Message)
		}
		return !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !isReady(pod) })
	})
	return pods
}

func statusOf(pod *corev1.Pod, container string) corev1.ContainerStatus {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return statuses[slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == container })]
}

func containerID(pod *corev1.Pod, container string) string {
	return strings.TrimPrefix(statusOf(pod, container).ContainerID, "containerd://")
}

// exec runs a shell script in a running container, and returns its output.
func (n *rig) exec(t testing.TB, pod *corev1.Pod, container, script string) string {
	t.Helper()
	result, err := n.CRI.ExecSync(t.Context(), &cri.ExecSyncRequest{ContainerId: containerID(pod, container), Cmd: []string{"sh", "-c", script}})
	require.NoError(t, err, "%s/%s", pod.Name, container)
	require.Zero(t, result.ExitCode, "%s/%s: %s", pod.Name, container, result.Stderr)
	return string(result.Stdout)
}
