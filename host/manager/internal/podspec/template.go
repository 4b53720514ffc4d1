// Package podspec reads pods and pod templates for the webhooks, and turns changes to them into a patch. It decodes
// only the fields that admission reads and patches only those that it writes, so all others stay as they were sent.
package podspec

import (
	"bytes"
	"encoding/json"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	exactjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// A Template is a pod or a pod template, to be decoded from JSON.
type Template struct {
	// Pod may be changed in the fields that Patch lists.
	Pod *corev1.Pod
	// Err is why the spec could not be read. That is not an error of decoding, since an object that was stored so
	// can still be corrected or deleted.
	Err error

	sent        *corev1.Pod
	hasMetadata bool
	rawSpec     json.RawMessage
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Template) UnmarshalJSON(data []byte) error {
	var document struct {
		Metadata *metav1.ObjectMeta `json:"metadata"`
		Spec     json.RawMessage    `json:"spec"`
	}
	if err := exactjson.Unmarshal(data, &document); err != nil {
		return err
	}
	*t = Template{Pod: &corev1.Pod{}, hasMetadata: document.Metadata != nil, rawSpec: document.Spec}
	if m := document.Metadata; m != nil {
		t.Pod.Labels, t.Pod.Annotations = m.Labels, m.Annotations
	}
	var s spec
	if len(t.rawSpec) > 0 {
		t.Err = exactjson.Unmarshal(t.rawSpec, &s)
	}
	if t.Err == nil {
		t.Pod.Spec = s.convert()
	}
	t.sent = t.Pod.DeepCopy()
	return nil
}

// Equal reports whether two templates of one request make the same pods, with the changes made so far to their
// labels, annotations and scheduler names. The API server writes equal values in equal bytes.
func (t *Template) Equal(other *Template) bool {
	a, b := t.Pod, other.Pod
	if !maps.Equal(a.Labels, b.Labels) || !maps.Equal(a.Annotations, b.Annotations) || a.Spec.SchedulerName != b.Spec.SchedulerName {
		return false
	}
	return bytes.Equal(t.rawSpec, other.rawSpec) ||
		maps.EqualFunc(t.otherFields(), other.otherFields(), func(a, b json.RawMessage) bool { return bytes.Equal(a, b) })
}

func (t *Template) otherFields() (fields map[string]json.RawMessage) {
	_ = exactjson.Unmarshal(t.rawSpec, &fields) // Err has it.
	delete(fields, "schedulerName")
	return fields
}

type spec struct {
	InitContainers        []container               `json:"initContainers"`
	Containers            []container               `json:"containers"`
	Resources             *requirements             `json:"resources"`
	Overhead              amounts                   `json:"overhead"`
	SchedulerName         string                    `json:"schedulerName"`
	NodeName              string                    `json:"nodeName"`
	RuntimeClassName      *string                   `json:"runtimeClassName"`
	PriorityClassName     string                    `json:"priorityClassName"`
	ActiveDeadlineSeconds *int64                    `json:"activeDeadlineSeconds"`
	NodeSelector          map[string]string         `json:"nodeSelector"`
	Affinity              *corev1.Affinity          `json:"affinity"`
	Tolerations           []corev1.Toleration       `json:"tolerations"`
	ResourceClaims        []corev1.PodResourceClaim `json:"resourceClaims"`
}

func (s *spec) convert() corev1.PodSpec {
	converted := corev1.PodSpec{
		InitContainers: convertContainers(s.InitContainers), Containers: convertContainers(s.Containers), Overhead: s.Overhead.convert(),
		SchedulerName: s.SchedulerName, NodeName: s.NodeName, RuntimeClassName: s.RuntimeClassName,
		PriorityClassName: s.PriorityClassName, ActiveDeadlineSeconds: s.ActiveDeadlineSeconds,
		NodeSelector: s.NodeSelector, Affinity: s.Affinity, Tolerations: s.Tolerations, ResourceClaims: s.ResourceClaims,
	}
	if s.Resources != nil {
		converted.Resources = new(s.Resources.convert())
	}
	return converted
}

type container struct {
	Name            string                         `json:"name"`
	Resources       requirements                   `json:"resources"`
	RestartPolicy   *corev1.ContainerRestartPolicy `json:"restartPolicy"`
	SecurityContext *corev1.SecurityContext        `json:"securityContext"`
	Env             []struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"env"`
}

func convertContainers(containers []container) []corev1.Container {
	converted := make([]corev1.Container, len(containers))
	for i, c := range containers {
		converted[i] = corev1.Container{Name: c.Name, Resources: c.Resources.convert(), RestartPolicy: c.RestartPolicy, SecurityContext: c.SecurityContext}
		for _, variable := range c.Env {
			converted[i].Env = append(converted[i].Env, corev1.EnvVar{Name: variable.Name, Value: variable.Value})
		}
	}
	return converted
}

type requirements struct {
	Limits   amounts                `json:"limits"`
	Requests amounts                `json:"requests"`
	Claims   []corev1.ResourceClaim `json:"claims"`
}

func (r requirements) convert() corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Limits: r.Limits.convert(), Requests: r.Requests.convert(), Claims: r.Claims}
}

type amounts map[corev1.ResourceName]amount

func (a amounts) convert() corev1.ResourceList {
	list := make(corev1.ResourceList, len(a))
	for name, amount := range a {
		list[name] = amount.Quantity
	}
	return list
}

// An amount is a quantity that is safe to compute with. Nothing has parsed those of a custom resource before a
// webhook does.
type amount struct{ resource.Quantity }

func (a *amount) UnmarshalJSON(data []byte) (err error) {
	a.Quantity, err = configfile.Quantity(data)
	return err
}
