package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/containerspec"
	"github.com/inlay-scheduler/inlay/host/agent/internal/devicelist"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/host/agent/internal/settings"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/kube/metricsport"
	"github.com/inlay-scheduler/inlay/internal/node/backends"
	"github.com/inlay-scheduler/inlay/internal/node/hostfs"
)

const (
	defaultKubeletDir = "/var/lib/kubelet"
	defaultStateDir   = "/var/lib/inlay"
	hamiHookDir       = "/usr/local"
	defaultCDIDir     = "/var/run/cdi"

	single, mixed = "single", "mixed"

	pluginInterface, draInterface = "device-plugin", "dra"
)

// Options configures an agent. A zero field means its flag's default, but for Metrics.
type Options struct {
	NodeName string
	// Hardware chooses the backend.
	Hardware backends.Options

	// Interface is how pods get the cards: "device-plugin" or "dra". CDIDir takes the specs of claims.
	Interface, CDIDir string

	// KubeletDir is the kubelet's root folder. StateDir keeps what must outlive the agent.
	KubeletDir, StateDir string
	// HookDir holds HAMi's vgpu folder, VDevDir the host's vDCU files and DTKDir Hygon's toolkit.
	HookDir, VDevDir, DTKDir string

	// The split count, the scalings and NoCoreLimit are those of HAMi's device plugin. DeviceConfigFile overrides
	// them and DCUName, and NodeConfigFile overrides that.
	SplitCount                       int32
	MemoryScaling, CoreScaling       float64
	NoCoreLimit                      bool
	DCUName                          string
	DeviceConfigFile, NodeConfigFile string
	// AllowUnenforcedShares serves shares that nothing on the node can limit.
	AllowUnenforcedShares bool

	// DeviceListStrategy is how the container runtime is told of NVIDIA's cards.
	DeviceListStrategy string

	// ResourceNaming is "single", or "mixed" to name AMD's resources after their partition modes.
	ResourceNaming string
	// NoLabels leaves AMD's node labels alone.
	NoLabels bool
	// Metrics says where /metrics and /healthz are served.
	Metrics metricsport.Options

	// QoS reads Crane's objects through CustomResources, and is off without.
	QoS             QoSOptions
	CustomResources dynamic.Interface
}

func (o *Options) addFlags(flags *pflag.FlagSet) {
	o.Hardware.AddFlags(flags)
	o.QoS.AddFlags(flags)
	flags.StringVar(&o.NodeName, "node-name", "", "this node's `name` (default: $NODE_NAME, or the host's name)")
	flags.StringVar(&o.Interface, "interface", pluginInterface, "how pods get the cards: device-plugin, or dra for ResourceClaims")
	flags.StringVar(&o.CDIDir, "cdi-dir", defaultCDIDir, "the `folder` in which the container runtime finds the CDI specs of claims")
	flags.StringVar(&o.KubeletDir, "kubelet-dir", defaultKubeletDir, "the kubelet's root `folder`")
	flags.StringVar(&o.StateDir, "state-dir", defaultStateDir, "the `folder` that keeps allocations across restarts")
	flags.StringVar(&o.HookDir, "hook-path", "", "the `folder` that holds HAMi's vgpu folder (default: $HOOK_PATH, or /usr/local, or the state folder if that is read-only)")
	flags.StringVar(&o.VDevDir, "vdev-dir", "", "the `folder` of the host's vDCU files (default /etc/vdev)")
	flags.StringVar(&o.DTKDir, "dtk-dir", "", "the `folder` of Hygon's toolkit (default: $HYGONPATH, or /opt/dtk)")
	flags.Int32Var(&o.SplitCount, "device-split-count", 0, "the most containers on one card (default 10; a DCU takes at most 4)")
	flags.Float64Var(&o.MemoryScaling, "device-memory-scaling", 1, "offer this multiple of an NVIDIA card's memory")
	flags.Float64Var(&o.CoreScaling, "device-cores-scaling", 1, "offer this multiple of an NVIDIA card's cores")
	flags.BoolVar(&o.NoCoreLimit, "disable-core-limit", false, "have HAMi's library limit only memory")
	flags.StringVar(&o.DCUName, "dcu-name", "", "the DCU count `resource` (default hygon.com/dcunum)")
	flags.StringVar(&o.DeviceConfigFile, "device-config-file", "", "HAMi's device configuration `file`, which overrides flags")
	flags.StringVar(&o.NodeConfigFile, "node-config-file", "", "HAMi's `file` of settings for single nodes, config.json, which overrides both")
	flags.BoolVar(&o.AllowUnenforcedShares, "allow-unenforced-shares", false, "serve shares that nothing on the node can limit")
	flags.StringVar(&o.DeviceListStrategy, "device-list-strategy", string(devicelist.Auto), fmt.Sprint("how containers get NVIDIA's cards: one of ", devicelist.Strategies))
	flags.StringVar(&o.ResourceNaming, "resource-naming-strategy", single, "single, or mixed to name AMD's resources after partition modes")
	flags.BoolVar(&o.NoLabels, "no-labels", false, "leave AMD's node labels to AMD's labeller")
	o.Metrics.AddFlags(flags, ":9394")
}

func (o *Options) complete() error {
	const scalings = "use a number from 0.01 to %d"
	o.ResourceNaming, o.DeviceListStrategy = cmp.Or(o.ResourceNaming, single), cmp.Or(o.DeviceListStrategy, string(devicelist.Auto))
	o.Interface, o.CDIDir = cmp.Or(o.Interface, pluginInterface), cmp.Or(o.CDIDir, defaultCDIDir)
	switch {
	case o.Interface != pluginInterface && o.Interface != draInterface:
		return fmt.Errorf("--interface is %.40q; use %s or %s", o.Interface, pluginInterface, draInterface)
	case o.SplitCount < 0 || o.SplitCount > settings.MaxSlots:
		return fmt.Errorf("--device-split-count is %d; use 1 to %d", o.SplitCount, settings.MaxSlots)
	case !settings.ValidScaling(o.MemoryScaling):
		return fmt.Errorf("--device-memory-scaling is %v; "+scalings, o.MemoryScaling, settings.MaxScaling)
	case !settings.ValidScaling(o.CoreScaling):
		return fmt.Errorf("--device-cores-scaling is %v; "+scalings, o.CoreScaling, settings.MaxScaling)
	case o.ResourceNaming != single && o.ResourceNaming != mixed:
		return fmt.Errorf("--resource-naming-strategy is %.40q; use %s or %s", o.ResourceNaming, single, mixed)
	case !slices.Contains(devicelist.Strategies, devicelist.Strategy(o.DeviceListStrategy)):
		return fmt.Errorf("--device-list-strategy is %.40q; use one of %v", o.DeviceListStrategy, devicelist.Strategies)
	}
	host, _ := os.Hostname()
	if o.NodeName = cmp.Or(o.NodeName, os.Getenv("NODE_NAME"), strings.ToLower(host)); o.NodeName == "" {
		return errors.New("the host has no name; give --node-name")
	}
	o.Hardware.Machine = cmp.Or(o.Hardware.Machine, o.NodeName)
	o.KubeletDir, o.StateDir = cmp.Or(o.KubeletDir, defaultKubeletDir), cmp.Or(o.StateDir, defaultStateDir)
	if err := o.completePaths(); err != nil {
		return err
	}
	return o.QoS.Complete()
}

func (o *Options) completePaths() (err error) {
	if o.fake() {
		// The agent deletes files of pods that it does not know, so fake cards stay away from real ones' folders.
		o.HookDir, o.VDevDir = cmp.Or(o.HookDir, o.StateDir), cmp.Or(o.VDevDir, filepath.Join(o.StateDir, "vdev"))
		o.Hardware.HostRoot = cmp.Or(o.Hardware.HostRoot, filepath.Join(o.StateDir, "host"))
	}
	if o.Hardware.HostRoot, err = filepath.Abs(cmp.Or(o.Hardware.HostRoot, "/")); err != nil {
		return err
	}
	o.HookDir, o.VDevDir = cmp.Or(o.HookDir, os.Getenv("HOOK_PATH"), o.defaultHookDir()), cmp.Or(o.VDevDir, "/etc/vdev")
	o.DTKDir = cmp.Or(o.DTKDir, os.Getenv("HYGONPATH"), "/opt/dtk")
	// The kubelet and the container runtime have other working directories.
	for _, dir := range []*string{&o.KubeletDir, &o.StateDir, &o.HookDir, &o.DTKDir} {
		if *dir, err = filepath.Abs(*dir); err != nil {
			return err
		}
	}
	return nil
}

// defaultHookDir is HAMi's, unless that is read-only or missing, as on Container-Optimized OS and Bottlerocket.
func (o *Options) defaultHookDir() string {
	for _, dir := range []string{hamiHookDir + "/vgpu", hamiHookDir} {
		if unix.Access(o.root().Local(dir), unix.W_OK) == nil {
			return hamiHookDir
		}
	}
	return o.StateDir
}

func (o *Options) fake() bool { return o.Hardware.Backend == "fake" }

func (o *Options) root() hostfs.Root { return hostfs.Root(o.Hardware.HostRoot) }

func (o *Options) host() *containerspec.Host {
	host := &containerspec.Host{
		HookDir: o.HookDir, LibraryDirs: []string{filepath.Join(o.StateDir, "lib")}, DTKDir: o.DTKDir, CDIDir: o.CDIDir,
		Fake: o.fake(), Unenforced: o.AllowUnenforcedShares,
	}
	if !o.fake() {
		host.Root = o.root()
	}
	host.VDevDir = host.Root.Local(o.VDevDir)
	return host
}

func (o *Options) nvidiaNode() *devicelist.Node {
	return &devicelist.Node{Root: o.root(), Wanted: devicelist.Strategy(o.DeviceListStrategy), RuntimeEndpoint: o.QoS.RuntimeEndpoint, Fake: o.fake()}
}

func (o *Options) rules() (rules inventory.Rules, err error) {
	rules = inventory.Rules{Vendors: hami.DefaultVendors(), ByPartitionMode: o.ResourceNaming == mixed}
	dcu := rules.Vendors.Find(string(hal.DCU))
	dcu.Count = cmp.Or(corev1.ResourceName(o.DCUName), dcu.Count)
	if o.DeviceConfigFile != "" {
		rules.Vendors, err = rules.Vendors.WithConfigFile(o.DeviceConfigFile)
	} else {
		err = rules.Vendors.Validate()
	}
	if err == nil {
		flags := settings.Sharing{Slots: o.SplitCount, MemoryScaling: o.MemoryScaling, CoreScaling: o.CoreScaling, NoCoreLimit: o.NoCoreLimit}
		rules.Settings, err = settings.Read(flags, rules.Vendors, o.DeviceConfigFile, o.NodeConfigFile)
	}
	return rules, err
}
