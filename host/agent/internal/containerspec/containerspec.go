// Package containerspec gives a container its cards: device files, mounts, environment and the files that set its limits.
// On the host it keeps to HAMi's layout, so that either can take over from the other.
package containerspec

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/devicelist"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/internal/node/hostfs"
)

// A Host is where things are on the machine.
type Host struct {
	// Root is where the agent sees the machine's files.
	Root hostfs.Root
	// HookDir holds HAMi's vgpu folder. LibraryDirs are looked in for HAMi's library before that is.
	HookDir     string
	LibraryDirs []string
	// VDevDir holds the vDCU files that Hygon's tools read. Unlike the others, it is the agent's path.
	VDevDir string
	// DTKDir holds Hygon's toolkit.
	DTKDir string
	// CDIDir holds the specs that the container runtime reads. It too is the agent's path.
	CDIDir string
	// NVIDIA is set before the first of NVIDIA's cards is offered.
	NVIDIA atomic.Pointer[devicelist.Plan]
	// Fake cards have neither device files nor libraries.
	Fake bool
	// Unenforced allows shares that nothing on the host can limit.
	Unenforced bool
}

// Equipment is what the kubelet adds to a container.
type Equipment = pluginapi.ContainerAllocateResponse

// An Order is a verified grant. Equipping it fills in the grant's masks, unless it has them already.
type Order struct {
	Grant     *grant.Grant
	Pod       *corev1.Pod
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
		devices := make([]hal.Device, len(cards))
		for i, card := range cards {
			devices[i] = card.Device
		}
		h.NVIDIA.Load().Pass(equipment, devices)
		return equipment
	case hal.DCU:
		h.addFiles(equipment, "rwm", "/dev/kfd", "/dev/mkfd")
		// The first is often a link to the second.
		h.mountIfThere(equipment, "/opt/hyhal", "/opt/hyhal", "/usr/local/hyhal")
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

// mount takes the agent's path of the source.
func (h *Host) mount(equipment *Equipment, from, to string, readOnly bool) {
	equipment.Mounts = append(equipment.Mounts, &pluginapi.Mount{HostPath: h.Root.OnHost(from), ContainerPath: to, ReadOnly: readOnly})
}

// mountIfThere mounts the first of a vendor's folders that the machine has. The runtime would refuse a dangling link, and
// for a missing folder it would hide the image's own behind an empty one.
func (h *Host) mountIfThere(equipment *Equipment, to string, candidates ...string) {
	if i := slices.IndexFunc(candidates, h.Root.Has); i >= 0 && !h.Fake {
		h.mount(equipment, h.Root.Local(candidates[i]), to, readOnly)
	}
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

// A Folder holds the files of one container, or of one request of a claim, on the host.
type Folder struct {
	Holder types.UID
	path   string
}

// Folders lists the containers' folders, HAMi's too. Each one's name starts with its pod's or claim's UID.
func (h *Host) Folders() ([]Folder, error) {
	var folders []Folder
	for _, parent := range []string{h.vdcuDir(), h.containersDir()} {
		entries, err := readDir(parent)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if uid, _, found := strings.Cut(entry.Name(), "_"); found && entry.IsDir() && isUID(uid) {
				folders = append(folders, Folder{Holder: types.UID(uid), path: filepath.Join(parent, entry.Name())})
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
