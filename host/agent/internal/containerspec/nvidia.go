package containerspec

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// lockDir is where the library's instances in all containers take turns.
const lockDir = "/tmp/vgpulock"

func (h *Host) vgpuDir() string       { return h.Root.Local(filepath.Join(h.HookDir, "vgpu")) }
func (h *Host) containersDir() string { return filepath.Join(h.vgpuDir(), "containers") }

func (h *Host) limitNVIDIA(equipment *Equipment, order Order) error {
	plan, claimed := h.NVIDIA.Load(), order.Grant.Claim != nil
	if err := plan.Check(order.Pod); err != nil {
		return err
	}
	if !claimed {
		if err := plan.CheckVariable(order.Container); err != nil {
			return err
		}
	}
	env, sharing := equipment.Envs, order.Cards[0].Sharing
	for i, part := range order.Grant.Parts {
		env["CUDA_DEVICE_MEMORY_LIMIT_"+strconv.Itoa(i)] = fmt.Sprintf("%dm", part.MemoryMiB)
	}
	env["CUDA_DEVICE_SM_LIMIT"] = strconv.Itoa(int(order.Grant.Parts[0].Cores))
	library := h.Library()
	switch {
	case library == "" && order.isShare():
		return h.unenforced("nothing would limit its share, since the node lacks HAMi's " + libraryName)
	case library == "":
		return nil
	}

	inside := filepath.Join(h.HookDir, "vgpu")
	// The library keeps its count of memory in this file, so all of a request's containers must have the same.
	cache := rand.Text()
	if claimed {
		cache = string(order.Grant.Claim.UID)
	}
	env["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = filepath.Join(inside, cache+".cache")
	if sharing.MemoryScaling > 1 {
		env["CUDA_OVERSUBSCRIBE"] = "true"
	}
	if sharing.LogLevel != "" {
		env["LIBCUDA_LOG_LEVEL"] = sharing.LogLevel
	}
	if sharing.NoCoreLimit {
		env["GPU_CORE_UTILIZATION_POLICY"] = "disable"
	}

	own, locks := filepath.Join(h.containersDir(), string(order.Grant.Holder())+"_"+order.Grant.Name()), h.Root.Local(lockDir)
	if h.Fake {
		locks = filepath.Join(h.vgpuDir(), "locks")
	}
	// A claim may be prepared again while its containers run.
	if !claimed {
		if err := os.RemoveAll(own); err != nil {
			return err
		}
	}
	if err := errors.Join(makeDir(own, 0o777), makeDir(locks, 0o777)); err != nil {
		return err
	}
	loaded := filepath.Join(inside, libraryName)
	h.mount(equipment, own, inside, writable)
	h.mount(equipment, h.Root.Local(library), loaded, readOnly)
	h.mount(equipment, locks, lockDir, writable)
	if AvoidsLibrary(order.Container) {
		return nil
	}
	preload := filepath.Join(h.vgpuDir(), "ld.so.preload")
	h.mount(equipment, preload, "/etc/ld.so.preload", readOnly)
	// Some releases of HAMi name /usr/local/vgpu there, whatever the hook path is.
	if listed, _ := os.ReadFile(preload); slices.Contains(strings.Fields(string(listed)), loaded) {
		return nil
	}
	return writeFile(preload, loaded+"\n")
}

// AvoidsLibrary reports whether a container asks that HAMi's library stay unloaded.
func AvoidsLibrary(container *corev1.Container) bool {
	return slices.ContainsFunc(container.Env, func(variable corev1.EnvVar) bool {
		disabled, _ := strconv.ParseBool(variable.Value)
		return disabled && variable.Name == "CUDA_DISABLE_CONTROL"
	})
}
