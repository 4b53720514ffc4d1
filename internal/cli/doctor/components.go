package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A component is one of Inlay's Deployments or DaemonSets.
type component struct {
	metav1.Object
	kind          string
	pod           *corev1.PodSpec
	selector      *metav1.LabelSelector
	ready, wanted int32
}

func (c component) String() string { return c.kind + " " + c.GetNamespace() + "/" + c.GetName() }

func (c *cluster) components() (all []component) {
	for _, d := range []*appsv1.Deployment{c.scheduler, c.manager} {
		if d != nil {
			wanted := *cmp.Or(d.Spec.Replicas, new(int32(1)))
			all = append(all, component{d, "Deployment", &d.Spec.Template.Spec, d.Spec.Selector, d.Status.ReadyReplicas, wanted})
		}
	}
	for _, ds := range c.agents {
		all = append(all, component{ds, "DaemonSet", &ds.Spec.Template.Spec, ds.Spec.Selector, ds.Status.NumberReady, ds.Status.DesiredNumberScheduled})
	}
	return all
}

func (c *cluster) checkComponents(ctx context.Context, f *findings) error {
	switch {
	case c.installErr != nil:
		return c.installErr
	case c.external:
		f.summary = "a scheduler runs without the chart, as in a simulation"
		return nil
	case !c.installed():
		f.summary = "Inlay is not installed yet"
		return nil
	case c.scheduler == nil || c.manager == nil:
		f.fail("The namespace %s lacks the scheduler's or the manager's Deployment. Install the chart again, or name its namespace with --namespace.", c.namespace)
	}
	var counts []string
	for _, component := range c.components() {
		counts = append(counts, fmt.Sprintf("%s %d/%d", component.GetName(), component.ready, component.wanted))
		switch {
		case component.kind == "Deployment" && component.wanted == 0:
			f.fail("%s is scaled to 0. Scale it up.", component)
		case component.ready < component.wanted:
			f.fail("%s has %d of %d pods ready. %s", component, component.ready, component.wanted, c.whyNotReady(ctx, component))
		}
	}
	f.summary = some(counts)
	return nil
}

func (c *cluster) whyNotReady(ctx context.Context, component component) string {
	if d, ok := component.Object.(*appsv1.Deployment); ok {
		for _, condition := range d.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
				return "Its pods are refused: " + condition.Message
			}
		}
	}
	options := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(component.selector)}
	pods, err := c.client.CoreV1().Pods(component.GetNamespace()).List(ctx, options)
	if err != nil {
		return "The cause is unknown: " + cannot("list its pods", err).Error()
	}
	for _, pod := range pods.Items {
		if cause := troubleOf(&pod); cause != "" {
			return fmt.Sprintf("Pod %s: %s", pod.Name, cause)
		}
	}
	return fmt.Sprintf("See kubectl -n %s describe %s %s.", component.GetNamespace(), strings.ToLower(component.kind), component.GetName())
}

func troubleOf(pod *corev1.Pod) string {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch waiting, last := status.State.Waiting, status.LastTerminationState.Terminated; {
		case waiting == nil || waiting.Reason == "PodInitializing":
		case strings.Contains(waiting.Reason, "Image"):
			return fmt.Sprintf("%s cannot be pulled (%s). Set image.repository, image.tag or image.pullSecrets.", status.Image, waiting.Reason)
		case last != nil:
			// The chart makes the end of the log the message, and the cause comes last.
			message := strings.TrimSpace(last.Message)
			return fmt.Sprintf("it keeps ending (%s): %s", last.Reason, message[strings.LastIndex(message, "\n")+1:])
		default:
			return strings.TrimSpace(waiting.Reason + " " + waiting.Message)
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "it cannot be scheduled: " + condition.Message
		}
	}
	return ""
}
