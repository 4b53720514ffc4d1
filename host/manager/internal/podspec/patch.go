package podspec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// JSON Patch's "add" also replaces what is there.
const add = "add"

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// Patch returns the changes to the labels, the annotations, the scheduler name and the runtime class, and the
// limits and variables added to containers. The template lies at a JSON pointer, which for a pod is "".
func (t *Template) Patch(pointer string) []jsonpatch.Operation {
	patch := MetadataPatch(pointer, &t.sent.ObjectMeta, &t.Pod.ObjectMeta)
	if len(patch) > 0 && !t.hasMetadata {
		patch = slices.Insert(patch, 0, jsonpatch.NewOperation(add, pointer+"/metadata", struct{}{}))
	}
	before, after := &t.sent.Spec, &t.Pod.Spec
	if len(before.Containers) == 0 { // There may be no spec to patch.
		return patch
	}
	if after.SchedulerName != before.SchedulerName {
		patch = append(patch, jsonpatch.NewOperation(add, pointer+"/spec/schedulerName", after.SchedulerName))
	}
	if !ptr.Equal(after.RuntimeClassName, before.RuntimeClassName) {
		patch = append(patch, jsonpatch.NewOperation(add, pointer+"/spec/runtimeClassName", after.RuntimeClassName))
	}
	return slices.Concat(patch,
		containersPatch(pointer+"/spec/initContainers", before.InitContainers, after.InitContainers),
		containersPatch(pointer+"/spec/containers", before.Containers, after.Containers))
}

// MetadataPatch returns the changes to the labels and annotations of the object at a JSON pointer.
func MetadataPatch(pointer string, before, after *metav1.ObjectMeta) (patch []jsonpatch.Operation) {
	field := func(name string, before, after map[string]string) {
		switch path := pointer + "/metadata/" + name; {
		case maps.Equal(before, after):
		case len(after) == 0:
			patch = append(patch, jsonpatch.NewOperation("remove", path, nil))
		default:
			patch = append(patch, jsonpatch.NewOperation(add, path, after))
		}
	}
	field("labels", before.Labels, after.Labels)
	field("annotations", before.Annotations, after.Annotations)
	return patch
}

// containersPatch supposes that limits are added only beside others.
func containersPatch(pointer string, before, after []corev1.Container) (patch []jsonpatch.Operation) {
	for i := range before {
		was, is := &before[i], &after[i]
		for _, name := range slices.Sorted(maps.Keys(is.Resources.Limits)) {
			if _, had := was.Resources.Limits[name]; !had {
				path := fmt.Sprintf("%s/%d/resources/limits/%s", pointer, i, pointerEscaper.Replace(string(name)))
				patch = append(patch, jsonpatch.NewOperation(add, path, is.Resources.Limits[name]))
			}
		}
		if len(was.Env) == 0 && len(is.Env) > 0 {
			patch = append(patch, jsonpatch.NewOperation(add, fmt.Sprintf("%s/%d/env", pointer, i), is.Env))
			continue
		}
		for _, variable := range is.Env[len(was.Env):] {
			patch = append(patch, jsonpatch.NewOperation(add, fmt.Sprintf("%s/%d/env/-", pointer, i), variable))
		}
	}
	return patch
}
