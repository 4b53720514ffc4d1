package devicelist

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"sigs.k8s.io/yaml"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const (
	// toolkitKind is that of `nvidia-ctk cdi generate`.
	toolkitKind = "nvidia.com/gpu"
	// operatorKind is the GPU Operator's, whose only device is all cards at once. Its spec of single cards comes from
	// NVIDIA's device plugin, and so is missing or out of date wherever the agent runs.
	operatorKind = "management.nvidia.com/gpu"

	// OwnPrefix begins the name of each file that the agent writes among the specs.
	OwnPrefix        = "inlay.dev-"
	ownKind, ownFile = "inlay.dev/gpu", OwnPrefix + "gpu.json"

	maxSpecBytes = 4 << 20
)

// prepareCDI returns each card's name. That is NVIDIA's if its spec has the card's UUID: an index may mean another card
// by now. Otherwise it is one of the agent's own spec, which takes the driver's files from NVIDIA's.
func (n *Node) prepareCDI(dirs []string, cards []hal.Device) (map[string]string, error) {
	specs := n.readSpecs(dirs)
	base := cmp.Or(specs[toolkitKind], specs[operatorKind])
	if base == nil {
		return nil, fmt.Errorf("no CDI spec in %s matches the installed driver (nvidia-ctk cdi generate makes one)", strings.Join(dirs, " or "))
	}
	// It is written even if no card needs it now, for the containers that were given its names before a reboot.
	writeErr := WriteSpec(filepath.Join(n.Root.Local(dirs[len(dirs)-1]), ownFile), n.ownSpec(base, cards))
	names := map[string]string{}
	for _, card := range cards {
		switch {
		case base.Kind == toolkitKind && slices.ContainsFunc(base.Devices, func(d cdi.Device) bool { return d.Name == card.ID }):
			names[card.ID] = toolkitKind + "=" + card.ID
		case writeErr != nil && card.Healthy:
			return nil, fmt.Errorf("a CDI spec for card %s cannot be written: %w", card.ID, writeErr)
		default:
			names[card.ID] = ownKind + "=" + card.ID
		}
	}
	return names, nil
}

// readSpecs returns one for each kind. A later folder overrules an earlier one, and a spec that the runtime could not
// apply counts as absent.
func (n *Node) readSpecs(dirs []string) map[string]*cdi.Spec {
	specs := map[string]*cdi.Spec{}
	for _, dir := range dirs {
		entries, _ := os.ReadDir(n.Root.Local(dir))
		for _, entry := range entries {
			if extension := filepath.Ext(entry.Name()); extension != ".json" && extension != ".yaml" || strings.HasPrefix(entry.Name(), OwnPrefix) {
				continue
			}
			var spec cdi.Spec
			data, err := configfile.ReadFile(n.Root.Local(filepath.Join(dir, entry.Name())), maxSpecBytes)
			if err == nil && yaml.Unmarshal(data, &spec) == nil && len(spec.Devices) > 0 && !slices.ContainsFunc(spec.ContainerEdits.Mounts, n.lacks) {
				specs[spec.Kind] = &spec
			}
		}
	}
	return specs
}

// lacks reports whether a mount's source is gone, as the libraries are after an upgrade of the driver.
func (n *Node) lacks(mount *cdi.Mount) bool {
	return mount == nil || filepath.IsAbs(mount.HostPath) && !n.Root.Has(mount.HostPath)
}

func (n *Node) ownSpec(base *cdi.Spec, cards []hal.Device) *cdi.Spec {
	nodes := func(paths []string) (nodes []*cdi.DeviceNode) {
		for _, file := range n.deviceFiles(paths) {
			nodes = append(nodes, &cdi.DeviceNode{Path: file.ContainerPath, HostPath: file.HostPath, Permissions: file.Permissions})
		}
		return nodes
	}
	spec := &cdi.Spec{Kind: ownKind, ContainerEdits: base.ContainerEdits}
	spec.ContainerEdits.DeviceNodes = nodes(controlFiles)
	for _, card := range cards {
		// A spec's variables are set last, so this one overrules the pod's. It also keeps a device from being empty.
		edits := cdi.ContainerEdits{DeviceNodes: nodes(card.Files), Env: []string{hami.VisibleDevices + "=" + hami.NoDevices}}
		spec.Devices = append(spec.Devices, cdi.Device{Name: card.ID, ContainerEdits: edits})
	}
	return spec
}

// WriteSpec gives a CDI spec its version and saves it. It replaces the file at once, and only if it differs, since the
// runtime reads all specs after each change.
func WriteSpec(path string, spec *cdi.Spec) error {
	// Runtimes refuse a version newer than they know.
	spec.Version, _ = cdi.MinimumRequiredVersion(spec) // It never fails.
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	if old, _ := os.ReadFile(path); bytes.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o644, renameio.WithTempDir(filepath.Dir(path)))
}
