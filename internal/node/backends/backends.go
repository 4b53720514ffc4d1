// Package backends opens a hardware backend by name, for the agent and for `inlay devices`.
package backends

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/amd"
	"github.com/inlay-scheduler/inlay/hal/dcu"
	"github.com/inlay-scheduler/inlay/hal/fake"
	"github.com/inlay-scheduler/inlay/hal/nvidia"
)

const (
	defaultFakeCard = "MI210"
	maxFakeCards    = 64
)

// A Backend lists devices and measures them.
type Backend interface {
	hal.Backend
	hal.Meter
}

// Options chooses a backend. A zero field means its flag's default.
type Options struct {
	Backend   string
	SysfsRoot string
	// HostRoot stands for the machine's /, in which the vendors' libraries are then looked for first.
	HostRoot string
	Timeout  time.Duration

	AMDLibrary, DCULibraries, NVIDIALibrary string
	IgnoredXIDs                             []uint

	FakeCard, FakeScript string
	FakeCount            int
	// Machine makes fake ids differ between nodes. It has no flag, and defaults to the host's name.
	Machine string
	// Warn, if set, hears about a vendor whose cards cannot be used, when that is no error.
	Warn func(error)
}

// AddFlags binds the options to flags.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Backend, "backend", "auto", "the hardware to read: auto, amd, dcu, nvidia or fake")
	flags.StringVar(&o.SysfsRoot, "sysfs-root", "/sys", "the `folder` that stands for /sys")
	flags.StringVar(&o.HostRoot, "host-root", "", "in a container, the `folder` where the machine's / is mounted")
	flags.DurationVar(&o.Timeout, "driver-timeout", hal.DefaultTimeout, "how long the driver may take to answer before its card counts as unhealthy")
	flags.StringVar(&o.AMDLibrary, "amd-library", "", "the `path` of libamd_smi.so, tried before the usual places, or none to read sysfs alone")
	flags.StringVar(&o.DCULibraries, "dcu-libraries", "", "the `folder` with Hygon's librocm_smi64.so and libhydmi.so, tried before the usual places, or none to read sysfs alone")
	flags.StringVar(&o.NVIDIALibrary, "nvidia-library", "", "the `path` of libnvidia-ml.so.1, tried before the usual places")
	flags.UintSliceVar(&o.IgnoredXIDs, "nvidia-ignore-xids", nvidia.ApplicationXIDs(), "the XID `errors` that leave an NVIDIA card healthy; 0 for none")
	flags.StringVar(&o.FakeCard, "fake-card", defaultFakeCard, "the `card` that the fake backend imitates")
	flags.IntVar(&o.FakeCount, "fake-count", 0, "the number of fake cards (default: the usual number for the card)")
	flags.StringVar(&o.FakeScript, "fake-script", "", "a YAML `file` of load and faults for the fake cards, followed as it changes")
}

func (o Options) check() error {
	if o.Timeout < 0 {
		return fmt.Errorf("--driver-timeout is %v; use a positive time such as %v", o.Timeout, hal.DefaultTimeout)
	}
	if o.Backend == "fake" {
		return nil
	}
	if info, err := os.Stat(o.SysfsRoot); o.SysfsRoot != "" && (err != nil || !info.IsDir()) {
		return fmt.Errorf("--sysfs-root %q is not a folder; name the one that stands for /sys", o.SysfsRoot)
	}
	if info, err := os.Stat(o.HostRoot); o.HostRoot != "" && (err != nil || !info.IsDir()) {
		return fmt.Errorf("--host-root %q is not a folder; name the one where the machine's / is mounted", o.HostRoot)
	}
	return nil
}

// Open returns the chosen backend. Its error lists every path that was tried, and why each failed.
func (o Options) Open(ctx context.Context) (Backend, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	if o.HostRoot != "" {
		o = o.withHostLibraries()
	}
	var backend hal.Backend
	var err error
	switch o.Backend {
	case "", "auto":
		return o.openAll(ctx)
	case "fake":
		return o.openFake()
	case "amd":
		backend, err = amd.Open(ctx, amd.Options{SysfsRoot: o.SysfsRoot, Library: o.AMDLibrary, Timeout: o.Timeout})
	case "dcu":
		backend, err = dcu.Open(ctx, dcu.Options{SysfsRoot: o.SysfsRoot, Libraries: o.DCULibraries, Timeout: o.Timeout})
	case "nvidia":
		backend, err = nvidia.Open(ctx, nvidia.Options{SysfsRoot: o.SysfsRoot, Library: o.NVIDIALibrary, Timeout: o.Timeout, IgnoredXIDs: o.IgnoredXIDs})
	default:
		err = fmt.Errorf("backend %.40q is unknown; use auto, amd, dcu, nvidia or fake", o.Backend)
	}
	if err != nil {
		return nil, err
	}
	return backend.(Backend), nil
}

func (o Options) openFake() (Backend, error) {
	card, err := hal.FindCard(cmp.Or(o.FakeCard, defaultFakeCard))
	if err != nil {
		return nil, fmt.Errorf("--fake-card: %w", err)
	}
	if o.FakeCount < 0 || o.FakeCount > maxFakeCards {
		return nil, fmt.Errorf("--fake-count is %d; use 1 to %d", o.FakeCount, maxFakeCards)
	}
	host, _ := os.Hostname()
	options := fake.Options{Card: card, Count: cmp.Or(o.FakeCount, card.PerNode), Machine: cmp.Or(o.Machine, host), Timeout: o.Timeout}
	if o.FakeScript != "" {
		options.Script = (&script{path: o.FakeScript, card: card, count: options.Count, now: time.Now}).conditions
		if _, err := options.Script(); err != nil {
			return nil, fmt.Errorf("--fake-script: %w", err)
		}
	}
	return fake.New(options).(Backend), nil
}
