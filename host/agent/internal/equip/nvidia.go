package equip

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// lockDir is where the library's instances in all containers take turns.
const lockDir = "/tmp/vgpulock"

func (h *Host) vgpuDir() string       { return filepath.Join(h.HookDir, "vgpu") }
func (h *Host) containersDir() string { return filepath.Join(h.vgpuDir(), "containers") }

// Library returns the path of HAMi's limiting library, and whether it is there.
func (h *Host) Library() (string, bool) {
	path := filepath.Join(h.vgpuDir(), "libvgpu.so")
	info, err := os.Stat(path)
	return path, err == nil && info.Mode().IsRegular()
}

func (h *Host) limitNVIDIA(equipment *Equipment, order Order) error {
	env, sharing := equipment.Envs, order.Cards[0].Sharing
	for i, part := range order.Grant.Parts {
		env["CUDA_DEVICE_MEMORY_LIMIT_"+strconv.Itoa(i)] = fmt.Sprintf("%dm", part.MemoryMiB)
	}
	env["CUDA_DEVICE_SM_LIMIT"] = strconv.Itoa(int(order.Grant.Parts[0].Cores))
	library, present := h.Library()
	switch {
	case !present && order.isShare():
		return h.unenforced("nothing would limit its share, since the node lacks " + library)
	case !present:
		return nil
	}

	env["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = filepath.Join(h.vgpuDir(), rand.Text()+".cache")
	if sharing.MemoryScaling > 1 {
		env["CUDA_OVERSUBSCRIBE"] = "true"
	}
	if sharing.LogLevel != "" {
		env["LIBCUDA_LOG_LEVEL"] = sharing.LogLevel
	}
	if sharing.NoCoreLimit {
		env["GPU_CORE_UTILIZATION_POLICY"] = "disable"
	}

	own, locks := filepath.Join(h.containersDir(), string(order.Grant.PodUID)+"_"+order.Grant.Container), lockDir
	if h.Fake {
		locks = filepath.Join(h.vgpuDir(), "locks")
	}
	if err := errors.Join(os.RemoveAll(own), makeDir(own, 0o777), makeDir(locks, 0o777)); err != nil {
		return err
	}
	mount(equipment, own, h.vgpuDir(), writable)
	mount(equipment, library, library, readOnly)
	mount(equipment, locks, lockDir, writable)
	if slices.ContainsFunc(order.Container.Env, disablesControl) {
		return nil
	}
	preload := filepath.Join(h.vgpuDir(), "ld.so.preload")
	mount(equipment, preload, "/etc/ld.so.preload", readOnly)
	_, err := os.Stat(preload)
	if errors.Is(err, fs.ErrNotExist) {
		return writeFile(preload, library+"\n")
	}
	return err
}

func disablesControl(variable corev1.EnvVar) bool {
	disabled, _ := strconv.ParseBool(variable.Value)
	return disabled && variable.Name == "CUDA_DISABLE_CONTROL"
}
