package containerspec

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/inlay-scheduler/inlay/host/agent/internal/devicelist"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
)

const claimKind = "inlay.dev/claim"

// A ClaimSpec has a CDI device for each grant of a claim. A grant's masks and limits span its cards, so no card can be
// a device by itself.
type ClaimSpec struct{ devices []cdi.Device }

// Add returns the CDI devices that together give a container the equipment.
func (s *ClaimSpec) Add(g *grant.Grant, equipment *Equipment) (names []string) {
	device := cdi.Device{Name: strings.Join([]string{string(g.Claim.UID), g.Claim.Request, g.Vendor}, "_")}
	edits := &device.ContainerEdits
	for _, name := range slices.Sorted(maps.Keys(equipment.Envs)) {
		edits.Env = append(edits.Env, name+"="+equipment.Envs[name])
	}
	for _, file := range equipment.Devices {
		edits.DeviceNodes = append(edits.DeviceNodes, &cdi.DeviceNode{Path: file.ContainerPath, HostPath: file.HostPath, Permissions: file.Permissions})
	}
	for _, mount := range equipment.Mounts {
		access := "rw"
		if mount.ReadOnly {
			access = "ro"
		}
		edits.Mounts = append(edits.Mounts, &cdi.Mount{HostPath: mount.HostPath, ContainerPath: mount.ContainerPath, Type: "bind", Options: []string{"rbind", "rprivate", access}})
	}
	s.devices = append(s.devices, device)
	for _, other := range equipment.CdiDevices {
		names = append(names, other.Name)
	}
	return append(names, claimKind+"="+device.Name)
}

func (h *Host) specPath(claim types.UID) string {
	return filepath.Join(h.CDIDir, devicelist.OwnPrefix+"claim-"+string(claim)+".json")
}

// WriteClaim gives the container runtime a claim's spec.
func (h *Host) WriteClaim(claim types.UID, spec ClaimSpec) error {
	return devicelist.WriteSpec(h.specPath(claim), &cdi.Spec{Kind: claimKind, Devices: spec.devices})
}

// RemoveClaim deletes a claim's spec and folders, if it has any.
func (h *Host) RemoveClaim(claim types.UID) error {
	if err := os.Remove(h.specPath(claim)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	folders, err := h.Folders()
	for _, folder := range folders {
		if folder.Holder == claim {
			err = errors.Join(err, h.Remove(folder))
		}
	}
	return err
}
