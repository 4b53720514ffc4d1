package test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/clientcmd"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	holderLabel = "inlay.dev/device-config"
	runLabel    = "inlay.dev/device-plugin"

	// deviceConfigRights are those that docs/reference/deviceconfig.md lists, and then those of the rest of the manager.
	deviceConfigRights = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: manager}
rules:
  - {apiGroups: [amd.io], resources: [deviceconfigs], verbs: [list, watch, patch]}
  - {apiGroups: [amd.io], resources: [deviceconfigs/status, deviceconfigs/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update, delete]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [kmm.sigs.x-k8s.io], resources: [modules], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [scheduling.sigs.k8s.io, quota.koordinator.sh], resources: ["*"], verbs: [list, watch]}`

	// moduleDefinition stands in for KMM's, and the tests do KMM's part.
	moduleDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modules.kmm.sigs.x-k8s.io
spec:
  group: kmm.sigs.x-k8s.io
  scope: Namespaced
  names: {kind: Module, plural: modules}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`
)

// A driverRig runs managers with no more than deviceConfigRights.
type driverRig struct{ *admissionRig }

func (r driverRig) scenario(name string, run func(driverRig)) {
	r.admissionRig.scenario(name, func(own *admissionRig) { run(driverRig{own}) })
}

func (r driverRig) manager(args ...string) (kill func()) {
	limited := *r.admissionRig
	limited.kubeconfig = filepath.Join(r.TempDir(), "kubeconfig")
	config := must(clientcmd.LoadFromFile(r.kubeconfig))
	for _, user := range config.AuthInfos {
		user.Impersonate = "manager"
	}
	require.NoError(r, clientcmd.WriteToFile(*config, limited.kubeconfig))
	return limited.launchManager(r.TempDir(), append([]string{"--webhook-bind-address=", "--webhook-url=", "--agent-namespace=inlay"}, args...)...)
}

// amdNode takes labels as "key=value". Without KWOK, pods neither start nor end on it.
func (r driverRig) amdNode(name string, kwok bool, labels ...string) *manifest {
	node := Node(name, "MI210", 1)
	node.APIVersion, node.Kind = "v1", "Node"
	if !kwok {
		delete(node.Annotations, "kwok.x-k8s.io/node")
	}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		node.Labels[key] = value
	}
	return r.create(toManifest(node))
}

func named(apiVersion, kind, namespace, name string) *manifest {
	return parse(fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {namespace: %s, name: %s}}", apiVersion, kind, namespace, name))
}

func (r driverRig) deviceConfig(name, spec string) *manifest {
	return r.create(edited(named("amd.io/v1alpha1", "DeviceConfig", "gpu", name), "/spec", spec))
}

// daemonSet makes somebody else's, given its pods' labels and the rest of their spec.
func (r driverRig) daemonSet(name, labels, spec string) *manifest {
	return r.create(edited(named("apps/v1", "DaemonSet", "gpu", name), "/spec", fmt.Sprintf(
		"{selector: {matchLabels: %s}, template: {metadata: {labels: %[1]s}, spec: {containers: [{name: main, image: plugin}], %s}}}", labels, spec)))
}

// stored waits for an object to exist.
func (r driverRig) stored(m *manifest) (found *manifest) {
	r.Helper()
	r.until(m.GetName()+" exists", func() (err error) {
		found, err = r.api(m).Get(r.Context(), m.GetName(), metav1.GetOptions{})
		return err
	})
	return found
}

func (r driverRig) absent(m *manifest) bool {
	_, err := r.api(m).Get(r.Context(), m.GetName(), metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

func (r driverRig) gone(m *manifest) {
	r.Helper()
	r.until(m.GetName()+" is gone", func() error { return unless(r.absent(m)) })
}

func typed[T any](m *manifest) (object T) {
	return *must(&object, runtime.DefaultUnstructuredConverter.FromUnstructured(m.Object, &object))
}

// reports waits for a reason with some words. The counts are selected, desired and available: for the driver, and then
// for the plugin.
func (r driverRig) reports(config *manifest, reason, words, counts string) {
	r.Helper()
	type block struct {
		Selected  int `json:"nodesMatchingSelectorNumber"`
		Desired   int `json:"desiredNumber"`
		Available int `json:"availableNumber"`
	}
	r.until(config.GetName()+" reports "+reason, func() error {
		stored := r.stored(config)
		status := typed[struct {
			Status struct {
				Driver     block              `json:"driver"`
				Plugin     block              `json:"devicePlugin"`
				Conditions []metav1.Condition `json:"conditions"`
			} `json:"status"`
		}](stored).Status
		ready := meta.FindStatusCondition(status.Conditions, "Ready")
		faulty := !slices.Contains([]string{"OperatorReady", "Progressing", "Deleting"}, reason)
		return unless(ready != nil && ready.ObservedGeneration == stored.GetGeneration() && ready.Reason == reason && strings.Contains(ready.Message, words) &&
			(ready.Status == metav1.ConditionTrue) == (reason == "OperatorReady") && meta.IsStatusConditionTrue(status.Conditions, "Error") == faulty &&
			fmt.Sprint(status.Driver, status.Plugin) == counts, status)
	})
}

// pluginOn waits until the node's only pod is of a DaemonSet.
func (r driverRig) pluginOn(node *manifest, daemonSet string) (pod corev1.Pod) {
	r.Helper()
	r.until(daemonSet+" is on "+node.GetName(), func() error {
		pods := must(r.CoreV1().Pods("").List(r.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.GetName()})).Items
		if len(pods) != 1 {
			return unless(false, len(pods))
		}
		pod = pods[0]
		return unless(pod.GenerateName == daemonSet+"-", pod.Name)
	})
	return pod
}

func (r driverRig) end(pod corev1.Pod) {
	require.NoError(r, r.CoreV1().Pods(pod.Namespace).Delete(r.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
}

func (r driverRig) template(daemonSet *manifest) corev1.PodTemplateSpec {
	return typed[appsv1.DaemonSet](r.stored(daemonSet)).Spec.Template
}

// neverTwoPlugins fails the test if a node ever has two pods, terminating or not. All pods here are device plugins.
func (r driverRig) neverTwoPlugins() (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	events := must(r.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{}))
	var watching sync.WaitGroup
	watching.Go(func() {
		on := map[string]types.UID{}
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); !ok || pod.Spec.NodeName == "" {
				continue
			} else if event.Type == watch.Deleted {
				delete(on, pod.Spec.NodeName)
			} else {
				assert.Contains(r, []types.UID{"", pod.UID}, on[pod.Spec.NodeName], "%s is a second device plugin on %s", pod.Name, pod.Spec.NodeName)
				on[pod.Spec.NodeName] = pod.UID
			}
		}
		assert.Error(r, ctx.Err(), "the watch ended early")
		assert.NotEmpty(r, on)
	})
	return func() { cancel(); watching.Wait() }
}
