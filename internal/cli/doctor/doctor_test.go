package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	nodev1 "k8s.io/api/node/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	fakediscovery "k8s.io/client-go/discovery/fake"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/apis/crds"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const nvidiaKey = "hami.io/node-nvidia-register"

// A world is a cluster's content. It starts as a healthy install from deploy/inlay.yaml, with one NVIDIA node.
type world struct {
	version            string
	options            Options
	node               *corev1.Node
	namespace          *corev1.Namespace
	scheduler, manager *appsv1.Deployment
	agent              *appsv1.DaemonSet
	hooks              *registrationv1.MutatingWebhookConfiguration
	endpoints          *discoveryv1.EndpointSlice
	more               []runtime.Object
	definitions        map[string]*definition

	// admit stands for admission, and proxy for the way to the manager. forbidden is a resource.
	admit     func(*corev1.Pod) error
	proxy     error
	forbidden string
}

func object[T any](text string) *T {
	value := new(T)
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", " ")), value); err != nil {
		panic(err)
	}
	return value
}

func newWorld(t *testing.T, authority []byte) *world {
	w := &world{
		version: "v1.34.2-gke.100", node: testkit.Node("gpu-1", "A100", 2), definitions: map[string]*definition{},
		namespace: object[corev1.Namespace]("metadata: {name: inlay-system, labels: {}}"),
		hooks: object[registrationv1.MutatingWebhookConfiguration](`{metadata: {name: inlay-manager}, webhooks: [
			{name: nvidia.inlay.dev, clientConfig: {service: {namespace: inlay-system, name: inlay-manager}}}]}`),
		endpoints: endpointsOf("inlay-system", "inlay-manager"),
		more:      []runtime.Object{object[corev1.Namespace]("metadata: {name: default}")},
		admit:     func(*corev1.Pod) error { return nil },
		proxy:     apierrors.NewNotFound(schema.GroupResource{}, ""),
	}
	w.hooks.Webhooks[0].ClientConfig.CABundle = authority
	delete(w.node.Annotations, hami.KWOKKey)
	w.node.Labels[enabledLabel], w.node.Annotations[hami.HandOverKey] = "true", string(hami.HandOverAgent)
	w.report(agentstatus.NVIDIA{Strategy: "cdi-cri", Library: "/usr/local/vgpu/libvgpu.so"})

	manifests, err := os.ReadFile("../../../deploy/inlay.yaml")
	require.NoError(t, err)
	for document := range strings.SplitSeq(string(manifests), "\n---\n") {
		decoded, _, _ := scheme.Codecs.UniversalDeserializer().Decode([]byte(document), nil, nil) // Only workloads matter.
		switch o := decoded.(type) {
		case *appsv1.DaemonSet:
			w.agent, o.Status.DesiredNumberScheduled, o.Status.NumberReady = o, 1, 1
		case *appsv1.Deployment:
			o.Status.ReadyReplicas = *o.Spec.Replicas
			if o.Name == "inlay-scheduler" {
				w.scheduler = o
			} else {
				w.manager = o
			}
		}
	}
	objects, err := crds.Objects()
	require.NoError(t, err)
	for _, o := range objects {
		if o.GetKind() == "CustomResourceDefinition" {
			w.definitions[o.GetName()], err = toDefinition(o)
			require.NoError(t, err)
		}
	}
	return w
}

func endpointsOf(namespace, service string) *discoveryv1.EndpointSlice {
	return object[discoveryv1.EndpointSlice](fmt.Sprintf(
		"{metadata: {namespace: %s, name: %s, labels: {kubernetes.io/service-name: %[2]s}}, endpoints: [{conditions: {ready: true}}]}", namespace, service))
}

func (w *world) report(nvidia agentstatus.NVIDIA, problems ...string) {
	w.node.Annotations[agentstatus.Key] = agentstatus.Status{Devices: 2, NVIDIA: &nvidia, Problems: problems}.String()
}

func (w *world) add(objects ...runtime.Object) { w.more = append(w.more, objects...) }

func (w *world) register(old, text string) {
	w.node.Annotations[nvidiaKey] = strings.ReplaceAll(w.node.Annotations[nvidiaKey], old, text)
}

// uninstall leaves the node as NVIDIA's own plugin would have it.
func (w *world) uninstall(containerRuntime string) {
	w.scheduler, w.manager, w.agent, w.hooks, w.endpoints, w.namespace, w.definitions = nil, nil, nil, nil, nil, nil, nil
	w.node.Annotations, w.node.Status.NodeInfo.ContainerRuntimeVersion = nil, containerRuntime
	delete(w.node.Labels, enabledLabel)
}

// useDRA makes the node's agent a DRA driver, and adds a class.
func (w *world) useDRA(cards int, class, extendedResource string) {
	status := strings.Replace(w.node.Annotations[agentstatus.Key], "{", `{"dra":true,`, 1)
	w.node.Annotations, w.node.Status.Allocatable = map[string]string{agentstatus.Key: status}, nil
	w.add(testkit.AgentSlice(w.node.Name, cards, 1000),
		object[resourcev1.DeviceClass](fmt.Sprintf("{metadata: {name: %s}, spec: {extendedResourceName: %q}}", class, extendedResource)))
}

func (w *world) addPlugin(name, image, spec string) {
	w.add(object[appsv1.DaemonSet](fmt.Sprintf(`{metadata: {namespace: kube-system, name: %s}, spec: {template: {spec: {containers: [{name: c, image: %q}],
		volumes: [{name: v, hostPath: {path: /var/lib/kubelet/device-plugins}}], %s}}}}`, name, image, spec)))
}

func (w *world) addHook(name, resource, policy string, served bool) {
	w.add(object[registrationv1.ValidatingWebhookConfiguration](fmt.Sprintf(`{metadata: {name: theirs}, webhooks: [
		{name: %s, failurePolicy: %s, rules: [{resources: [%s]}], clientConfig: {service: {namespace: other, name: hook}}}]}`, name, policy, resource)))
	if served {
		w.add(endpointsOf("other", "hook"))
	}
}

func (w *world) addManagerPod(status string) {
	pod := object[corev1.Pod]("{metadata: {namespace: inlay-system, name: m-1}, status: " + status + "}")
	pod.Labels, w.manager.Status.ReadyReplicas = w.manager.Spec.Template.Labels, 1
	w.add(pod)
}

func addArg(d *appsv1.Deployment, arg string) {
	d.Spec.Template.Spec.Containers[0].Args = append(d.Spec.Template.Spec.Containers[0].Args, arg)
}

type proxied struct{ error }

func (p proxied) DoRaw(context.Context) ([]byte, error)         { return nil, p.error }
func (p proxied) Stream(context.Context) (io.ReadCloser, error) { return nil, p.error }

func add[T any, P interface {
	*T
	runtime.Object
}](objects []runtime.Object, some ...P) []runtime.Object {
	for _, o := range some {
		if o != nil {
			objects = append(objects, o)
		}
	}
	return objects
}

func (w *world) examine(t *testing.T) Report {
	objects := add(add(add(w.more, w.node), w.namespace), w.scheduler, w.manager)
	client := fake.NewSimpleClientset(add(add(add(objects, w.agent), w.hooks), w.endpoints)...)
	client.Discovery().(*fakediscovery.FakeDiscovery).FakedServerVersion = &version.Info{GitVersion: w.version}
	client.PrependReactor("create", "pods", func(action k8stesting.Action) (bool, runtime.Object, error) {
		pod := action.(k8stesting.CreateAction).GetObject().(*corev1.Pod)
		return true, pod, w.admit(pod)
	})
	client.PrependProxyReactor("services", func(k8stesting.Action) (bool, rest.ResponseWrapper, error) { return true, proxied{w.proxy}, nil })
	custom := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme())
	for _, d := range w.definitions {
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(d)
		require.NoError(t, err)
		require.NoError(t, custom.Tracker().Create(definitions, &unstructured.Unstructured{Object: content}, ""))
	}
	for _, f := range []*k8stesting.Fake{&client.Fake, &custom.Fake} {
		f.PrependReactor("*", w.forbidden, func(action k8stesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", fmt.Errorf("cannot %s resource %q", action.GetVerb(), w.forbidden))
		})
	}
	report := Examine(t.Context(), client, custom, w.options)
	for _, action := range slices.Concat(client.Actions(), custom.Actions()) {
		if create, ok := action.(k8stesting.CreateActionImpl); ok {
			require.Equal(t, []string{metav1.DryRunAll}, create.CreateOptions.DryRun)
		} else {
			require.Contains(t, []string{"get", "list"}, action.GetVerb())
		}
	}
	return report
}

func newAuthority(t *testing.T) []byte {
	certificate, _, err := cert.GenerateSelfSignedCertKey("inlay-manager", nil, nil)
	require.NoError(t, err)
	return certificate
}

func TestEachCheckPassesAndFails(t *testing.T) {
	const quotas, plugins = "elasticquotas.scheduling.sigs.k8s.io", "plugins.inlay.dev"
	nvidiaClass := object[nodev1.RuntimeClass]("{metadata: {name: gpu}, handler: nvidia}")
	byRuntime := agentstatus.NVIDIA{Strategy: "volume-mounts", RuntimeHandler: "nvidia", Library: "libvgpu.so"}
	refuse := func(agents bool, message string) func(*corev1.Pod) error {
		return func(pod *corev1.Pod) error {
			if pod.Spec.HostPID == agents {
				return errors.New(message)
			}
			return nil
		}
	}
	authority := newAuthority(t)
	// fails lists the checks that fail, and says is in the advice. With neither there is no advice at all.
	for _, test := range []struct {
		name, fails, says string
		change            func(*world)
	}{
		{"a healthy install", "", "", func(*world) {}},
		{"an empty cluster", "", "", func(w *world) { w.uninstall(""); w.node = nil }},

		{"the oldest Kubernetes", "", "", func(w *world) { w.version = "v1.30.0+k3s1" }},
		{"an older one", "versions", "Upgrade to 1.30", func(w *world) { w.version = "v1.29.15-eks-1" }},
		{"half an upgrade", "", "Finish the upgrade", func(w *world) { w.agent.Spec.Template.Spec.Containers[0].Image = "inlay:old" }},

		{"no manager", "components", "lacks the scheduler's or the manager's", func(w *world) { w.manager = nil }},
		{"no replicas", "components", "scaled to 0", func(w *world) { w.scheduler.Spec.Replicas = new(int32(0)) }},
		{"no image", "components", "m-1: localhost/inlay cannot be pulled", func(w *world) {
			w.addManagerPod("{containerStatuses: [{image: localhost/inlay, state: {waiting: {reason: ImagePullBackOff}}}]}")
		}},
		{"a crash", "components", "(Error): bad  [2Jflag", func(w *world) {
			w.addManagerPod(`{containerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {reason: Error, message: "hello\nbad \e[2Jflag\n"}}}]}`)
		}},
		{"no room", "components", "cannot be scheduled: Insufficient cpu", func(w *world) {
			w.addManagerPod(`{conditions: [{type: PodScheduled, status: "False", message: Insufficient cpu}]}`)
		}},
		{"refused pods", "components", "refused: insufficient quota", func(w *world) {
			w.manager.Status = *object[appsv1.DeploymentStatus](`conditions: [{type: ReplicaFailure, status: "True", message: insufficient quota}]`)
		}},

		{"a privileged namespace", "", "", func(w *world) { w.namespace.Labels[enforceLabel] = "privileged" }},
		{"a baseline namespace", "pod-security", "namespace inlay-system " + enforceLabel + "=privileged", func(w *world) { w.namespace.Labels[enforceLabel] = "baseline" }},
		{"one that has no agent", "", "", func(w *world) { w.namespace.Labels[enforceLabel], w.agent = "restricted", nil }},
		{"a strict default level", "pod-security", "Create the namespace before the install. Run kubectl label --overwrite namespace gpu", func(w *world) {
			w.uninstall("")
			w.options.Namespace, w.admit = "gpu", refuse(true, `violates PodSecurity "baseline:latest"`)
		}},
		{"a policy engine", "pod-security", "no hostPath here. Exempt", func(w *world) { w.admit = refuse(true, "no hostPath here") }},

		{"no way to pass cards", "runtime cards", "would see no card. Install the toolkit.", func(w *world) {
			w.report(agentstatus.NVIDIA{Library: "libvgpu.so"}, "Install the toolkit.")
		}},
		{"no RuntimeClass", "runtime", "which no RuntimeClass names", func(w *world) { w.report(byRuntime) }},
		{"one that pods do not get", "runtime", "agent.runtimeClassName=gpu", func(w *world) { w.report(byRuntime); w.add(nvidiaClass) }},
		{"one that they get", "", "", func(w *world) {
			w.report(byRuntime)
			w.add(nvidiaClass)
			addArg(w.manager, "--nvidia-runtime-class=gpu")
		}},
		{"the variable", "", "can name other cards", func(w *world) { w.report(agentstatus.NVIDIA{Strategy: "envvar", Library: "libvgpu.so"}) }},
		{"containerd 2", "", "the runtime has CDI", func(w *world) { w.uninstall("containerd://2.1.4-k3s1") }},
		{"containerd 1.7", "", "enable_cdi = true", func(w *world) { w.uninstall("containerd://1.7.27") }},
		{"containerd 1.6", "", "Set agent.runtimeClassName=gpu", func(w *world) { w.uninstall("containerd://1.6.33"); w.add(nvidiaClass) }},

		{"HAMi's plugin", "device-plugins", "(gpu-1): DaemonSet kube-system/hami-device-plugin", func(w *world) { w.addPlugin("hami-device-plugin", "projecthami/hami:v2.8.0", "") }},
		{"the operator's, before the install", "device-plugins", operatorLabel + "=false", func(w *world) {
			w.uninstall("containerd://2.0.0")
			w.node.Labels[operatorLabel] = "true"
			w.addPlugin("nvidia-device-plugin-daemonset", "nvcr.io/nvidia/k8s-device-plugin", "nodeSelector: {"+operatorLabel+`: "true"}`)
		}},
		{"plugins that do not compete", "", "", func(w *world) {
			w.node.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
			const tolerant = "tolerations: [{operator: Exists}]"
			w.addPlugin("elsewhere", "nvcr.io/nvidia/k8s-device-plugin", tolerant+", nodeSelector: {pool: other}")
			w.addPlugin("intolerant", "nvcr.io/nvidia/k8s-device-plugin", "")
			w.addPlugin("amdgpu-device-plugin", "rocm/k8s-device-plugin", tolerant)
			w.addPlugin("gpu-feature-discovery", "nvcr.io/nvidia/k8s-device-plugin", tolerant)
			w.addPlugin("fuse-device-plugin", "example.com/fuse:amd64", tolerant)
		}},
		{"a plugin that is kept", "", "", func(w *world) { w.agent = nil; w.addPlugin("hami-device-plugin", "projecthami/hami", "") }},
		{"a plugin on nodes that are not planned for", "", "lacks the labels pool=new", func(w *world) {
			w.uninstall("")
			w.options.Nodes = labels.SelectorFromSet(labels.Set{"pool": "new"})
			w.addPlugin("hami-device-plugin", "projecthami/hami", "")
		}},

		{"no library", "sharing-library", "stay Pending. Set the chart's agent.libvgpuImage", func(w *world) { w.register("hami-core", "whole") }},
		{"unenforced shares", "", "shares that nothing limits", func(w *world) { w.report(agentstatus.NVIDIA{Strategy: "cdi-cri"}) }},
		{"a node that never had HAMi", "", "will need its libvgpu.so", func(w *world) { w.uninstall("cri-o://1.34.0") }},

		{"an unhealthy card", "cards", "(gpu-1): some NVIDIA cards are unhealthy", func(w *world) { w.register("true", "false") }},
		{"a bad registration", "cards", nvidiaKey + " cannot be read", func(w *world) { w.register("[", "") }},
		{"a bad report", "cards", agentstatus.Key + " cannot be read", func(w *world) { w.node.Annotations[agentstatus.Key] = "{" }},
		{"dynamic MIG", "cards", "MIG instances on demand", func(w *world) { w.register("hami-core", "mig") }},
		{"nothing allocatable", "cards", "offers no nvidia.com/gpu", func(w *world) { w.node.Status.Allocatable = nil }},
		{"only MIG instances", "", "", func(w *world) {
			w.node.Annotations[nvidiaKey], w.node.Status.Allocatable = "[]", corev1.ResourceList{"nvidia.com/mig-1g.10gb": resource.MustParse("7")}
		}},
		{"another resource name", "", "", func(w *world) {
			w.node.Status.Allocatable = corev1.ResourceList{"example.com/gpu": resource.MustParse("20")}
			addArg(w.scheduler, "--device-config-file=/etc/inlay/config/devices.yaml")
			w.add(object[corev1.ConfigMap](`{metadata: {namespace: inlay-system, name: inlay-config}, data: {devices.yaml: "nvidia: {resourceCountName: example.com/gpu}"}}`))
		}},
		{"DCUs of unknown size", "cards", "DCUs cannot be shared", func(w *world) {
			w.node.Annotations["hami.io/node-dcu-register"] = "DCU-a,4,32768,100,DCU-K100,0,true,0,whole:"
			w.node.Status.Allocatable["hygon.com/dcunum"] = resource.MustParse("4")
		}},
		{"no labelled node", "cards", "No node with cards has the labels inlay.dev/enabled=true", func(w *world) { delete(w.node.Labels, enabledLabel) }},
		{"a taint", "cards", "agent.tolerations", func(w *world) {
			w.node.Spec.Taints, w.agent.Spec.Template.Spec.Tolerations = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}, nil
		}},
		{"a scheduler without the chart has every node", "cards", "offers no nvidia.com/gpu", func(w *world) {
			w.uninstall("")
			w.node.Labels["nvidia.com/gpu.present"], w.node.Status.Allocatable = "true", nil
			lease := object[coordinationv1.Lease]("{metadata: {namespace: kube-system, name: inlay}, spec: {holderIdentity: sim}}")
			lease.Spec.RenewTime = &metav1.MicroTime{Time: time.Now()}
			w.add(lease)
		}},

		{"a DRA node", "", "", func(w *world) { w.useDRA(2, "gpu.inlay.dev", "nvidia.com/gpu") }},
		{"one without a class", "dra", "gpu.inlay.dev is missing", func(w *world) { w.useDRA(2, "other", "nvidia.com/gpu") }},
		{"one that only claims can use", "", "DRAExtendedResource", func(w *world) { w.useDRA(2, "gpu.inlay.dev", "") }},
		{"one that offers nothing", "cards", "no ResourceSlice offers them", func(w *world) { w.useDRA(0, "gpu.inlay.dev", "nvidia.com/gpu") }},
		{"one with two drivers", "dra", "gpu.nvidia.com is a second DRA driver", func(w *world) {
			w.useDRA(2, "gpu.inlay.dev", "nvidia.com/gpu")
			w.add(object[resourcev1.ResourceSlice](`{metadata: {name: theirs}, spec: {driver: gpu.nvidia.com, nodeName: gpu-1, devices: [{attributes: {type: {string: gpu}}}]}}`))
		}},
		{"a change-over", "", "changing over", func(w *world) {
			w.register(`,"health":true`, "")
			w.node.Annotations[agentstatus.Key] = strings.Replace(w.node.Annotations[agentstatus.Key], "{", `{"changingOver":["NVIDIA"],`, 1)
		}},

		{"no manager behind the webhooks", "webhooks", "no ready manager", func(w *world) { w.endpoints.Endpoints[0].Conditions.Ready = new(false) }},
		{"no authority", "webhooks", "no valid certificate authority", func(w *world) { w.hooks.Webhooks[0].ClientConfig.CABundle = nil }},
		{"a firewall", "webhooks", "manager.webhookPort", func(w *world) { w.proxy = context.DeadlineExceeded }},
		{"no right to the proxy", "", "services/proxy", func(w *world) { w.proxy = apierrors.NewForbidden(schema.GroupResource{}, "", io.EOF) }},
		{"HAMi's webhook", "", "hami.io/webhook: ignore", func(w *world) { w.addHook("vgpu.hami.io", "pods", "Ignore", false) }},
		{"HAMi's beside Inlay's", "webhooks", "webhooks.pods=false", func(w *world) {
			w.addHook("vgpu.hami.io", "pods", "Ignore", true)
			w.hooks.Webhooks[0].Name = "lenient.pod.inlay.dev"
		}},
		{"Koordinator's", "", "", func(w *world) { w.addHook("quota.koordinator.sh", "elasticquotas", "Fail", true) }},
		{"Koordinator's beside Inlay's", "webhooks", "webhooks.quota=false", func(w *world) {
			w.addHook("quota.koordinator.sh", "elasticquotas", "Fail", true)
			w.hooks.Webhooks[0].Rules = []registrationv1.RuleWithOperations{{Rule: registrationv1.Rule{Resources: []string{"elasticquotas"}}}}
		}},
		{"one that was left behind", "webhooks", "other/hook has no ready pod", func(w *world) { w.addHook("quota.koordinator.sh", "elasticquotas", "Fail", false) }},
		{"one that is not Inlay's concern", "", "", func(w *world) { w.addHook("ingress.example.com", "ingresses", "Fail", false) }},
		{"one that is down", "webhooks", "No GPU pod can be created", func(w *world) { w.admit = refuse(false, `failed calling webhook "a.example.com"`) }},
		{"one that takes pods", "webhooks", "from inlay to volcano", func(w *world) {
			w.admit = func(pod *corev1.Pod) error { pod.Spec.SchedulerName = "volcano"; return nil }
		}},

		{"another release's CRD", "", "Helm release koordinator-system/koordinator", func(w *world) {
			w.definitions[quotas].Annotations = map[string]string{releaseNameKey: "koordinator", "meta.helm.sh/release-namespace": "koordinator-system"}
		}},
		{"the release's own", "", "", func(w *world) {
			w.scheduler.Annotations = map[string]string{releaseNameKey: "inlay"}
			w.definitions[quotas].Annotations = w.scheduler.Annotations
		}},
		{"another project's", "", "list scheduling.sigs.k8s.io in crds.skip", func(w *world) {
			w.definitions[quotas].Spec.Versions[0].Schema.OpenAPIV3Schema.Description = "ElasticQuota sets restrictions"
		}},
		{"another version", "crds", "does not serve v1alpha1", func(w *world) { w.definitions[quotas].Spec.Versions[0].Name = "v1" }},
		{"another scope", "crds", "needs Namespaced", func(w *world) { w.definitions[quotas].Spec.Scope = apiextensionsv1.ClusterScoped }},
		{"a status subresource", "", "cannot write that status", func(w *world) {
			w.definitions[quotas].Spec.Versions[0].Subresources = w.definitions[plugins].Spec.Versions[0].Subresources
		}},
		{"an older Inlay's", "crds", "drops spec.shadow", func(w *world) {
			delete(w.definitions[plugins].Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties, "shadow")
		}},
		{"a missing one", "crds", plugins + " is missing", func(w *world) { delete(w.definitions, plugins) }},

		{"no right to nodes", "runtime device-plugins sharing-library cards dra", "you lack the right to list nodes", func(w *world) { w.forbidden = "nodes" }},
		{"no right to CRDs", "crds", "you lack the right to get customresourcedefinitions", func(w *world) { w.forbidden = "customresourcedefinitions" }},
		{"no right to create pods", "", "is unknown, since a dry run gave", func(w *world) { w.forbidden = "pods" }},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld(t, authority)
			test.change(w)
			report, advice := w.examine(t), ""
			for _, check := range report.Checks {
				advice += check.Advice
				require.True(t, check.OK || check.Advice != "")
			}
			require.Equal(t, test.fails, strings.Join(report.failed(), " "), "%s", report)
			require.Contains(t, advice, test.says)
			require.Equal(t, test.says == "", advice == "", advice)
		})
	}
}

func TestAReportOn5000NodesFitsOnAScreen(t *testing.T) {
	w := newWorld(t, newAuthority(t))
	w.register("hami-core", "whole")
	for i := range 4999 {
		n := w.node.DeepCopy()
		n.Name = fmt.Sprintf("node-%04d", i)
		n.Annotations[agentstatus.Key] = agentstatus.Status{Problems: []string{"card " + n.Name + " has no driver."}}.String()
		w.add(n)
	}
	text := w.examine(t).String()
	require.Contains(t, text, "On 5000 nodes (gpu-1, node-0000, node-0001, node-0002, node-0003 and 4995 more):")
	require.Contains(t, text, "10000 x NVIDIA A100-SXM4-80GB")
	require.Contains(t, text, "And 4991 more.")
	require.Less(t, strings.Count(text, "\n"), 40)
}
