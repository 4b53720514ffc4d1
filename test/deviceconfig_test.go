package test

import (
	"net"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

const (
	inTreeOnOne = "{1 0 0} {1 1 1}"
	onNoneOfOne = "{1 0 0} {1 0 0}"
)

func TestDeviceConfigs(t *testing.T) {
	r := driverRig{startAdmissionRig(t, "--profile", "empty")}
	r.create(parse(deviceConfigRights))
	r.create(parse(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: manager},
		roleRef: {kind: ClusterRole, name: manager}, subjects: [{kind: User, name: manager}]}`))
	r.namespace("gpu", nil)
	r.namespace("inlay", nil)
	r.create(named("v1", "ServiceAccount", "inlay", "inlay-agent"))
	defer r.neverTwoPlugins()()

	r.scenario("two select one node", twoOnOneNode)
	r.create(edited(named("v1", "PodTemplate", "inlay", "agent"), "/template", `{metadata: {labels: {app.kubernetes.io/instance: inlay}},
		spec: {containers: [{name: agent, image: inlay, args: [agent, --no-labels]}]}}`))
	r.manager("--agent-template=agent")
	r.scenario("the chart's agent makes way, and comes back", chartsAgent)
	r.scenario("AMD's operator keeps its nodes", amdsOperator)
	r.scenario("an out-of-tree driver", outOfTreeDriver)
	r.scenario("the first operator's objects are adopted", firstOperator)
}

func twoOnOneNode(r driverRig) {
	definition := parse(string(must(os.ReadFile("../internal/apis/crds/deviceconfig.yaml"))))
	require.NoError(r, r.remove(definition).err)
	r.gone(definition)
	flags := []string{"--agent-image=example.com/inlay:1", "--agent-service-account=inlay-agent"}
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	require.NoError(r, free.Close())
	kill := r.manager(append(flags, "--health-probe-bind-address="+free.Addr().String())...)
	r.until("the manager is ready without the CRD", func() error {
		response, err := http.Get("http://" + free.Addr().String() + "/readyz")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return unless(response.StatusCode == http.StatusOK, response.Status)
	})
	// If this one acted, the two would fight over the DaemonSets, and no pod or generation would last.
	r.manager("--device-configs=false", "--agent-namespace=gpu")
	n1, n2 := r.amdNode("n1", true, "pool=one"), r.amdNode("n2", true, "feature.node.kubernetes.io/pci-1002.present=true")
	r.create(definition)
	r.until("the kind is served", func() error { return r.try(named("amd.io/v1alpha1", "DeviceConfig", "gpu", "a")).err })

	// b is the older and first by name, so nothing but the node's label keeps a in place.
	b := r.deviceConfig("b", "{useInTreeDrivers: true, selector: {pool: none}}")
	r.reports(b, "NoMatchingNodes", "pool=none", "{0 0 0} {0 0 0}")
	a, c := r.deviceConfig("z-a", "{useInTreeDrivers: true, selector: {pool: one}}"), r.deviceConfig("c", "{useInTreeDrivers: true}")
	r.reports(a, "OperatorReady", "", inTreeOnOne)
	r.quiet(r.patch(b, "{spec: {selector: {pool: one}}}"))
	r.reports(b, "ValidationError", "conflict: n1 belongs to DeviceConfig gpu/z-a", onNoneOfOne)
	r.reports(c, "OperatorReady", "", inTreeOnOne)
	r.pluginOn(n2, "inlay-agent-gpu.c")
	pod := r.pluginOn(n1, "inlay-agent-gpu.z-a")
	agent := pod.Spec.Containers[0]
	require.Equal(r, []string{"inlay", "inlay-agent", "example.com/inlay:1"}, []string{pod.Namespace, pod.Spec.ServiceAccountName, agent.Image})
	require.Contains(r, agent.Args, "--backend=amd")
	require.Contains(r, string(must(command(r, r.TempDir(), "inlay", append(agent.Args, "--help")...).Output())), "inlay agent")

	kill()
	for _, config := range []*manifest{a, b, c} {
		r.quiet(r.patch(config, "{status: null}", "status"))
	}
	daemonSet := named("apps/v1", "DaemonSet", "inlay", "inlay-agent-gpu.z-a")
	generation := r.stored(daemonSet).GetGeneration()
	r.manager(flags...)
	r.reports(a, "OperatorReady", "", inTreeOnOne)
	r.reports(b, "ValidationError", "n1 belongs to DeviceConfig gpu/z-a", onNoneOfOne)
	r.reports(c, "OperatorReady", "", inTreeOnOne)
	require.Equal(r, pod.UID, r.pluginOn(n1, daemonSet.GetName()).UID)
	require.Equal(r, generation, r.stored(daemonSet).GetGeneration())

	r.scenario("drift", func(r driverRig) {
		before := r.template(daemonSet).Spec
		r.quiet(r.patch(daemonSet, `{metadata: {labels: null}, spec: {template: {
			metadata: {annotations: {kubectl.kubernetes.io/restartedAt: now, extra: x}}, spec: {nodeSelector: {extra: x}, hostPID: false}}}}`))
		r.until("it is repaired", func() error { return unless(r.template(daemonSet).Spec.HostPID) })
		require.Equal(r, before, r.template(daemonSet).Spec)
		require.Equal(r, map[string]string{"kubectl.kubernetes.io/restartedAt": "now"}, r.template(daemonSet).Annotations)
		require.NoError(r, r.remove(daemonSet).err)
		r.until("a new pod runs", func() error {
			return unless(r.pluginOn(n1, daemonSet.GetName()).OwnerReferences[0].UID == r.stored(daemonSet).GetUID())
		})
		r.quiet(r.patch(n1, "{metadata: {labels: {"+runLabel+": null}}}"))
		r.until("the label is back", func() error { return unless(r.stored(n1).GetLabels()[runLabel] == "gpu.z-a") })
		r.reports(a, "OperatorReady", "", inTreeOnOne)
	})

	r.quiet(r.patch(a, "[{op: add, path: /metadata/finalizers/-, value: example.com/hold}]"))
	require.NoError(r, r.remove(a).err)
	r.until("a is cleaned up", func() error { return unless(len(r.stored(a).GetFinalizers()) == 1) })
	require.True(r, r.absent(daemonSet))
	r.quiet(r.patch(b, "{spec: {driversVersion: unused}}")) // Its next report is of a later pass.
	r.reports(b, "ValidationError", "n1 belongs to DeviceConfig gpu/z-a", onNoneOfOne)
	r.quiet(r.patch(a, "{metadata: {finalizers: null}}"))
	r.reports(b, "OperatorReady", "", inTreeOnOne)
	r.pluginOn(n1, "inlay-agent-gpu.b")

	require.NoError(r, r.remove(c).err)
	r.gone(c)
	r.quiet(r.patch(b, `{spec: {selector: {"not a label": x}}}`))
	r.reports(b, "ValidationError", `the selector has "not a label"`, inTreeOnOne)
	// What a forced deletion leaves is swept up.
	r.quiet(r.patch(b, "{metadata: {finalizers: null}}"))
	require.NoError(r, r.remove(b).err)
	r.until("the nodes are free", func() error {
		return unless(len(must(r.CoreV1().Nodes().List(r.Context(), metav1.ListOptions{LabelSelector: holderLabel})).Items) == 0)
	})
	require.Empty(r, must(r.AppsV1().DaemonSets("").List(r.Context(), metav1.ListOptions{})).Items)
}

func chartsAgent(r driverRig) {
	node := r.amdNode("slow", false, "pool=slow")
	r.quiet(r.patch(node, "{metadata: {annotations: {"+hami.HandOverKey+": "+string(hami.HandOverAgent)+"}}}"))
	r.daemonSet("inlay-agent", "{app.kubernetes.io/name: inlay, app.kubernetes.io/component: agent}", `nodeSelector: {pool: slow},
		affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: `+holderLabel+`, operator: DoesNotExist}]}]}}}`)
	pod := r.pluginOn(node, "inlay-agent")
	config := r.deviceConfig("slow", "{useInTreeDrivers: true, selector: {pool: slow}}")
	r.reports(config, "Progressing", "slow waits for pod gpu/"+pod.Name+" to end", onNoneOfOne)
	r.end(pod)
	pod = r.pluginOn(node, "inlay-agent-gpu.slow")
	r.reports(config, "Progressing", "not yet ready", "{1 0 0} {1 1 0}")
	require.Equal(r, []string{"agent", "--no-labels", "--backend=amd"}, pod.Spec.Containers[0].Args)
	require.NotContains(r, pod.Labels, "app.kubernetes.io/instance")

	r.quiet(r.patch(config, "{spec: {devicePluginImage: example.com/plugin, imageRepoSecret: {name: pull}}}"))
	r.reports(config, "Progressing", pod.Name, onNoneOfOne)
	r.end(pod)
	pod = r.pluginOn(node, "inlay-plugin-gpu.slow")
	require.Equal(r, []string{"gpu", "example.com/plugin", "pull"}, []string{pod.Namespace, pod.Spec.Containers[0].Image, pod.Spec.ImagePullSecrets[0].Name})
	require.NotContains(r, r.stored(node).GetAnnotations(), "hami.io/node-amd-register")

	require.NoError(r, r.remove(config).err)
	r.reports(config, "Deleting", pod.Name, onNoneOfOne)
	r.end(pod)
	r.gone(config)
	r.pluginOn(node, "inlay-agent")
}

func amdsOperator(r driverRig) {
	theirs, free := r.amdNode("theirs", true, "pool=mixed", "amd=true"), r.amdNode("free", true, "pool=mixed")
	rival := r.daemonSet("current-device-plugin", "{daemonset-name: current}", `nodeSelector: {amd: "true"}`)
	r.pluginOn(theirs, rival.GetName())
	config := r.deviceConfig("mixed", "{useInTreeDrivers: true, selector: {pool: mixed}}")
	r.reports(config, "ValidationError", "theirs has the device plugin of DaemonSet gpu/current-device-plugin", "{2 0 0} {2 1 1}")
	r.pluginOn(free, "inlay-agent-gpu.mixed")
	require.NoError(r, r.remove(rival).err)
	r.reports(config, "OperatorReady", "", "{2 0 0} {2 2 2}")
}

func outOfTreeDriver(r driverRig) {
	const loaded = "kmm.node.kubernetes.io/gpu.lab.ready"
	node := r.amdNode("lab", false, "pool=lab")
	config := r.deviceConfig("lab", "{driversVersion: el9-6.0, selector: {pool: lab}}")
	r.reports(config, "KMMNotInstalled", "install KMM, or set useInTreeDrivers", onNoneOfOne)
	require.NotContains(r, r.stored(node).GetLabels(), holderLabel)

	r.create(parse(moduleDefinition))
	r.reports(config, "Progressing", "lab waits for KMM to load the driver", onNoneOfOne)
	module, recipe := r.stored(named("kmm.sigs.x-k8s.io/v1beta1", "Module", "gpu", "lab")), r.stored(named("v1", "ConfigMap", "gpu", "dockerfile-lab"))
	require.Contains(r, string(must(module.MarshalJSON())), "amd_gpu_kmm_modules:el9-6.0-$KERNEL_VERSION")
	require.Contains(r, typed[corev1.ConfigMap](recipe).Data["dockerfile"], "ARG DRIVERS_VERSION")
	r.quiet(r.patch(recipe, "{data: {dockerfile: FROM scratch}}"))
	r.quiet(r.patch(module, "{metadata: {ownerReferences: null, finalizers: [example.com/kmm]}, spec: {devicePlugin: {}, selector: null}}"))
	r.until("the drift is repaired", func() error { return unless(metav1.IsControlledBy(r.stored(module), config)) })
	require.Equal(r, module.Object["spec"], r.stored(module).Object["spec"])
	require.Equal(r, recipe.Object["data"], r.stored(recipe).Object["data"])

	r.quiet(r.patch(node, `{metadata: {labels: {`+loaded+`: ""}}}`))
	r.quiet(r.patch(module, "{status: {moduleLoader: {desiredNumber: 1, availableNumber: 1}}}", "status"))
	pod := r.pluginOn(node, "inlay-agent-gpu.lab")
	r.quiet(r.patch(named("v1", "Pod", pod.Namespace, pod.Name), `{status: {phase: Running, conditions: [{type: Ready, status: "True"}]}}`, "status"))
	r.reports(config, "OperatorReady", "", "{1 1 1} {1 1 1}")

	require.NoError(r, r.remove(config).err)
	r.reports(config, "Deleting", pod.Name, "{1 1 1} {1 0 0}")
	require.Nil(r, r.stored(module).GetDeletionTimestamp())
	r.end(pod)
	r.reports(config, "Deleting", "lab waits for KMM to unload the driver", "{1 1 1} {1 0 0}")
	require.NotNil(r, r.stored(module).GetDeletionTimestamp())
	require.False(r, r.absent(recipe))
	r.quiet(r.patch(module, "{metadata: {finalizers: null}}"))
	r.gone(config)
	require.True(r, r.absent(recipe))
	require.NotContains(r, r.stored(node).GetLabels(), holderLabel)
}

func firstOperator(r driverRig) {
	node := r.amdNode("old", true, "pool=old", "kmm.node.kubernetes.io/gpu.old.ready=")
	module := r.create(edited(named("kmm.sigs.x-k8s.io/v1beta1", "Module", "gpu", "old"), "/spec", "{selector: {pool: old}, devicePlugin: {}}"))
	r.quiet(r.patch(module, "{status: {moduleLoader: {desiredNumber: 1, availableNumber: 1}}}", "status"))
	plugin := r.daemonSet("old-kmm", "{kmm.node.kubernetes.io/module.name: old}",
		"nodeSelector: {pool: old}, volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]")
	labeller := r.daemonSet("old-node-labeller", "{daemonset-name: old}", "nodeSelector: {pool: none}")
	pod := r.pluginOn(node, plugin.GetName())
	config := r.deviceConfig("old", "{selector: {pool: old}}")
	r.reports(config, "ReconcileFailed", "Module gpu/old exists, and is not this DeviceConfig's", onNoneOfOne)

	owned := "{metadata: {ownerReferences: [{apiVersion: amd.io/v1alpha1, kind: DeviceConfig, name: old, controller: true, uid: " + string(config.GetUID()) + "}]}}"
	r.quiet(r.patch(labeller, owned))
	r.quiet(r.patch(module, owned))
	r.until("the Module is adopted", func() error {
		_, found, _ := unstructured.NestedMap(r.stored(module).Object, "spec", "devicePlugin")
		return unless(!found)
	})
	require.Equal(r, "gpu.old", r.stored(node).GetLabels()[holderLabel])
	r.reports(config, "Progressing", pod.Name, "{1 1 1} {1 0 0}")
	require.NoError(r, r.remove(plugin).err)
	r.reports(config, "OperatorReady", "", "{1 1 1} {1 1 1}")
	require.True(r, r.absent(labeller))

	r.quiet(r.patch(config, "{spec: {useInTreeDrivers: true}}"))
	r.reports(config, "OperatorReady", "", inTreeOnOne)
	require.True(r, r.absent(module))
	r.gone(named("v1", "ConfigMap", "gpu", "dockerfile-old"))
}
