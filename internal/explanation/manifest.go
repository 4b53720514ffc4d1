package explanation

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const maxManifestBytes = 4 << 20

// A document is as much of any object as leads to its pods.
type document struct {
	Kind     string            `json:"kind"`
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     json.RawMessage   `json:"spec"`
	Items    []document        `json:"items"`
}

// podsIn returns a pod for each Pod and each workload with a pod template in a manifest. Other objects are passed over.
func podsIn(file string, text []byte) (pods []*corev1.Pod, err error) {
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), len(text)+1)
	for n := 1; ; n++ {
		var d document
		if err = decoder.Decode(&d); errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			pods, err = d.appendPods(pods)
		}
		if err != nil {
			return nil, fmt.Errorf("%s, document %d: %w", file, n, err)
		}
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("%s has no Pod, and no workload with a pod template", file)
	}
	return pods, nil
}

func (d document) appendPods(pods []*corev1.Pod) (_ []*corev1.Pod, err error) {
	for _, item := range d.Items {
		if pods, err = item.appendPods(pods); err != nil {
			return nil, err
		}
	}
	pod := &corev1.Pod{}
	switch d.Kind {
	case "Pod":
		pod.ObjectMeta, err = d.Metadata, json.Unmarshal(orEmpty(d.Spec), &pod.Spec)
	case "Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "DaemonSet", "Job", "CronJob":
		var spec struct {
			Template    corev1.PodTemplateSpec
			JobTemplate *struct {
				Spec struct{ Template corev1.PodTemplateSpec }
			}
		}
		if err = json.Unmarshal(orEmpty(d.Spec), &spec); spec.JobTemplate != nil {
			spec.Template = spec.JobTemplate.Spec.Template
		}
		pod.ObjectMeta, pod.Spec = spec.Template.ObjectMeta, spec.Template.Spec
	default:
		return pods, nil
	}
	pod.Name, pod.Namespace = cmp.Or(d.Metadata.Name, d.Metadata.GenerateName, "unnamed"), d.Metadata.Namespace
	if err == nil && len(pod.Spec.Containers) == 0 {
		err = errors.New("it has no containers")
	}
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", d.Kind, pod.Name, err)
	}
	// These often hold secrets, and never bear on where a pod goes.
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Command, c.Args, c.Env, c.EnvFrom = nil, nil, nil, nil
		}
	}
	delete(pod.Annotations, corev1.LastAppliedConfigAnnotation)
	pod.ManagedFields = nil
	return append(slices.Clip(pods), pod), nil
}

func orEmpty(spec json.RawMessage) []byte {
	if len(spec) == 0 {
		return []byte("{}")
	}
	return spec
}
