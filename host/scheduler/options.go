// Package scheduler is kube-scheduler with Inlay compiled in. [NewCommand] is the daemon; [Run] is the same
// scheduler on a client of the caller's, without leader election or a secure port.
package scheduler

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/core"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/kube/metricsport"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
)

// DefaultName is the schedulerName that Inlay serves.
const DefaultName = "inlay"

const (
	defaultMaxWrites    = 32
	defaultReclaimRate  = 10
	defaultMoveRate     = 20
	defaultLockTimeout  = 5 * time.Minute
	defaultGroupTimeout = time.Minute

	mostReclaimRate = 1e6
)

// Options configures a scheduler. The zero value is usable.
type Options struct {
	// Name is the schedulerName served, unless a configuration file names its profiles. Aliases are served too.
	Name    string
	Aliases []string

	// Plugins are Wasm modules, written as for --plugin. One with the device or quota role replaces the built-in.
	Plugins []string
	// PolicyConfig is the device plugin's JSON configuration.
	PolicyConfig string
	// Policy, NodePolicy and CardPolicy set that configuration's keys of the same names.
	Policy, NodePolicy, CardPolicy string
	// QueuePolicy is the built-in policy on who runs next: fair, the default, fifo or greedy.
	QueuePolicy string
	// CacheDir keeps compiled modules between runs.
	CacheDir string
	// runtime lets schedulers that start one after another share compiled modules.
	runtime *sandbox.Runtime

	// CustomResources is how Run reaches ElasticQuotas and Inlay's own resources. Without it there are none.
	CustomResources dynamic.Interface

	// QuotaGates are Koordinator's feature gates for quotas, as in "MultiQuotaTree=true".
	QuotaGates string
	// QuotaReclaim is off, preview or on, the default. A pod waits for QuotaReclaimDelay before lent capacity is taken
	// back for it, by at most QuotaReclaimRate evictions a second.
	QuotaReclaim      string
	QuotaReclaimDelay time.Duration
	QuotaReclaimRate  float64
	// NoQuotaStatus leaves the quota objects as they are.
	NoQuotaStatus bool
	// SystemNamespaces may use the system quota, as Kubernetes' own may.
	SystemNamespaces []string

	// MoveRate, unless nil, is the most pods that are moved in a minute to gather free cards.
	MoveRate *int

	// GroupTimeout is how long a workload waits at least before room is kept for it, and how long a group may run with too few members.
	GroupTimeout time.Duration

	// DeviceConfigFile is HAMi's device configuration. It overrides the names below.
	DeviceConfigFile             string
	DCUName, DCUMemory, DCUCores string
	// NodeSelector is a label selector for the nodes whose cards Inlay hands out.
	NodeSelector string
	// NodeLockTimeout is how long a node may take over one pod before the next goes ahead.
	NodeLockTimeout time.Duration
	// MaxWrites bounds the Bindings in flight.
	MaxWrites int

	// NoEvents turns all events off; SuccessEvents adds HAMi's two for each placed pod.
	NoEvents, SuccessEvents bool
	// Metrics says where HAMi's gauges are served. LegacyMetrics adds their old names.
	Metrics       metricsport.Options
	LegacyMetrics bool
	// FilterAddress serves the dry-run /filter route.
	FilterAddress string
}

func (o *Options) addFlags(flags *pflag.FlagSet) {
	cacheDir, err := os.UserCacheDir()
	if err == nil {
		cacheDir = filepath.Join(cacheDir, "inlay", "wasm")
	}
	flags.StringVar(&o.Name, "scheduler-name", DefaultName, "The schedulerName to serve, unless --config names its profiles.")
	flags.StringSliceVar(&o.Aliases, "scheduler-alias", nil, "Further schedulerNames to serve like the first, such as hami-scheduler.")
	flags.StringArrayVar(&o.Plugins, "plugin", nil, "A Wasm module to load, and to swap whenever it changes, as "+pluginfile.Syntax+
		"; repeatable. One with the device or quota role replaces the built-in, and one with the queue role amends it.")
	flags.StringVar(&o.Policy, "policy", "", "The packing policy: pack (the default), fgd, bestfit, binpack, spread or random.")
	flags.StringVar(&o.QueuePolicy, "queue-policy", "fair", "Who runs next: fair, fifo (strictly in order) or greedy (in order, passing over what does not fit).")
	flags.StringVar(&o.PolicyConfig, "policy-config", "", "The device plugin's configuration, as JSON.")
	flags.StringVar(&o.NodePolicy, "node-scheduler-policy", "", "Choose nodes as HAMi does: binpack or spread.")
	flags.StringVar(&o.CardPolicy, "gpu-scheduler-policy", "", "Choose cards as HAMi does: binpack, spread, numa, mutex or topology-aware.")
	flags.StringVar(&o.CacheDir, "plugin-cache-dir", cacheDir, "Where pulled and compiled modules are kept between runs; empty for nowhere.")
	flags.StringVar(&o.QuotaReclaim, "quota-reclaim", string(core.On), "Whether a quota under its min takes back what it has lent: off, preview or on.")
	flags.DurationVar(&o.QuotaReclaimDelay, "quota-reclaim-delay", 0, "How long a pod waits before borrowers are evicted for it.")
	flags.Float64Var(&o.QuotaReclaimRate, "quota-reclaim-rate", defaultReclaimRate, "The most borrowers evicted in a second.")
	o.MoveRate = flags.Int("move-rate", defaultMoveRate, "The most pods moved in a minute to gather free cards for waiting workloads; 0 for none.")
	flags.BoolVar(&o.NoQuotaStatus, "no-quota-status", false, "Enforce quotas, but write none, for as long as Koordinator does.")
	flags.StringSliceVar(&o.SystemNamespaces, "system-namespaces", nil, "Namespaces whose pods may use the system quota, besides Kubernetes' own and the quota's.")
	flags.DurationVar(&o.GroupTimeout, "group-timeout", defaultGroupTimeout,
		"How long a pod or group waits at least before room is kept for it, and how long a group may run with too few members.")
	flags.StringVar(&o.DeviceConfigFile, "device-config-file", "", "HAMi's device configuration: resource names, defaults and further vendors.")
	flags.StringVar(&o.DCUName, "dcu-name", "", "The DCU count resource (default hygon.com/dcunum).")
	flags.StringVar(&o.DCUMemory, "dcu-memory", "", "The DCU memory resource (default hygon.com/dcumem).")
	flags.StringVar(&o.DCUCores, "dcu-cores", "", "The DCU core resource (default hygon.com/dcucores).")
	flags.StringVar(&o.NodeSelector, "node-label-selector", "", "Hand out cards only on nodes with these labels.")
	flags.DurationVar(&o.NodeLockTimeout, "node-lock-timeout", defaultLockTimeout, "How long a node may take over one pod before the next goes ahead.")
	flags.IntVar(&o.MaxWrites, "max-writes", defaultMaxWrites, "The most Bindings in flight.")
	flags.BoolVar(&o.NoEvents, "no-events", false, "Write no events.")
	flags.BoolVar(&o.SuccessEvents, "success-events", false, "Also write HAMi's FilteringSucceed and BindingSucceed events.")
	o.Metrics.AddFlags(flags, ":9395")
	flags.BoolVar(&o.LegacyMetrics, "legacy-metrics", false, "Also serve HAMi's gauges under their old names.")
	flags.StringVar(&o.FilterAddress, "filter-bind-address", "", "Where to serve the dry-run POST /filter, unauthenticated.")
}

func (o *Options) complete() error {
	if o.MaxWrites < 0 || o.NodeLockTimeout < 0 {
		return fmt.Errorf("--max-writes is %d and --node-lock-timeout is %v, but neither may be negative", o.MaxWrites, o.NodeLockTimeout)
	}
	if o.GroupTimeout < 0 {
		return fmt.Errorf("--group-timeout is %v, but may not be negative", o.GroupTimeout)
	}
	o.GroupTimeout = cmp.Or(o.GroupTimeout, defaultGroupTimeout)
	o.MoveRate = cmp.Or(o.MoveRate, new(defaultMoveRate))
	if *o.MoveRate < 0 {
		return fmt.Errorf("--move-rate is %d, but may not be negative", *o.MoveRate)
	}
	o.QueuePolicy = cmp.Or(o.QueuePolicy, "fair")
	if !slices.Contains([]string{"fair", "fifo", "greedy"}, o.QueuePolicy) {
		return fmt.Errorf("--queue-policy is %.20q; write fair, fifo or greedy", o.QueuePolicy)
	}
	o.QuotaReclaim = cmp.Or(o.QuotaReclaim, string(core.On))
	if !slices.Contains([]core.ReclaimMode{core.Off, core.Preview, core.On}, core.ReclaimMode(o.QuotaReclaim)) {
		return fmt.Errorf("--quota-reclaim is %.20q; write off, preview or on", o.QuotaReclaim)
	}
	if o.QuotaReclaimDelay < 0 || !(o.QuotaReclaimRate >= 0 && o.QuotaReclaimRate <= mostReclaimRate) {
		return fmt.Errorf("--quota-reclaim-delay is %v and --quota-reclaim-rate is %g, but neither may be negative, nor the rate above a million",
			o.QuotaReclaimDelay, o.QuotaReclaimRate)
	}
	if err := elasticquota.CheckSystemNamespaces(o.SystemNamespaces); err != nil {
		return err
	}
	o.QuotaReclaimRate = cmp.Or(o.QuotaReclaimRate, defaultReclaimRate)
	o.Name = cmp.Or(o.Name, DefaultName)
	o.MaxWrites = cmp.Or(o.MaxWrites, defaultMaxWrites)
	o.NodeLockTimeout = cmp.Or(o.NodeLockTimeout, defaultLockTimeout)
	return nil
}

func (o *Options) vendors() (hami.Vendors, error) {
	vendors := hami.DefaultVendors()
	dcu := vendors.Find(string(hal.DCU))
	dcu.Count = cmp.Or(corev1.ResourceName(o.DCUName), dcu.Count)
	dcu.Memory = cmp.Or(corev1.ResourceName(o.DCUMemory), dcu.Memory)
	dcu.Cores = cmp.Or(corev1.ResourceName(o.DCUCores), dcu.Cores)
	if o.DeviceConfigFile != "" {
		return vendors.WithConfigFile(o.DeviceConfigFile)
	}
	return vendors, vendors.Validate()
}

func (o *Options) queueConfig() []byte {
	return fmt.Appendf(nil, `{"policy":%q,"patienceSeconds":%.0f}`, o.QueuePolicy, math.Ceil(o.GroupTimeout.Seconds()))
}

// policyConfig returns nil if nothing is set, since a user's device plugin may take no configuration.
func (o *Options) policyConfig() ([]byte, error) {
	config := map[string]json.RawMessage{}
	if o.PolicyConfig != "" {
		if err := json.Unmarshal([]byte(o.PolicyConfig), &config); err != nil || config == nil {
			return nil, fmt.Errorf("--policy-config is %.60q, which is not a JSON object", o.PolicyConfig)
		}
	}
	for key, value := range map[string]string{"policy": o.Policy, "nodePolicy": o.NodePolicy, "cardPolicy": o.CardPolicy} {
		if value != "" {
			config[key], _ = json.Marshal(value) // Strings always encode.
		}
	}
	if len(config) == 0 {
		return nil, nil
	}
	return json.Marshal(config)
}
