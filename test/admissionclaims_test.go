package test

import (
	"fmt"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// withClaim gives the first container of the pod spec at a JSON pointer a claim from a template.
func withClaim(m *manifest, spec, template string) *manifest {
	return edited(m, spec+"/resourceClaims", "[{name: device, resourceClaimTemplateName: "+template+"}]", spec+"/containers/0/resources", "{claims: [{name: device}]}")
}

func podsWithClaims(r *admissionRig) {
	for name, driver := range map[string]string{"card": dra.Name, "nic": "nic.example.com"} {
		r.create(parse(fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: %s}, spec: {selectors: [{cel: {expression: "device.driver == '%s'"}}]}}`, name, driver)))
		r.create(parse(fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {namespace: default, name: %s},
  spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: %[1]s}}]}}}}`, name)))
	}
	pod := func(template string) *manifest {
		return withClaim(edited(podOf("p", Want{}), "/spec/schedulerName", corev1.DefaultSchedulerName), "/spec", template)
	}
	for template, scheduler := range map[string]string{"card": "inlay", "made-later": "inlay", "nic": corev1.DefaultSchedulerName} {
		admitted := asPod(r.quiet(r.try(pod(template))))
		require.Equal(r, scheduler, admitted.Spec.SchedulerName, template)
		require.Equal(r, []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES"}}, admitted.Spec.Containers[0].Env, template)
	}
	r.quiet(r.try(edited(pod("card"), "/spec/nodeName", "a100-0")))
	r.quiet(r.try(withClaim(workloadOf("Job", "claims", Want{}, managed), "/spec/template/spec", "card")))

	// No other node has so large a card.
	large := workloadOf("Job", "large", GPU(1, 500_000, 10), managed)
	r.warned("no present node could hold", r.try(large))
	node := must(r.CoreV1().Nodes().Create(r.Context(), Node("sliced", "", 0), metav1.CreateOptions{}))
	slice := must(r.ResourceV1().ResourceSlices().Create(r.Context(), AgentSlice(node.Name, 1, 500_000), metav1.CreateOptions{}))
	r.until("the node with a slice counts", func() error {
		a := r.try(large)
		return unless(a.err == nil && len(a.warnings) == 0, a.err, a.warnings)
	})
	require.NoError(r, r.ResourceV1().ResourceSlices().Delete(r.Context(), slice.Name, metav1.DeleteOptions{}))
	require.NoError(r, r.CoreV1().Nodes().Delete(r.Context(), node.Name, metav1.DeleteOptions{}))
	r.until("it counts no more", func() error { return unless(len(r.try(large).warnings) == 1) })
}
