package deviceconfig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"
)

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	value := new(T)
	require.NoError(t, yaml.Unmarshal([]byte(text), value))
	return value
}

func configOf(t *testing.T, name, spec string) *config {
	t.Helper()
	return parse(decode[unstructured.Unstructured](t, fmt.Sprintf(
		"{apiVersion: amd.io/v1alpha1, kind: DeviceConfig, metadata: {namespace: gpu, name: %s, uid: uid-%[1]s}, spec: %s}", name, spec)))
}

// nodeOf takes labels as "key=value,key=value".
func nodeOf(t *testing.T, text string) *metav1.ObjectMeta {
	t.Helper()
	set, err := labels.ConvertSelectorToLabelsMap(text)
	require.NoError(t, err)
	return &metav1.ObjectMeta{Name: "n1", Labels: set}
}

func TestOnlyAnAbsentSelectorMeansAMDsVendorID(t *testing.T) {
	amd, other := nodeOf(t, "feature.node.kubernetes.io/pci-1002.present=true"), nodeOf(t, "pool=cpu,spot=")
	for spec, want := range map[string][2]bool{
		"{}": {true, false}, "{selector: null}": {true, false}, "{selector: {}}": {true, true},
		"{selector: {pool: cpu}}": {false, true}, `{selector: {spot: ""}}`: {false, true},
	} {
		c := configOf(t, "lab", spec)
		require.Equal(t, want, [2]bool{c.selects(amd), c.selects(other)}, spec)
	}
}

func TestBadSpecsAreNamed(t *testing.T) {
	for spec, cause := range map[string]string{
		`{selector: {"a b": c}}`:                       `the selector has "a b": "c", which no node can have`,
		`{selector: {a: "b\nc"}}`:                      `"b\nc"`,
		`{selector: {inlay.dev/device-config: gpu.a}}`: "which the manager sets",
	} {
		require.ErrorContains(t, configOf(t, "lab", spec).invalid, cause)
	}
}

func configIn(t *testing.T, namespace, name, spec string) *config {
	c := configOf(t, name, spec)
	c.SetNamespace(namespace)
	return parse(c.Unstructured)
}

func TestAModulesNameFitsKMMsLimit(t *testing.T) {
	for _, namespace := range []string{"gpu", strings.Repeat("n", 32), strings.Repeat("n", 33), strings.Repeat("n", 34)} {
		seen := map[string]bool{}
		for _, part := range []string{"x", "x.", "x-"} {
			for count := 1; count < 126; count++ {
				c := configIn(t, namespace, strings.Repeat(part, count)+"x", "{}")
				require.NoError(t, new(pass).findModule(c))
				require.NoError(t, c.invalid)
				name := c.wantedModule().GetName()
				require.LessOrEqual(t, len(namespace+name), 40)
				require.Equal(t, len(namespace+c.GetName()) <= 40, name == c.GetName())
				require.Empty(t, validation.IsDNS1123Subdomain(name), name)
				require.Equal(t, "kmm.node.kubernetes.io/"+namespace+"."+name+".ready", c.loadedLabel())
				require.False(t, seen[name], name)
				seen[name] = true
			}
		}
	}
	for spec, valid := range map[string]bool{"{}": false, "{useInTreeDrivers: true}": true} {
		c := configIn(t, strings.Repeat("n", 35), "instinct", spec)
		require.NoError(t, new(pass).findModule(c))
		require.Equal(t, valid, c.invalid == nil, c.invalid)
	}
}

func TestAModuleThatExistsKeepsItsLongName(t *testing.T) {
	const name = "instinct-mi300x-row-7"
	for _, namespace := range []string{strings.Repeat("n", 25), strings.Repeat("n", 35)} {
		c := configIn(t, namespace, name, "{}")
		stored := c.wantedModule()
		stored.SetName(name)
		p := &pass{modules: []unstructured.Unstructured{*stored}}
		require.NoError(t, p.findModule(c))
		require.NoError(t, c.invalid)
		require.Equal(t, stored, c.module)
		require.Equal(t, stored, c.wantedModule())
		require.Equal(t, "kmm.node.kubernetes.io/"+namespace+"."+name+".ready", c.loadedLabel())
	}
}

func TestEveryNameHasItsOwnUsableID(t *testing.T) {
	seen := map[string]bool{}
	for _, namespace := range []string{"n", strings.Repeat("n", 49), strings.Repeat("n", 63)} {
		for _, part := range []string{"x", "x.", "x-"} {
			for count := 1; count < 126; count++ {
				id := idOf(namespace, strings.Repeat(part, count)+"x")
				require.Empty(t, validation.IsValidLabelValue(id), id)
				require.Empty(t, validation.IsDNS1123Subdomain(imagePrefix+id), id)
				require.False(t, seen[id], id)
				seen[id] = true
			}
		}
	}
}

func TestTheModuleHasEveryField(t *testing.T) {
	const module = `
apiVersion: kmm.sigs.x-k8s.io/v1beta1
kind: Module
metadata:
  namespace: gpu
  name: lab
  labels: {inlay.dev/device-config: gpu.lab}
  ownerReferences: [{apiVersion: amd.io/v1alpha1, kind: DeviceConfig, name: lab, uid: uid-lab, controller: true, blockOwnerDeletion: true}]
spec:
  selector: {inlay.dev/device-config: gpu.lab, %s}
  tolerations: [{operator: Exists}]
  moduleLoader:
    serviceAccountName: amd-gpu-operator-kmm-module-loader
    container:
      modprobe: {moduleName: amdgpu, firmwarePath: firmwareDir/updates}
      kernelMappings:
        - regexp: ^.+$
          containerImage: %s
          inTreeModuleToRemove: amdgpu
          build: {dockerfileConfigMap: {name: dockerfile-lab}, buildArgs: [{name: DRIVERS_VERSION, value: %s}]}
  %s`
	const (
		amd      = `feature.node.kubernetes.io/pci-1002.present: "true"`
		registry = "image-registry.openshift-image-registry.svc:5000/$MOD_NAMESPACE/amd_gpu_kmm_modules:"
	)
	for spec, want := range map[string]string{
		"{}":                        fmt.Sprintf(module, amd, registry+"el9-6.1.1-$KERNEL_VERSION", "el9-6.1.1", ""),
		"{driversVersion: el9-6.0}": fmt.Sprintf(module, amd, registry+"el9-6.0-$KERNEL_VERSION", "el9-6.0", ""),
		"{driversImage: example.com/amdgpu, imageRepoSecret: {name: pull}, selector: {a: b}}": fmt.Sprintf(
			module, "a: b", "example.com/amdgpu", "el9-6.1.1", "imageRepoSecret: {name: pull}"),
	} {
		require.Equal(t, decode[unstructured.Unstructured](t, want), configOf(t, "lab", spec).wantedModule(), spec)
	}
}

func TestAnotherImageRunsWithItsSecretAndNoToken(t *testing.T) {
	p := &pass{controller: &controller{Options: Options{AgentNamespace: "inlay", AgentServiceAccount: "inlay-agent", KubeletDir: "/data/kubelet"}}}
	c := configOf(t, "lab", "{devicePluginImage: example.com/plugin, imageRepoSecret: {name: pull}}")
	template, err := p.template(t.Context(), c)
	require.NoError(t, err)
	ds := p.daemonSet(c, template)
	pod := ds.Spec.Template.Spec
	require.Equal(t, "gpu", ds.Namespace)
	require.True(t, metav1.IsControlledBy(ds, c))
	require.Equal(t, []corev1.LocalObjectReference{{Name: "pull"}}, pod.ImagePullSecrets)
	require.Empty(t, pod.ServiceAccountName)
	require.False(t, *pod.AutomountServiceAccountToken)
	require.Empty(t, pod.Containers[0].Args)
	require.Equal(t, "/data/kubelet/device-plugins", pod.Volumes[0].HostPath.Path)
	require.Equal(t, "/var/lib/kubelet/device-plugins", pod.Containers[0].VolumeMounts[0].MountPath)
	require.Equal(t, map[string]string{holderLabel: "gpu.lab", runLabel: "gpu.lab", "kmm.node.kubernetes.io/gpu.lab.ready": ""}, pod.NodeSelector)
}

func TestReadyNeedsACurrentPodOnEveryNode(t *testing.T) {
	for status, want := range map[string]string{
		"{observedGeneration: 2, numberAvailable: 3, updatedNumberScheduled: 3}": reasonReady,
		"{observedGeneration: 1, numberAvailable: 3, updatedNumberScheduled: 3}": reasonProgress,
		"{observedGeneration: 2, numberAvailable: 2, updatedNumberScheduled: 3}": reasonProgress,
		"{observedGeneration: 2, numberAvailable: 3, updatedNumberScheduled: 2}": reasonProgress,
	} {
		c := configOf(t, "lab", "{useInTreeDrivers: true}")
		c.selected, c.daemonSet = 3, decode[appsv1.DaemonSet](t, "{metadata: {generation: 2}, spec: {selector: {}}, status: "+status+"}")
		ready := c.nextStatus().Conditions[0]
		require.Equal(t, want, ready.Reason, status)
		require.Equal(t, want == reasonReady, ready.Status == metav1.ConditionTrue, status)
	}
	require.Equal(t, "n; n; n; n; n; and 4995 more", some(strings.Fields(strings.Repeat("n ", 5000))))
}

func TestBadFlagsAreNamed(t *testing.T) {
	require.NoError(t, (&Options{}).Check())
	for flag, options := range map[string]Options{
		"--agent-namespace": {AgentNamespace: "a.b"}, "--agent-service-account": {AgentServiceAccount: "inlay/agent"},
		"--agent-template": {AgentTemplate: "Agent"}, "--agent-image": {AgentImage: "inlay "}, "--kubelet-dir": {KubeletDir: "kubelet"},
	} {
		require.ErrorContains(t, options.Check(), flag+" is ")
	}
}
