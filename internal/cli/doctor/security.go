package doctor

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const enforceLabel = "pod-security.kubernetes.io/enforce"

func (c *cluster) checkPodSecurity(ctx context.Context, f *findings) error {
	switch {
	case c.installErr != nil:
		return c.installErr
	case !c.runsAgents():
		f.summary = "no agent is installed, and nothing else needs privileges"
		return nil
	}
	f.summary = "the agent's pod in namespace " + c.namespace
	wayOut := "Run kubectl label --overwrite namespace " + c.namespace + " " + enforceLabel + "=privileged"
	namespace, err := c.client.CoreV1().Namespaces().Get(ctx, c.namespace, metav1.GetOptions{})
	exists := !apierrors.IsNotFound(err)
	if !exists {
		// A namespace without the label shows the cluster's default level, which a new one would get.
		wayOut = "Create the namespace before the install. " + wayOut
		namespace, err = c.client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
	}
	if err != nil {
		return cannot("get namespaces", ignoreNotFound(err))
	}
	switch level := namespace.Labels[enforceLabel]; {
	case !exists && level != "":
		f.note("The cluster's default Pod Security level is unknown. %s.", wayOut)
		return nil
	case level != "" && level != "privileged":
		f.fail("The namespace %s enforces the Pod Security level %s, which refuses the agent: it is privileged and mounts the host's folders. %s.", c.namespace, level, wayOut)
		return nil
	}

	_, err = c.dryRun(ctx, namespace.Name, c.agentPod())
	switch {
	case err == nil:
	case strings.Contains(err.Error(), "violates PodSecurity"):
		f.fail("The cluster's default Pod Security level refuses the agent. %s.", wayOut)
	case untried(err) || !exists:
		f.note("Whether admission would accept the agent's pod is unknown, since a dry run gave: %v", err)
	default:
		f.fail("Admission refuses the agent's pod: %v. Exempt the namespace %s from that rule.", err, c.namespace)
	}
	return nil
}

// agentPod returns the installed agent's pod, or else one with the same privileges.
func (c *cluster) agentPod() *corev1.Pod {
	for _, ds := range c.agents {
		if ds.Namespace == c.namespace {
			template := ds.Spec.Template.DeepCopy()
			return &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		}
	}
	return &corev1.Pod{Spec: corev1.PodSpec{
		HostPID:    true,
		Containers: []corev1.Container{{Name: "agent", Image: probeImage, SecurityContext: &corev1.SecurityContext{Privileged: new(true)}}},
		Volumes: []corev1.Volume{{
			Name: "device-plugins", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/kubelet/device-plugins"}},
		}},
	}}
}

const probeImage = "localhost/inlay"

// dryRun takes a pod through admission, and stores nothing.
func (c *cluster) dryRun(ctx context.Context, namespace string, pod *corev1.Pod) (*corev1.Pod, error) {
	pod.Namespace, pod.GenerateName = namespace, "inlay-doctor-"
	return c.client.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// untried reports whether a dry run ended before any policy had its say: for want of the right to create pods, or of a
// service account.
func untried(err error) bool {
	return strings.Contains(err.Error(), `cannot create resource "pods"`) || strings.Contains(err.Error(), "error looking up service account")
}
