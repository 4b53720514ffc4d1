//go:build linux

package node

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// remount gives a folder other flags until the test ends.
func (r *release) remount(dir string, flags uintptr) {
	require.NoError(r.t, os.MkdirAll(dir, 0o755))
	require.NoError(r.t, syscall.Mount(dir, dir, "", syscall.MS_BIND, ""))
	r.t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	require.NoError(r.t, syscall.Mount("", dir, "", syscall.MS_BIND|syscall.MS_REMOUNT|flags, ""))
}

// serveNVIDIA installs the chart with the real backend, on a node that is locked down like Container-Optimized OS and never
// had HAMi. A stand-in for NVML arrives later, where the GPU Operator's driver container would put it.
func (r *release) serveNVIDIA() {
	const driver, state = "/run/nvidia/driver", "/var/lib/inlay-nvidia"
	t, nvml := r.t, hwtest.NVIDIA(r.t, 2)
	r.remount("/usr/local", syscall.MS_RDONLY)
	r.remount(state, syscall.MS_NOEXEC)
	if _, err := os.Stat("/tmp/vgpulock"); err != nil {
		t.Cleanup(func() { _ = os.Remove("/tmp/vgpulock") })
	}
	r.apply("--set=agent.backend=nvidia,agent.stateDir="+state+",agent.libvgpuImage="+image,
		"--set=agent.env[0].name=INLAY_STANDIN_NVIDIA,agent.env[0].value=/host"+os.Getenv("INLAY_STANDIN_NVIDIA"))
	eventually(t, "the agent reports", func() bool { return r.node(t).Annotations[agentstatus.Key] != "" })
	require.Equal(t, agentstatus.Status{}, r.agentStatus(t))

	r.step("the driver arrives")
	require.NoError(t, os.MkdirAll(driver+"/dev", 0o755))
	for _, name := range []string{"nvidiactl", "nvidia6", "nvidia7"} {
		require.NoError(t, unix.Mknod(filepath.Join(driver, "dev", name), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3)))) // As /dev/null.
	}
	installSpec(t, "management.nvidia.com/gpu", map[string][]int{"all": {6, 7}})
	code, err := os.ReadFile(nvml.Path)
	require.NoError(t, err)
	install(t, driver+"/usr/lib64/libnvidia-ml.so.580.1", string(code))
	require.NoError(t, os.Symlink("/usr/lib64/libnvidia-ml.so.580.1", driver+"/usr/lib64/libnvidia-ml.so.1"))

	share := Pod("share", GPU(1, 1000, 10), Want{})
	share.Annotations["nvidia.com/use-gpuuuid"] = "GPU-1"
	eventually(t, "the webhook answers", func() bool {
		admitted, err := r.CoreV1().Pods(share.Namespace).Create(t.Context(), share, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil && len(admitted.Spec.Containers[1].Env) > 0
	})
	r.create(t, share)
	pod := &r.awaitRunning(t)[0]
	require.Equal(t, []string{"/dev/nvidia6", "/dev/nvidiactl", "driver", "void"}, strings.Fields(r.exec(t, pod, "a", lookNVIDIA)))
	require.Equal(t, "void\n", r.exec(t, pod, "b", lookNVIDIA))
	require.Equal(t, "libvgpu\n", r.exec(t, pod, "a", "cat $(cat /etc/ld.so.preload)"))
	require.Regexp(t, `libvgpu\.so \S+ ro,`, r.exec(t, pod, "a", "cat /proc/mounts"))
	require.NotRegexp(t, `libvgpu\.so .*noexec`, r.exec(t, pod, "a", "cat /proc/mounts"))
	r.requireHealthy()
	r.delete(t, pod)
}
