package deviceconfig

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	nameLabel, componentLabel, instanceLabel = "app.kubernetes.io/name", "app.kubernetes.io/component", "app.kubernetes.io/instance"
	// AMD's operator labels its pods with their DeviceConfig's name, and KMM with their Module's.
	operatorLabel, moduleLabel = "daemonset-name", kmmPrefix + "module.name"
	operatorSuffix             = "-device-plugin"
	amdImage                   = "rocm/k8s-device-plugin"
)

// A rival is somebody else's DaemonSet of a device plugin for AMD's cards.
type rival struct {
	name  string
	nodes nodeaffinity.RequiredNodeAffinity
}

// isPlugin tells a device plugin for AMD's cards by its pod, or its template, and the name of its DaemonSet.
func isPlugin(labels map[string]string, pod *corev1.PodSpec, daemonSet string) bool {
	switch {
	case labels[holderLabel] != "", labels[nameLabel] == "inlay" && labels[componentLabel] == "agent":
		return true
	case daemonSet == labels[operatorLabel]+operatorSuffix:
		return true
	}
	// AMD's labeller is a tag of the same image.
	return servesKubelet(pod) && slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool { return strings.Contains(c.Image, amdImage) })
}

func servesKubelet(pod *corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil && path.Base(v.HostPath.Path) == socketsDir })
}

// inherited is whether KMM runs this plugin for a Module that AMD's first operator made. It ends once that is adopted.
func (p *pass) inherited(namespace string, labels map[string]string, pod *corev1.PodSpec) bool {
	return p.config(idOf(namespace, labels[moduleLabel])) != nil && servesKubelet(pod)
}

func (p *pass) findRivals() (rivals []rival) {
	for i := range p.daemonSets {
		ds := &p.daemonSets[i]
		labels, pod := ds.Spec.Template.Labels, ds.Spec.Template.Spec
		owner := metav1.GetControllerOfNoCopy(ds)
		current := owner != nil && strings.HasPrefix(owner.APIVersion, "amd.com/")
		switch {
		case madeFor(ds) != "", ds.DeletionTimestamp != nil:
		case current && ds.Name == owner.Name+operatorSuffix,
			isPlugin(labels, &pod, ds.Name) && !p.inherited(ds.Namespace, labels, &pod):
			// One that waits for its driver has the node already, if anything else says which nodes it means.
			rest := maps.Clone(pod.NodeSelector)
			maps.DeleteFunc(rest, func(key, _ string) bool { return strings.HasPrefix(key, kmmPrefix) })
			if len(rest) > 0 {
				pod.NodeSelector = rest
			}
			rivals = append(rivals, rival{ds.Namespace + "/" + ds.Name, nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: pod})})
		}
	}
	return rivals
}

// rivalOn names a rival that would stay on the node if a DeviceConfig held it. The chart's DaemonSet would not.
func (p *pass) rivalOn(node metav1.Object) string {
	if len(p.rivals) == 0 {
		return ""
	}
	held := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.GetName(), Labels: map[string]string{holderLabel: "held"}}}
	maps.Copy(held.Labels, node.GetLabels())
	for _, r := range p.rivals {
		if selects, _ := r.nodes.Match(held); selects { // A malformed term selects nothing.
			return r.name
		}
	}
	return ""
}

func (p *pass) pluginsOn(ctx context.Context, node string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := p.live.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node})
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		owner := cmp.Or(metav1.GetControllerOfNoCopy(&pod), &metav1.OwnerReference{})
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed ||
			!isPlugin(pod.Labels, &pod.Spec, owner.Name) && !p.inherited(pod.Namespace, pod.Labels, &pod.Spec)
	}), err
}
