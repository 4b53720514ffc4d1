package explanation

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const maxManifestBytes = 4 << 20

const inSpec = "spec.template"

// templates says where each kind has its pod.
var templates = map[string]string{
	"Pod": "", "CronJob": "spec.jobTemplate." + inSpec, "Job": inSpec,
	"Deployment": inSpec, "StatefulSet": inSpec, "ReplicaSet": inSpec, "ReplicationController": inSpec, "DaemonSet": inSpec,
}

// A trial is a pod to ask about.
type trial struct {
	*corev1.Pod
	// ignored keys are no error, because the cluster may be newer than this program.
	ignored []configfile.UnknownKey
}

// notes say how the pod that the scheduler tries differs from the one written.
func (t trial) notes() (notes []string) {
	if t.Spec.NodeName != "" {
		notes = append(notes, fmt.Sprintf("it was tried without its nodeName, with which it goes to node %.253s and past every scheduler", t.Spec.NodeName))
	}
	for _, key := range t.ignored {
		notes = append(notes, "it was tried without the "+key.Error())
	}
	return notes
}

type manifest struct {
	trials []trial
	// otherKind is the first without pods, or else one that looks misspelt.
	otherKind string
}

// podsIn returns a pod for each Pod and each workload with a pod template in a manifest. Other objects are passed over.
func podsIn(file string, text []byte) ([]trial, error) {
	var m manifest
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), len(text)+1)
	for n := 1; ; n++ {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, cmp.Or(configfile.Stray(file, text), fmt.Errorf("%s, document %d: %w", file, n, err))
		}
		tree, _ := configfile.Tree(document) // Only an empty document is not JSON.
		if err := m.add(tree); err != nil {
			return nil, cmp.Or(configfile.OddIndent(file, text), fmt.Errorf("%s, document %d: %w", file, n, err))
		}
	}
	switch {
	case len(m.trials) > 0:
		return m.trials, nil
	case m.otherKind != "":
		return nil, fmt.Errorf("%s has no Pod, and no workload with a pod template, but has the kind %.60q%s", file, m.otherKind, kindHint(m.otherKind))
	}
	return nil, fmt.Errorf("%s has no object with a kind", file)
}

func kindHint(kind string) string { return configfile.Hint(kind, slices.Sorted(maps.Keys(templates))) }

func (m *manifest) add(tree any) error {
	object, isObject := tree.(map[string]any)
	if tree != nil && !isObject {
		return errors.New("it is not an object with a kind")
	}
	items, _ := object["items"].([]any)
	for _, item := range items {
		if err := m.add(item); err != nil {
			return err
		}
	}
	meta := unstructured.Unstructured{Object: object}
	kind, name := meta.GetKind(), cmp.Or(meta.GetName(), meta.GetGenerateName(), "unnamed")
	path, hasPods := templates[kind]
	switch {
	case kind == "" && (object["spec"] != nil || object["kind"] != nil):
		return missing(object, "kind", "kind that is a word")
	case !hasPods:
		if m.otherKind == "" || kindHint(kind) != "" {
			m.otherKind = kind
		}
		return nil
	}
	t, err := readTemplate(object, path)
	if err != nil {
		return fmt.Errorf("%s %.80q: %w", kind, name, err)
	}
	t.Name, t.Namespace = name, meta.GetNamespace()
	inheritQueue(t.Pod, &meta)
	m.trials = append(m.trials, t)
	return nil
}

func missing(object map[string]any, key, path string) error {
	if written := configfile.Nearest(key, slices.Sorted(maps.Keys(object))); written != "" && written != key {
		return fmt.Errorf("unknown key %q; did you mean %q?", written, key)
	}
	return fmt.Errorf("it has no %s", path)
}

func readTemplate(object map[string]any, path string) (trial, error) {
	for key := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		inner, found := object[key].(map[string]any)
		if !found {
			return trial{}, missing(object, key, path)
		}
		object = inner
	}
	delete(object, "status")
	data, _ := json.Marshal(object) // It has just been decoded.
	pod := &corev1.Pod{}
	ignored, err := configfile.Decode(data, path, pod)
	if err == nil && len(pod.Spec.Containers) == 0 {
		err = errors.New("it has no containers")
		if len(ignored) > 0 {
			err = fmt.Errorf("%w, but the %w", err, ignored[0])
		}
	}
	// These often hold secrets, and never bear on where a pod goes.
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Command, c.Args, c.Env, c.EnvFrom = nil, nil, nil, nil
			c.Lifecycle, c.StartupProbe, c.LivenessProbe, c.ReadinessProbe = nil, nil, nil, nil
		}
	}
	delete(pod.Annotations, corev1.LastAppliedConfigAnnotation)
	pod.ManagedFields, pod.Spec.EphemeralContainers = nil, nil
	return trial{pod, ignored}, err
}
