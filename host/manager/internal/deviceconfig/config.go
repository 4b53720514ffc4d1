package deviceconfig

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// finalizer is that of AMD's operator, so that its DeviceConfigs can be taken over and deleted.
	finalizer = "amd.node.kubernetes.io/deviceconfig-finalizer"
	// vendorLabel is Node Feature Discovery's, for AMD's PCI vendor id.
	vendorLabel = "feature.node.kubernetes.io/pci-1002.present"

	// holderLabel has a config's id: on a node that it holds, and on all that is made for it. The chart's agent
	// keeps off nodes that have it.
	holderLabel = "inlay.dev/device-config"
	// runLabel has the same id once no other device plugin is left on the node.
	runLabel = "inlay.dev/device-plugin"
)

var configKind = schema.GroupVersionKind{Group: "amd.io", Version: "v1alpha1", Kind: "DeviceConfig"}

type spec struct {
	UseInTreeDrivers  bool                        `json:"useInTreeDrivers"`
	DriversImage      string                      `json:"driversImage"`
	DriversVersion    string                      `json:"driversVersion"`
	DevicePluginImage string                      `json:"devicePluginImage"`
	ImageRepoSecret   corev1.LocalObjectReference `json:"imageRepoSecret"`
	Selector          map[string]string           `json:"selector"`
}

// A config is a DeviceConfig, and what one pass finds out about it.
type config struct {
	*unstructured.Unstructured
	spec   spec
	status status
	id     string
	// moduleName is empty if KMM would accept none in the namespace.
	moduleName string

	// invalid keeps everything of the config as it is. With only a failure, it still lets go of nodes.
	invalid, failure error
	// module and daemonSet are nil while they do not exist.
	module    *unstructured.Unstructured
	daemonSet *appsv1.DaemonSet
	// obsolete are its other DaemonSets.
	obsolete []*appsv1.DaemonSet

	selected int32
	// conflicts and waits each describe a node.
	conflicts, waits []string
	// running counts the nodes that may still have its plugin, and held those that it has yet to let go of.
	running, held int
}

func parse(object *unstructured.Unstructured) *config {
	var content struct {
		Spec   spec   `json:"spec"`
		Status status `json:"status"`
	}
	c := &config{Unstructured: object, id: idOf(object.GetNamespace(), object.GetName())}
	c.moduleName = moduleNameFor(object.GetNamespace(), object.GetName())
	c.invalid = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &content)
	c.spec, c.status = content.Spec, content.Status
	if c.spec.Selector == nil {
		c.spec.Selector = map[string]string{vendorLabel: "true"}
	}
	if c.invalid == nil {
		c.invalid = c.check()
	}
	return c
}

// idOf returns a label's value. A namespace has no dots, and what is too long ends in a digest, so ids are unique.
func idOf(namespace, name string) string {
	const digestBytes = 6
	id := namespace + "." + name
	if len(id) <= validation.LabelValueMaxLength {
		return id
	}
	digest := sha256.Sum256([]byte(id))
	return fmt.Sprintf("%s-%x", strings.TrimRight(id[:validation.LabelValueMaxLength-2*digestBytes-1], ".-"), digest[:digestBytes])
}

func (c *config) check() error {
	for _, key := range slices.Sorted(maps.Keys(c.spec.Selector)) {
		value := c.spec.Selector[key]
		if causes := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(causes) > 0 {
			return fmt.Errorf("the selector has %.80q: %.80q, which no node can have: %s", key, value, causes[0])
		}
		if key == holderLabel || key == runLabel {
			return fmt.Errorf("the selector has %s, which the manager sets on the nodes that are selected; use another label", key)
		}
	}
	return nil
}

func (c *config) String() string { return "DeviceConfig " + c.GetNamespace() + "/" + c.GetName() }

func (c *config) deleting() bool { return c.GetDeletionTimestamp() != nil }

// retiring is whether the plugin must stop everywhere, for good or because it has the driver open that is to go.
func (c *config) retiring() bool { return c.deleting() || c.spec.UseInTreeDrivers && c.module != nil }

func (c *config) sound() bool { return c.invalid == nil && c.failure == nil }

// open is whether it can serve one more node. If not, whatever serves that node now is left there.
func (c *config) open() bool { return c.sound() && c.daemonSet != nil }

func (c *config) selects(node metav1.Object) bool {
	if c.invalid != nil {
		return node.GetLabels()[holderLabel] == c.id
	}
	return labels.ValidatedSetSelector(c.spec.Selector).Matches(labels.Set(node.GetLabels()))
}

func (c *config) owns(object metav1.Object) bool {
	return object.GetLabels()[holderLabel] == c.id || metav1.IsControlledBy(object, c)
}

// own returns the metadata of something made for the config. No reference can lead to another namespace.
func (c *config) own(namespace, name string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{holderLabel: c.id}}
	if namespace == c.GetNamespace() {
		meta.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(c, configKind)}
	}
	return meta
}
