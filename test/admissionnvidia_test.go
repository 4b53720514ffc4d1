package test

import (
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	ownVariables = "/spec/containers/0/env"
	allCards     = "[{name: NVIDIA_VISIBLE_DEVICES, value: all}]"
)

var noCards = []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}}

// asPodOwner returns the rig of a user who has rights only to the pods of the default namespace.
func (r *admissionRig) asPodOwner() *admissionRig {
	const user = "pod-owner"
	name := metav1.ObjectMeta{Name: user}
	must(r.RbacV1().Roles(metav1.NamespaceDefault).Create(r.Context(), &rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"pods", "pods/ephemeralcontainers"}, Verbs: []string{"*"}},
	}}, metav1.CreateOptions{}))
	must(r.RbacV1().RoleBindings(metav1.NamespaceDefault).Create(r.Context(), &rbacv1.RoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: user}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{}))
	owner, config := *r, rest.CopyConfig(r.config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user}
	owner.custom = dynamic.NewForConfigOrDie(config)
	r.until("the user has its rights", func() error { return owner.try(podOf("p", Want{})).err })
	return &owner
}

func visibleDevices(admin *admissionRig) {
	r := admin.asPodOwner()
	env := func(m *manifest) []corev1.EnvVar { return asPod(m).Spec.Containers[0].Env }
	bypassing := func(want Want) *manifest {
		return edited(podOf("p", want), "/spec/schedulerName", "elsewhere", "/spec/nodeName", "a100-0")
	}
	for name, pod := range map[string]*manifest{
		"no card":                         podOf("p", Want{}),
		"a count of 0":                    podOf("p", GPU(0, 0, -1)),
		"another vendor's card":           podOf("p", AMD(1, 0, -1)),
		"a network card":                  podOf("p", Want{"nvidia.com/hostdev": "1"}),
		"the pod's own opt-out":           podOf("p", Want{}, optedOut),
		"a share that gets no count":      podOf("p", Want{"nvidia.com/gpumem": "100"}, optedOut),
		"a resource that its node lacks":  bypassing(Want{"nvidia.com/mig-9g.1gb": "1"}),
		"variables from a ConfigMap, too": edited(podOf("p", Want{}), "/spec/containers/0/envFrom", "[{configMapRef: {name: mine}}]"),
	} {
		require.Equal(r, noCards, env(r.quiet(r.try(pod))), name)
	}
	for name, pod := range map[string]*manifest{
		"a card":                   podOf("p", GPU(1, 0, -1)),
		"a share that gets one":    podOf("p", Want{"nvidia.com/gpumem": "100"}),
		"a MIG instance":           podOf("p", Want{"nvidia.com/mig-1g.10gb": "1"}),
		"another plugin's card":    podOf("p", Want{"volcano.sh/vgpu-number": "1"}),
		"a card that its node has": bypassing(GPU(1, 0, -1)),
		"a privileged container":   edited(podOf("p", Want{}), "/spec/containers/0/securityContext", privileged),
		"a device plugin":          edited(podOf("p", Want{}), "/spec/volumes", "[{name: v, hostPath: {path: /var/lib/kubelet/device-plugins}}]"),
		"a system namespace":       within("kube-system", podOf("p", Want{})),
		"a namespace's opt-out":    within("left-alone", podOf("p", Want{})),
	} {
		require.Empty(r, env(admin.quiet(admin.try(pod))), name)
	}

	const removed = "so its NVIDIA_VISIBLE_DEVICES was removed"
	require.Equal(r, noCards, env(r.warned(removed, r.try(edited(podOf("p", Want{}), ownVariables, allCards)))))
	require.Equal(r, []corev1.EnvVar{{Name: "A", Value: "0"}}, env(r.warned(removed, r.try(edited(podOf("p", GPU(1, 0, -1)), ownVariables, `[
		{name: NVIDIA_VISIBLE_DEVICES, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: A, value: "0"}, {name: NVIDIA_VISIBLE_DEVICES, value: $(A)}]`)))))

	created := r.create(edited(podOf("debugged", GPU(1, 0, -1)), "/spec/initContainers", "[{name: fetch, image: cuda}]"))
	require.Equal(r, noCards, asPod(created).Spec.InitContainers[0].Env)
	r.quiet(r.patch(created, "spec: {ephemeralContainers: [{name: first, image: cuda}]}", "ephemeralcontainers"))
	second := "[{op: add, path: /spec/ephemeralContainers/-, value: {name: second, image: cuda, env: " + allCards + "}}]"
	debuggers := asPod(r.warned(removed, r.patch(created, second, "ephemeralcontainers"))).Spec.EphemeralContainers
	require.Equal(r, [][]corev1.EnvVar{noCards, noCards}, [][]corev1.EnvVar{debuggers[0].Env, debuggers[1].Env})
	r.quiet(r.remove(created))
}

// runtimeClass has pods opt out of the pods' webhook, which would give them the device configuration's class.
func runtimeClass(r *admissionRig) {
	classOf := func(want Want, scheduler string) *string {
		return asPod(r.quiet(r.try(edited(podOf("p", want, optedOut), "/spec/schedulerName", scheduler)))).Spec.RuntimeClassName
	}
	require.Equal(r, new("nvidia"), classOf(GPU(1, 0, -1), "inlay"))
	require.Nil(r, classOf(AMD(1, 0, -1), "inlay"))
	require.Nil(r, classOf(GPU(1, 0, -1), "volcano"))
	for template, class := range map[string]*string{"card": new("nvidia"), "nic": nil} {
		pod := withClaim(edited(podOf("p", Want{}, optedOut), "/spec/schedulerName", "inlay"), "/spec", template)
		require.Equal(r, class, asPod(r.quiet(r.try(pod))).Spec.RuntimeClassName)
	}
}
