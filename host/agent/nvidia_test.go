package agent

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/node/backends"
	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

type fakeContainerd struct {
	cri.UnimplementedRuntimeServiceServer
	config string
}

func (c fakeContainerd) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	return &cri.StatusResponse{Info: map[string]string{"config": c.config}}, nil
}

// runtime gives the node a container runtime. If it has handlers it answers as containerd, and the first is its default.
func (r *rig) runtime(version string, cdi bool, handlers ...string) {
	node := r.node()
	node.Status.NodeInfo.ContainerRuntimeVersion = version
	_, err := r.client.CoreV1().Nodes().UpdateStatus(r.t.Context(), node, metav1.UpdateOptions{})
	require.NoError(r.t, err)
	if handlers == nil {
		return
	}
	var entries []string
	for _, handler := range handlers {
		binary := map[string]string{"nvidia": "/usr/bin/nvidia-container-runtime"}[handler]
		entries = append(entries, fmt.Sprintf(`%q: {"options": {"BinaryName": %q}}`, handler, binary))
	}
	dir := filepath.Dir(r.write("host/run/containerd/state", ""))
	listener, err := net.Listen("unix", filepath.Join(dir, "containerd.sock"))
	require.NoError(r.t, err)
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, fakeContainerd{config: fmt.Sprintf(
		`{"enableCDI": %t, "containerd": {"defaultRuntimeName": %q, "runtimes": {%s}}}`, cdi, handlers[0], strings.Join(entries, ","))})
	go func() { _ = server.Serve(listener) }()
	r.t.Cleanup(server.Stop)
}

// secondCard is the id of the second fake A10 of the node.
func secondCard(t *testing.T) string {
	backend, err := backends.Options{Backend: "fake", FakeCard: "A10", FakeCount: 2, Machine: nodeName}.Open(t.Context())
	require.NoError(t, err)
	defer backend.Close()
	devices, err := backend.Devices(t.Context())
	require.NoError(t, err)
	return devices[1].ID
}

// spec writes a CDI spec that mounts a driver's library, of which the node has version 2.
func (r *rig) spec(path, kind, device string, version int) {
	r.write("host/usr/lib/libcuda.so.2", "")
	r.write("host"+path, fmt.Sprintf(`{"cdiVersion": "0.5.0", "kind": %q,
		"devices": [{"name": %q, "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia0"}, {"path": "/dev/nvidia1"}]}}],
		"containerEdits": {"mounts": [{"hostPath": "/usr/lib/libcuda.so.%d", "containerPath": "/usr/lib/libcuda.so.1"}]}}`, kind, device, version))
}

const wholeSecondCard = "$1,NVIDIA,23028,100:;"

func TestTheStrategyIsOneThatWorksOnTheNode(t *testing.T) {
	id := secondCard(t)
	const mountsAccepted = "accept-nvidia-visible-devices-as-volume-mounts = true\n"
	type outcome struct {
		strategy, variable, cdi string
		mounts                  map[string]string
	}
	byVariable := outcome{strategy: "envvar", variable: id}
	byMounts := outcome{strategy: "volume-mounts", variable: "/var/run/nvidia-container-devices", mounts: map[string]string{"/var/run/nvidia-container-devices/" + id: "/dev/null ro"}}
	byCDI := func(kind string) outcome { return outcome{strategy: "cdi-cri", variable: "void", cdi: kind + "=" + id} }
	for name, c := range map[string]struct {
		prepare func(*rig)
		want    outcome
	}{
		"NVIDIA's runtime is the default": {func(r *rig) {
			r.runtime("containerd://2.1.0", true, "nvidia", "runc")
			r.write("host/etc/nvidia-container-runtime/config.toml", "#"+mountsAccepted)
		}, byVariable},
		"it takes mounts, as on Bottlerocket": {func(r *rig) {
			r.runtime("containerd://1.7.27+bottlerocket", false, "nvidia")
			r.write("host/etc/nvidia-container-runtime/config.toml", mountsAccepted)
		}, byMounts},
		"the toolkit's spec names the card": {func(r *rig) {
			r.runtime("containerd://1.7.27", true, "nvidia")
			r.spec("/etc/cdi/nvidia.json", "nvidia.com/gpu", id, 2)
		}, byCDI("nvidia.com/gpu")},
		"it only numbers the cards": {func(r *rig) {
			r.runtime("cri-o://1.33.0", false)
			r.spec("/etc/cdi/nvidia.yaml", "nvidia.com/gpu", "1", 2)
		}, byCDI("inlay.dev/gpu")},
		"the GPU Operator has only its management spec": {func(r *rig) {
			r.runtime("containerd://2.1.0", true, "runc", "nvidia")
			r.spec("/var/run/cdi/management.nvidia.com-gpu.yaml", "management.nvidia.com/gpu", "all", 2)
		}, byCDI("inlay.dev/gpu")},
		"containerd has CDI off": {func(r *rig) {
			r.runtime("containerd://2.1.0", false, "nvidia")
			r.spec("/etc/cdi/nvidia.yaml", "nvidia.com/gpu", id, 2)
		}, byVariable},
		"the spec is of an earlier driver": {func(r *rig) {
			r.runtime("containerd://2.1.0", true, "nvidia")
			r.spec("/etc/cdi/nvidia.yaml", "nvidia.com/gpu", id, 1)
		}, byVariable},
		"GKE": {func(r *rig) {
			r.runtime("containerd://2.0.6", true, "runc")
			r.write("host/home/kubernetes/bin/nvidia/lib64/libcuda.so.1", "")
		}, outcome{strategy: "driver-mount", variable: "void", mounts: map[string]string{"/usr/local/nvidia": "/home/kubernetes/bin/nvidia ro"}}},
		"the flag decides": {func(r *rig) {
			r.runtime("containerd://2.1.0", true, "runc")
			r.spec("/etc/cdi/nvidia.yaml", "nvidia.com/gpu", id, 2)
			r.options.DeviceListStrategy = "volume-mounts"
		}, byMounts},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "A10")
			c.prepare(r)
			answer := r.start().admit(Pod("p", GPU(1, 0, -1)), wholeSecondCard)[0]
			got := outcome{strategy: r.status().NVIDIA.Strategy, variable: answer.Envs["NVIDIA_VISIBLE_DEVICES"]}
			for _, device := range answer.CdiDevices {
				got.cdi += device.Name
			}
			if len(answer.Mounts) > 0 {
				got.mounts = mounts(answer)
			}
			require.Equal(t, c.want, got)
			if got.cdi == "" {
				require.Equal(t, []string{"/dev/nvidiactl rw", "/dev/nvidia-uvm rw", "/dev/nvidia-uvm-tools rw", "/dev/nvidia-modeset rw", "/dev/nvidia1 rw"}, files(answer))
			}
		})
	}
}

func TestCardsWaitUntilSomethingCanPassThem(t *testing.T) {
	r := newRig(t, "A10")
	r.runtime("containerd://2.1.0", true, "runc")
	r.start().awaitHealth(false, false)
	require.Len(t, r.status().Problems, 1)
	require.Contains(t, r.status().Problems[0], "containerd has no handler for NVIDIA's runtime, and no CDI spec in /etc/cdi or /var/run/cdi")
	r.spec("/var/run/cdi/management.nvidia.com-gpu.yaml", "management.nvidia.com/gpu", "all", 2)
	r.awaitHealth(true, true)
	require.Equal(t, agentstatus.Status{Devices: 2, NVIDIA: &agentstatus.NVIDIA{Strategy: "cdi-cri"}}, r.status())
}

func TestAContainerThatWouldNotSeeJustItsCardsIsRefused(t *testing.T) {
	r := newRig(t, "A10")
	r.runtime("containerd://1.7.27-k3s1", false, "runc", "nvidia")
	require.Equal(t, "nvidia", r.start().status().NVIDIA.RuntimeHandler)
	r.refuse(Pod("classless", GPU(1, 0, -1)), wholeSecondCard, 1, "only the runtime handler nvidia adds NVIDIA's driver")
	greedy, good := Pod("greedy", GPU(1, 0, -1)), Pod("good", GPU(1, 0, -1))
	greedy.Spec.RuntimeClassName, good.Spec.RuntimeClassName = new("nvidia"), new("nvidia")
	greedy.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "all"}}
	r.refuse(greedy, wholeSecondCard, 1, "its own NVIDIA_VISIBLE_DEVICES would replace the cards")
	r.admit(good, wholeSecondCard)
}

func TestTheNewestLibraryIsMountedUnderThePlainName(t *testing.T) {
	r := newRig(t, "A10")
	r.write("vgpu/ld.so.preload", "/usr/local/vgpu/libvgpu.so\n")
	r.start()
	plain := filepath.Join(r.dir, "vgpu/libvgpu.so")
	for i, step := range [][]string{
		{"vgpu/libvgpu.so.v2.5.0"},
		{"vgpu/libvgpu.so.v2.10.1", "vgpu/libvgpu.so.v2.9.0", "vgpu/libvgpu.so", "vgpu/libvgpu.so.bak", "vgpu/libvgpu.so.v3.0.0/folder"},
		{"lib/libvgpu.so"}, // The chart's.
	} {
		for _, name := range step {
			r.write(name, "")
		}
		want := filepath.Join(r.dir, step[0])
		r.eventually(want+" is found", func() bool { return r.status().NVIDIA.Library == want })
		require.False(t, r.vendor.Describe(r.cards()[0]).WholeOnly)
		got := r.admit(Pod(fmt.Sprint("p", i), GPU(1, 100, 10)), "$0,NVIDIA,100,10:;")[0]
		require.Equal(t, want+" ro", mounts(got)[plain])
	}
	require.Equal(t, plain+"\n", r.read(r.dir, "vgpu/ld.so.preload"))
}

// The node has no /usr/local, and gets its card and then the GPU Operator's driver container while the agent runs.
func TestTheAgentWaitsForCardsAndForTheirDriver(t *testing.T) {
	nvml, sysfs := hwtest.NVIDIA(t, 1), hwtest.NewTree(t)
	r := newSerialRig(t, "H100")
	root := filepath.Join(r.dir, "host")
	r.write("host"+r.dir+"/lib/libvgpu.so", "")
	r.write("host/dev/nvidia-modeset", "")
	r.options.Hardware = backends.Options{Backend: "nvidia", SysfsRoot: sysfs.Root, HostRoot: root}
	running := r.launch()
	r.eventually("the agent reports no cards", func() bool { running(); return r.status().Devices == 0 })
	require.Empty(t, r.status().Problems)

	sysfs.Write(hwtest.Folder(0), "vendor", "0x10de", "class", "0x030200")
	r.eventually("it misses the driver", func() bool { running(); return len(r.status().Problems) == 1 })
	require.Contains(t, r.status().Problems[0], "cannot use the cards at 0000:a0:00.0; install their driver")

	const driver = "/run/nvidia/driver"
	r.write("host"+driver+"/dev/nvidiactl", "")
	r.write("host"+driver+"/dev/nvidia7", "")
	library := r.write("host"+driver+"/usr/lib64/libnvidia-ml.so.580.1", r.read(nvml.Path))
	require.NoError(t, os.Symlink("/usr/lib64/libnvidia-ml.so.580.1", filepath.Join(filepath.Dir(library), "libnvidia-ml.so.1")))
	r.eventually("it finds the card", func() bool { running(); return r.status().Devices == 1 })
	r.awaitHealth(true)
	require.Empty(t, r.status().Problems)

	pod := Pod("p", GPU(1, 100, 10))
	got := r.admit(pod, "$0,NVIDIA,100,10:;")[0]
	var sources []string
	for _, file := range got.Devices {
		sources = append(sources, file.HostPath)
	}
	require.Equal(t, []string{driver + "/dev/nvidiactl", "/dev/nvidia-modeset", driver + "/dev/nvidia7"}, sources)
	own := r.dir + "/vgpu/containers/" + string(pod.UID) + "_a"
	require.Equal(t, map[string]string{
		r.dir + "/vgpu": own, r.dir + "/vgpu/libvgpu.so": r.dir + "/lib/libvgpu.so ro",
		"/tmp/vgpulock": "/tmp/vgpulock", "/etc/ld.so.preload": r.dir + "/vgpu/ld.so.preload ro",
	}, mounts(got))
	require.DirExists(t, root+own)
	require.NoDirExists(t, root+"/usr/local")
}
