package test

import (
	"encoding/json"
	"fmt"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	kaiwo   = "kaiwo.silogen.ai/"
	managed = kaiwo + "managed=true"
	inQueue = "kueue.x-k8s.io/queue-name="
	inQuota = elasticquota.NameLabel + "="
)

var workloadKinds = []string{"Job", "Deployment", "RayJob", "RayService"}

// In these WORKER is a pod's spec with the limits under test, and PLAIN one without.
const (
	rayClusterText = `{
    headGroupSpec: {template: {spec: PLAIN}},
    workerGroupSpecs: [
      {groupName: gpu, replicas: 3, minReplicas: 2, maxReplicas: 4, template: {metadata: {labels: {app: NAME}}, spec: WORKER}},
      {groupName: spare, template: {spec: PLAIN}}]}`
	templateText = `{metadata: {labels: {app: NAME}}, spec: WORKER}`
)

var workloadTexts = map[string]string{
	"Pod":        "apiVersion: v1\nspec: WORKER",
	"Job":        "apiVersion: batch/v1\nspec: {suspend: true, template: " + templateText + "}",
	"Deployment": "apiVersion: apps/v1\nspec: {selector: {matchLabels: {app: NAME}}, template: " + templateText + "}",
	"RayJob":     "apiVersion: ray.io/v1\nspec: {entrypoint: train, submitterPodTemplate: {spec: PLAIN}, rayClusterSpec: " + rayClusterText + "}",
	"RayService": "apiVersion: ray.io/v1\nspec: {serveConfigV2: serve, rayClusterConfig: " + rayClusterText + "}",
}

// workerPointers gives where each kind has its WORKER.
var workerPointers = map[string]string{
	"Pod": "", "Job": "/spec/template", "Deployment": "/spec/template",
	"RayJob": "/spec/rayClusterSpec/workerGroupSpecs/0/template", "RayService": "/spec/rayClusterConfig/workerGroupSpecs/0/template",
}

// workloadOf names no scheduler. Each mark is "key=value" for a label or "key: value" for an annotation.
func workloadOf(kind, name string, want Want, marks ...string) *manifest {
	spec := func(want Want) string {
		container := want.Container("main")
		container.Resources.Requests = nil
		spec := corev1.PodSpec{Containers: []corev1.Container{container}}
		if kind == "Job" {
			spec.RestartPolicy = corev1.RestartPolicyNever
		}
		return string(must(json.Marshal(spec)))
	}
	object := metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault}
	for _, mark := range marks {
		if key, value, isAnnotation := strings.Cut(mark, ": "); isAnnotation {
			metav1.SetMetaDataAnnotation(&object, key, value)
		} else {
			key, value, _ = strings.Cut(mark, "=")
			metav1.SetMetaDataLabel(&object, key, value)
		}
	}
	text := strings.NewReplacer("WORKER", spec(want), "PLAIN", spec(Want{}), "NAME", name).Replace(workloadTexts[kind])
	return parse(fmt.Sprintf("kind: %s\nmetadata: %s\n%s", kind, must(json.Marshal(object)), text))
}

func podOf(name string, want Want, marks ...string) *manifest {
	return workloadOf("Pod", name, want, marks...)
}

func within(namespace string, m *manifest) *manifest {
	m.SetNamespace(namespace)
	return m
}

// setting is a JSON patch that sets a value, in YAML, at a pointer. That may begin with WORKER for the template.
func setting(m *manifest, pointer, value string) string {
	return fmt.Sprintf("[{op: add, path: %q, value: %s}]", strings.Replace(pointer, "WORKER", workerPointers[m.GetKind()], 1), value)
}

// edited returns a copy with each pair of a pointer and a value set.
func edited(m *manifest, pairs ...string) *manifest {
	text := must(m.MarshalJSON())
	for i := 0; i < len(pairs); i += 2 {
		text = must(must(jsonpatch.DecodePatch(must(yaml.YAMLToJSON([]byte(setting(m, pairs[i], pairs[i+1])))))).Apply(text))
	}
	return parse(string(text))
}

func asPod(m *manifest) (pod corev1.Pod) {
	return *must(&pod, json.Unmarshal(must(m.MarshalJSON()), &pod))
}

// templatesOf returns a head before its workers, and a submitter last.
func templatesOf(m *manifest) (all []corev1.PodTemplateSpec) {
	type group struct{ Template *corev1.PodTemplateSpec }
	type cluster struct {
		HeadGroupSpec    group
		WorkerGroupSpecs []group
	}
	var object struct {
		Spec struct {
			Template, SubmitterPodTemplate   *corev1.PodTemplateSpec
			RayClusterSpec, RayClusterConfig cluster
		}
	}
	spec := must(&object.Spec, json.Unmarshal(must(m.MarshalJSON()), &object))
	groups := []group{{spec.Template}}
	for _, c := range []cluster{spec.RayClusterSpec, spec.RayClusterConfig} {
		groups = append(append(groups, c.HeadGroupSpec), c.WorkerGroupSpecs...)
	}
	for _, g := range append(groups, group{spec.SubmitterPodTemplate}) {
		if g.Template != nil {
			all = append(all, *g.Template)
		}
	}
	return all
}
