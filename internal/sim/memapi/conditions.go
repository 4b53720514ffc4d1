package memapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// patchConditions applies the patch that a scheduler sends for each refused pod, at a fraction of a strategic merge's cost.
// For a patch with any other field it returns false, and leaves the pod as it is.
func patchConditions(pod *corev1.Pod, data []byte) bool {
	var patch struct {
		Metadata struct{ UID, ResourceVersion string }
		Status   struct {
			Conditions        []json.RawMessage
			NominatedNodeName string
		}
	}
	patch.Status.NominatedNodeName = pod.Status.NominatedNodeName
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	// A null deletes a field and $ starts a directive. Decoding would take neither so, except for the time of a probe.
	if bytes.Count(data, []byte(":null")) != bytes.Count(data, []byte(`"lastProbeTime":null`)) || bytes.Contains(data, []byte(`"$`)) || decoder.Decode(&patch) != nil {
		return false
	}
	status := pod.Status
	status.Conditions, status.NominatedNodeName = slices.Clone(status.Conditions), patch.Status.NominatedNodeName
	for _, fields := range patch.Status.Conditions {
		var key struct{ Type corev1.PodConditionType }
		if json.Unmarshal(fields, &key) != nil || key.Type == "" || json.Unmarshal(fields, condition(&status, key.Type)) != nil {
			return false
		}
	}
	pod.Status, pod.ResourceVersion = status, cmp.Or(patch.Metadata.ResourceVersion, pod.ResourceVersion)
	return true
}

// condition returns the one of a type, which it adds if there is none.
func condition(status *corev1.PodStatus, kind corev1.PodConditionType) *corev1.PodCondition {
	i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if i < 0 {
		i, status.Conditions = len(status.Conditions), append(status.Conditions, corev1.PodCondition{Type: kind})
	}
	return &status.Conditions[i]
}
