package kubelet

import (
	"encoding/json"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const checkpointFile = "kubelet_internal_checkpoint"

// Saved counts a pod's containers whose answers for a resource the kubelet has saved, and so will not ask for again
// even after a restart. No API tells that of a pod which a new kubelet has yet to admit. The file is the kubelet's own,
// so callers must do without one that is not known.
func Saved(root string, pod types.UID, resource corev1.ResourceName) (containers int, known bool) {
	var checkpoint struct {
		Data *struct {
			PodDeviceEntries []struct {
				PodUID       types.UID
				ResourceName corev1.ResourceName
			}
		}
	}
	data, err := configfile.ReadFile(filepath.Join(pluginDir(root), checkpointFile), 64<<20)
	if err != nil || json.Unmarshal(data, &checkpoint) != nil || checkpoint.Data == nil {
		return 0, false
	}
	for _, entry := range checkpoint.Data.PodDeviceEntries {
		if entry.PodUID == pod && entry.ResourceName == resource {
			containers++
		}
	}
	return containers, true
}
