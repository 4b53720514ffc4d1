package kubelet

import (
	"encoding/json"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const checkpointFile = "kubelet_internal_checkpoint"

type checkpoint struct {
	PodDeviceEntries []struct {
		PodUID       types.UID
		ResourceName corev1.ResourceName
	}
	RegisteredDevices map[corev1.ResourceName][]string
}

// readCheckpoint returns an empty one if the file is not known. It is the kubelet's own, so callers must do without.
func readCheckpoint(root string) (saved checkpoint, known bool) {
	var file struct{ Data *checkpoint }
	data, err := configfile.ReadFile(filepath.Join(pluginDir(root), checkpointFile), 64<<20)
	if err != nil || json.Unmarshal(data, &file) != nil || file.Data == nil {
		return saved, false
	}
	return *file.Data, true
}

// Saved counts a pod's containers whose answers for a resource the kubelet has saved, and so will not ask for again
// even after a restart. No API tells that of a pod which a new kubelet has yet to admit.
func Saved(root string, pod types.UID, resource corev1.ResourceName) (containers int, known bool) {
	saved, known := readCheckpoint(root)
	for _, entry := range saved.PodDeviceEntries {
		if entry.PodUID == pod && entry.ResourceName == resource {
			containers++
		}
	}
	return containers, known
}

// Remembers reports whether the kubelet takes a resource for a device plugin's, as it does for five minutes after the
// plugin has gone.
func Remembers(root string, resource corev1.ResourceName) bool {
	saved, _ := readCheckpoint(root)
	_, registered := saved.RegisteredDevices[resource]
	return registered
}
