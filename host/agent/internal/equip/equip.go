// Package equip gives a container its cards: device files, mounts, environment and the files that set its limits.
// On the host it keeps to HAMi's layout, so that either can take over from the other.
package equip

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
)

// A Host is where things are on the machine. The agent must see them under the same paths.
type Host struct {
	// HookDir holds HAMi's vgpu folder. VDevDir holds the vDCU files that Hygon's tools read.
	HookDir, VDevDir string
	// DTKDir holds Hygon's toolkit.
	DTKDir string
	// Fake cards have neither device files nor libraries.
	Fake bool
	// Unenforced allows shares that nothing on the host can limit.
	Unenforced bool
}

// Equipment is what the kubelet adds to a container.
type Equipment = pluginapi.ContainerAllocateResponse

// An Order is a verified grant. Equipping it fills in the grant's masks.
type Order struct {
	Grant     *grant.Grant
	Container *corev1.Container
	// Cards are those of the grant's parts.
	Cards []*inventory.Card
	// Held are the grants in force, and Known all recorded ones.
	Held, Known grant.Grants
}

// Equip makes the files for an order. They stay until Remove.
func (h *Host) Equip(order Order) (*Equipment, error) {
	equipment := h.Whole(order.Cards)
	switch order.Cards[0].Vendor {
	case hal.AMD:
		return equipment, limitAMD(equipment, order)
	case hal.DCU:
		return equipment, h.limitDCU(equipment, order)
	default:
		return equipment, h.limitNVIDIA(equipment, order)
	}
}

// Whole returns what gives access to cards of one vendor, without limits.
func (h *Host) Whole(cards []*inventory.Card) *Equipment {
	equipment := &Equipment{Envs: map[string]string{}}
	switch cards[0].Vendor {
	case hal.NVIDIA:
		// NVIDIA's container runtime adds the device files and the driver's libraries.
		ids := make([]string, len(cards))
		for i, card := range cards {
			ids[i] = card.ID
		}
		equipment.Envs["NVIDIA_VISIBLE_DEVICES"] = strings.Join(ids, ",")
		return equipment
	case hal.DCU:
		h.addFiles(equipment, "rwm", "/dev/kfd", "/dev/mkfd")
		if !h.Fake {
			mount(equipment, "/opt/hyhal", "/opt/hyhal", readOnly)
		}
	default:
		h.addFiles(equipment, "rw", "/dev/kfd")
	}
	for _, card := range cards {
		h.addFiles(equipment, "rw", card.Files...)
	}
	return equipment
}

func (h *Host) addFiles(equipment *Equipment, permissions string, paths ...string) {
	for _, path := range paths {
		file := &pluginapi.DeviceSpec{ContainerPath: path, HostPath: path, Permissions: permissions}
		if h.Fake {
			file.HostPath = os.DevNull
		}
		equipment.Devices = append(equipment.Devices, file)
	}
}

const readOnly, writable = true, false

func mount(equipment *Equipment, from, to string, readOnly bool) {
	equipment.Mounts = append(equipment.Mounts, &pluginapi.Mount{HostPath: from, ContainerPath: to, ReadOnly: readOnly})
}

// isShare reports whether an order leaves others some memory or cores of a card. No cores means no limit on them.
func (o Order) isShare() bool {
	for i, part := range o.Grant.Parts {
		if part.MemoryMiB < int64(o.Cards[i].Entry.MemoryMiB) || part.Cores > 0 && part.Cores < 100 {
			return true
		}
	}
	return false
}

func (h *Host) unenforced(cause string) error {
	if h.Unenforced {
		return nil
	}
	return fmt.Errorf("%s; ask for whole cards, or start the agent with --allow-unenforced-shares", cause)
}

// makeDir and writeFile give a mode that the umask does not narrow, since containers run as any user.
func makeDir(path string, mode fs.FileMode) error {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

func writeFile(path, content string) error {
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		return err
	}
	return os.Chmod(path, 0o644)
}

// A Folder holds one container's files on the host.
type Folder struct {
	Pod  types.UID
	path string
}

// Folders lists the containers' folders, HAMi's too. Each one's name starts with its pod's UID.
func (h *Host) Folders() ([]Folder, error) {
	var folders []Folder
	for _, parent := range []string{h.vdcuDir(), h.containersDir()} {
		entries, err := readDir(parent)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if uid, _, found := strings.Cut(entry.Name(), "_"); found && entry.IsDir() && isUID(uid) {
				folders = append(folders, Folder{Pod: types.UID(uid), path: filepath.Join(parent, entry.Name())})
			}
		}
	}
	return folders, nil
}

func isUID(text string) bool { return len(text) == 36 && strings.Trim(text, "0123456789abcdef-") == "" }

func readDir(path string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// Remove deletes a folder and what goes with it.
func (h *Host) Remove(folder Folder) error {
	if filepath.Dir(folder.path) == h.vdcuDir() {
		if err := h.removeHostCopy(filepath.Base(folder.path)); err != nil {
			return err
		}
	}
	return os.RemoveAll(folder.path)
}
