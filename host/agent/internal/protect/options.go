package protect

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/inlay-scheduler/inlay/host/agent/internal/kubelet"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
)

const (
	defaultCgroupDir = "/sys/fs/cgroup"
	defaultExcess    = "10%"
)

// Options configures node QoS. A zero field means its flag's default, but for Enabled, Excess and MaxEvictions.
type Options struct {
	// Without Enabled, only what an earlier agent did is undone.
	Enabled  bool
	Interval time.Duration
	// Excess is a percentage, with or without its sign.
	Excess       string
	MaxEvictions int
	// Plugins holds at most one value of --plugin.
	Plugins []string

	RuntimeEndpoint, CgroupDir string
	NoBPF                      bool
}

// AddFlags binds the options to flags. Those that Crane's agent has keep its names.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.Enabled, "qos", true, "follow NodeQOS rules; with --qos=false, only undo what an earlier agent did")
	flags.DurationVar(&o.Interval, "collect-interval", qos.DefaultInterval, "the time between samples for QoS")
	flags.StringVar(&o.Excess, "execute-excess", defaultExcess, "the `percentage` by which QoS overshoots when it closes a gap")
	flags.IntVar(&o.MaxEvictions, "max-evictions", qos.DefaultMaxEvictions, "the most pods that QoS evicts after one sample")
	flags.StringArrayVar(&o.Plugins, "plugin", nil, "a qos plugin in place of the built-in one, as `FILE[,config=FILE]`; swapped when it changes")
	flags.StringVar(&o.RuntimeEndpoint, "runtime-endpoint", "", "the container runtime's `socket` (default: the first of "+strings.Join(kubelet.RuntimeSockets, ", ")+")")
	flags.StringVar(&o.CgroupDir, "cgroup-dir", defaultCgroupDir, "the `folder` with the host's control groups")
	flags.BoolVar(&o.NoBPF, "no-bpf", false, "load no eBPF program, and estimate run-queue latency from the scheduler's statistics")
}

// Complete fills in defaults, and says what is wrong.
func (o *Options) Complete() error {
	const mostEvictions = 1000
	o.Interval, o.CgroupDir = cmp.Or(o.Interval, qos.DefaultInterval), cmp.Or(o.CgroupDir, defaultCgroupDir)
	_, err := o.excess()
	switch {
	case o.Interval < qos.LeastInterval:
		return fmt.Errorf("--collect-interval is %v; use at least %v", o.Interval, qos.LeastInterval)
	case o.MaxEvictions < 0 || o.MaxEvictions > mostEvictions:
		return fmt.Errorf("--max-evictions is %d; use 0 to %d", o.MaxEvictions, mostEvictions)
	case len(o.Plugins) > 1:
		return errors.New("--plugin is given more than once, but an agent runs one qos plugin")
	case len(o.Plugins) > 0 && !o.Enabled:
		return errors.New("--plugin is for QoS, which --qos=false turns off")
	case o.RuntimeEndpoint != "" && !strings.HasPrefix(strings.TrimPrefix(o.RuntimeEndpoint, "unix://"), "/"):
		return fmt.Errorf("--runtime-endpoint is %.80q; write a socket's path, such as unix://%s", o.RuntimeEndpoint, kubelet.RuntimeSockets[0])
	}
	return err
}

func (o *Options) excess() (float64, error) {
	percent, err := strconv.ParseFloat(cmp.Or(strings.TrimSpace(strings.TrimSuffix(o.Excess, "%")), "0"), 64)
	if inRange := percent >= 0 && percent <= 1000; err != nil || !inRange {
		return 0, fmt.Errorf("--execute-excess is %.20q; write a percentage from 0 to 1000, such as %s", o.Excess, defaultExcess)
	}
	return percent / 100, nil
}

func (o *Options) follow(module *qos.Module) error {
	if len(o.Plugins) == 0 {
		return nil
	}
	source, err := pluginfile.Parse(o.Plugins[0])
	if err != nil {
		return err
	}
	return module.Follow(source)
}
