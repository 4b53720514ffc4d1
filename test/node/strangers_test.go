//go:build linux

package node

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// asTenant returns the rig of a user who has rights only to the pods of the default namespace.
func (n *rig) asTenant(t *testing.T) *rig {
	const user = "tenant"
	name, api := metav1.ObjectMeta{Name: user}, n.Client.RbacV1()
	_, err := api.Roles(metav1.NamespaceDefault).Create(t.Context(), &rbacv1.Role{
		ObjectMeta: name, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"*"}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = api.RoleBindings(metav1.NamespaceDefault).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: user}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	config, err := clientcmd.BuildConfigFromFlags("", n.Kubeconfig)
	require.NoError(t, err)
	config.Impersonate.UserName = user
	tenant := *n
	tenant.Client = kubernetes.NewForConfigOrDie(config)
	eventually(t, "the tenant has its rights", func() bool {
		_, err := tenant.Client.CoreV1().Pods(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{})
		return err == nil
	})
	return &tenant
}

func TestPodsThatPassedTheSchedulerByCostTheRightfulOneNothing(t *testing.T) {
	n, f := theNode(t), families[1]
	agent := n.startAgent(t, "--fake-card", f.card, "--fake-count", "8")
	f.awaitCards(t, n, agent, 8)
	tenant := n.asTenant(t)
	stranger := func(name string) *corev1.Pod {
		pod := Pod(name, AMD(1, 0, -1))
		pod.Spec.SchedulerName, pod.Spec.NodeName = "elsewhere", nodeName
		return pod
	}
	mirror := stranger("mirror")
	mirror.Annotations[corev1.MirrorPodAnnotationKey] = "x"
	find := func(name string) corev1.Pod {
		pods := n.pods(t)
		return pods[slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == name })]
	}

	// The kubelet is held until all of them wait for it.
	require.NoError(t, n.kubelet.Process.Signal(syscall.SIGSTOP))
	resume := func() { _ = n.kubelet.Process.Signal(syscall.SIGCONT) }
	defer resume()
	tenant.create(t, stranger("before"), mirror)
	tenant.create(t, Pod("rightful", AMD(1, 1000, 10)))
	eventually(t, "the rightful pod is bound", func() bool { return find("rightful").Spec.NodeName != "" })
	tenant.create(t, stranger("after"))
	resume()

	for _, name := range []string{"before", "rightful", "after"} {
		eventually(t, name+" runs or fails", func() bool { return isReady(find(name)) || find(name).Status.Phase == corev1.PodFailed })
		if name != "rightful" {
			require.Contains(t, find(name).Status.Message, "pod default/"+name+": no cards of this node were assigned to it")
		}
	}
	require.Empty(t, find("rightful").Status.Message)
	f.verify(t, n, []corev1.Pod{find("rightful")})
}
