package devicelist

import (
	"context"
	"encoding/json"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/inlay-scheduler/inlay/host/agent/internal/kubelet"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// A runtime is what the node's container runtime can do for NVIDIA's cards.
type runtime struct {
	cdi      bool
	specDirs []string
	// known is set if its handlers are. Only containerd shows them.
	known                       bool
	nvidiaHandler, nvidiaBinary string
	nvidiaIsDefault             bool
}

// containerdConfig is part of what `crictl info` prints.
type containerdConfig struct {
	Containerd struct {
		DefaultRuntimeName string
		Runtimes           map[string]struct{ Options struct{ BinaryName string } }
	}
	EnableCDI   *bool
	CDISpecDirs []string
}

func (n *Node) runtime(ctx context.Context, version string) runtime {
	name, release, _ := strings.Cut(version, "://")
	r := runtime{
		cdi:      name == "cri-o" || name == "containerd" && !strings.HasPrefix(strings.TrimPrefix(release, "v"), "1."),
		specDirs: []string{"/etc/cdi", "/var/run/cdi"},
	}
	// Under another runtime, a containerd that answers is not the kubelet's.
	if name == "containerd" {
		n.askContainerd(ctx)
	}
	config := n.containerd
	if config == nil {
		return r
	}
	r.known = true
	if config.EnableCDI != nil {
		r.cdi = *config.EnableCDI
	}
	if len(config.CDISpecDirs) > 0 {
		r.specDirs = config.CDISpecDirs
	}
	handlers, standard := config.Containerd.Runtimes, config.Containerd.DefaultRuntimeName
	for _, handler := range append([]string{standard}, slices.Sorted(maps.Keys(handlers))...) {
		binary := handlers[handler].Options.BinaryName
		if strings.HasPrefix(handler, "nvidia") || strings.HasPrefix(filepath.Base(binary), "nvidia") {
			r.nvidiaHandler, r.nvidiaBinary, r.nvidiaIsDefault = handler, binary, handler == standard
			break
		}
	}
	return r
}

// LacksCDI reports whether the runtime is known to ignore CDI devices.
func (n *Node) LacksCDI(ctx context.Context, runtimeVersion string) bool {
	if r := n.runtime(ctx, runtimeVersion); r.known {
		return !r.cdi
	}
	name, release, _ := strings.Cut(runtimeVersion, "://")
	parsed, err := utilversion.ParseGeneric(release)
	return name == "containerd" && err == nil && parsed.LessThan(utilversion.MajorMinor(1, 7))
}

func (n *Node) askContainerd(ctx context.Context) {
	sockets := kubelet.RuntimeSockets
	if n.RuntimeEndpoint != "" {
		sockets = []string{strings.TrimPrefix(n.RuntimeEndpoint, "unix://")}
	}
	for _, socket := range sockets {
		if !n.Root.Has(socket) {
			continue
		}
		var config containerdConfig
		text, err := kubelet.RuntimeConfig(ctx, n.Root.Local(socket))
		if err == nil && json.Unmarshal([]byte(text), &config) == nil && config.Containerd.DefaultRuntimeName != "" {
			n.containerd = &config
			return
		}
	}
}

var acceptsMounts = regexp.MustCompile(`(?m)^\s*accept-nvidia-visible-devices-as-volume-mounts\s*=\s*true\b`)

// toolkitStrategy prefers mounts where NVIDIA's runtime takes them, because they overrule a pod's own variable.
func (n *Node) toolkitStrategy(binary string) Strategy {
	// The GPU Operator keeps the file beside the runtime.
	const file = "nvidia-container-runtime/config.toml"
	for _, dir := range []string{filepath.Join("/", filepath.Dir(binary), ".config"), "/usr/local/nvidia/toolkit/.config", "/etc"} {
		config, err := configfile.ReadFile(n.Root.Local(filepath.Join(dir, file)), 1<<20)
		if err != nil {
			continue
		}
		if acceptsMounts.Match(config) {
			return VolumeMounts
		}
		break
	}
	return EnvVar
}
