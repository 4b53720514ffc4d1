// Package nvidiahook keeps containers from NVIDIA cards that they were not given.
//
// NVIDIA's container runtime obeys NVIDIA_VISIBLE_DEVICES wherever it comes from, and every CUDA image sets it to "all".
// A device plugin is not asked about a container that wants no card, so only admission can overrule the image.
package nvidiahook

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/podhook"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A Guard answers the API server.
type Guard struct {
	Rules *podhook.Rules
	// RuntimeClass, if set, is given to Inlay's pods that have NVIDIA cards and no class.
	RuntimeClass string
	Nodes        client.Reader
}

func (g *Guard) nvidia() *hami.Vendor { return g.Rules.Vendors.Find(string(hal.NVIDIA)) }

// Hooks must come after the pods' webhook, which may give a container its count of cards. A pod's own labels do not
// opt out of them.
func (g *Guard) Hooks() []hooks.Hook {
	const containers = "(object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([]))"
	setsVariable := fmt.Sprintf("c.?env.orValue([]).exists(e, e.?name.orValue('') == %q)", hami.VisibleDevices)
	lacksCards := fmt.Sprintf("string(c.?resources.?limits[?%q].orValue('0')) == '0'", g.nvidia().Count)
	when := g.Rules.OutsideSystem()
	if g.RuntimeClass == "" {
		when = hooks.All(when, hooks.Any("has(object.spec.nodeName)", containers+".exists(c, "+hooks.Any(setsVariable, lacksCards)+")"))
	}
	// An outage stops only the pods that go out of their way to reach NVIDIA's runtime.
	strict := func(containers string) string {
		return containers + ".exists(c, !c.?securityContext.?privileged.orValue(false) && " +
			hooks.Any(setsVariable, "object.spec.?runtimeClassName.orValue('').startsWith('nvidia')") + ")"
	}
	return []hooks.Hook{{
		Name: "nvidia.inlay.dev", Path: "/mutate-nvidia", Mutating: true,
		Resource: corev1.SchemeGroupVersion.WithResource("pods"), Operations: []registrationv1.OperationType{registrationv1.Create},
		Namespaces: podhook.NotOptedOut(), When: hooks.Fixed(when), Strict: strict(containers), Handler: g.handle,
	}, {
		Name: "ephemeral.nvidia.inlay.dev", Path: "/mutate-nvidia-ephemeral", Mutating: true,
		Resource: corev1.SchemeGroupVersion.WithResource("pods/ephemeralcontainers"), Operations: []registrationv1.OperationType{registrationv1.Update},
		Namespaces: podhook.NotOptedOut(), When: hooks.Fixed(g.Rules.OutsideSystem()),
		Strict: strict("object.spec.?ephemeralContainers.orValue([])"), Handler: g.handle,
	}}
}

func (g *Guard) handle(ctx context.Context, request admission.Request) admission.Response {
	var pod, old *corev1.Pod
	update := request.Operation == admissionv1.Update
	err := json.Unmarshal(request.Object.Raw, &pod)
	if err == nil && update {
		err = json.Unmarshal(request.OldObject.Raw, &old)
	}
	if err != nil || pod == nil || update && old == nil {
		return hooks.Unreadable(err)
	}
	response := hooks.Answer(nil)
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror || isDevicePlugin(pod) {
		return response
	}
	if update {
		for i, added := range pod.Spec.EphemeralContainers {
			if !slices.ContainsFunc(old.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool { return c.Name == added.Name }) {
				confine(&response, fmt.Sprint("/spec/ephemeralContainers/", i), (*corev1.Container)(&added.EphemeralContainerCommon), false)
			}
		}
		return response
	}
	pod.Namespace = request.Namespace
	if err := g.admit(ctx, pod, &response); err != nil {
		return hooks.Answer(hooks.Failed(err))
	}
	return response
}

func (g *Guard) admit(ctx context.Context, pod *corev1.Pod, response *admission.Response) error {
	anyCards := false
	for _, list := range []struct {
		pointer    string
		containers []corev1.Container
	}{{"/spec/initContainers/", pod.Spec.InitContainers}, {"/spec/containers/", pod.Spec.Containers}} {
		for i := range list.containers {
			hasCards, err := g.hasCards(ctx, pod, &list.containers[i])
			if err != nil {
				return err
			}
			anyCards = anyCards || hasCards
			confine(response, fmt.Sprint(list.pointer, i), &list.containers[i], hasCards)
		}
	}
	if g.RuntimeClass == "" || pod.Spec.RuntimeClassName != nil || !g.Rules.Serves(pod) {
		return nil
	}
	claimed, err := g.Rules.Claims.Of(ctx, pod.Namespace, pod)
	if anyCards || slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool { return claimed.Has(&c, g.nvidia()) }) {
		response.Patches = append(response.Patches, jsonpatch.NewOperation("add", "/spec/runtimeClassName", g.RuntimeClass))
	}
	return err
}

// isDevicePlugin reports whether a pod mounts the kubelet's folder for those. NVIDIA's sees the cards through the
// variable, and need not be privileged.
func isDevicePlugin(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && path.Base(v.HostPath.Path) == "device-plugins"
	})
}

var (
	// otherPlugins matches the resources under which device plugins besides Inlay's offer NVIDIA's cards, such as
	// nvidia.com/a100 or volcano.sh/vgpu-number.
	otherPlugins = regexp.MustCompile(`^nvidia\.com/|/.*(gpu|cuda)`)
	// networkCards matches the usual names of NVIDIA's network adapters.
	networkCards = regexp.MustCompile(`hostdev|mlnx|rdma|roce|sriov`)
)

// hasCards reports whether a device plugin will set the container's variable, which its spec must then not overrule.
func (g *Guard) hasCards(ctx context.Context, pod *corev1.Pod, container *corev1.Container) (bool, error) {
	var asked []corev1.ResourceName
	for name, amount := range container.Resources.Limits {
		known := slices.ContainsFunc(g.Rules.Vendors, func(v *hami.Vendor) bool {
			return name == v.Count || name == v.Priority || slices.Contains(v.ShareResources(), name)
		})
		foreign := !known && otherPlugins.MatchString(string(name)) && !networkCards.MatchString(string(name))
		if !amount.IsZero() && (name == g.nvidia().Count || foreign) {
			asked = append(asked, name)
		}
	}
	if len(asked) == 0 || pod.Spec.NodeName == "" {
		return len(asked) > 0, nil
	}
	// No scheduler checks this pod, and a kubelet overlooks a resource that its node does not have.
	var node corev1.Node
	err := g.Nodes.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node)
	return slices.ContainsFunc(asked, func(name corev1.ResourceName) bool {
		_, offered := node.Status.Allocatable[name]
		return offered
	}), client.IgnoreNotFound(err)
}

// confine removes the variables with which the container at a JSON pointer names cards. If it has no cards, it also
// gets one that overrules its image and its envFrom.
func confine(response *admission.Response, pointer string, container *corev1.Container, hasCards bool) {
	if hami.SeesAllCards(container) {
		return
	}
	for i, variable := range slices.Backward(container.Env) {
		if hami.NamesCards(variable) {
			response.Patches = append(response.Patches, jsonpatch.NewOperation("remove", fmt.Sprint(pointer, "/env/", i), nil))
			response.Warnings = append(response.Warnings, fmt.Sprintf(
				"container %.63s gets only the cards in its limits and claims, so its %s was removed", container.Name, hami.VisibleDevices))
		}
	}
	harmless := func(v corev1.EnvVar) bool { return v.Name == hami.VisibleDevices && !hami.NamesCards(v) }
	none := corev1.EnvVar{Name: hami.VisibleDevices, Value: hami.NoDevices}
	// A claim's driver sets the variable last. The image's is still emptied, since a claim can be replaced before it is used.
	if len(container.Resources.Claims) > 0 {
		none.Value = ""
	}
	switch {
	case hasCards || slices.ContainsFunc(container.Env, harmless):
	case len(container.Env) == 0:
		response.Patches = append(response.Patches, jsonpatch.NewOperation("add", pointer+"/env", []corev1.EnvVar{none}))
	default:
		response.Patches = append(response.Patches, jsonpatch.NewOperation("add", pointer+"/env/-", none))
	}
}
