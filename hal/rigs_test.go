package hal_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/node/backends"
	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	// patience is the timeout of tests in which nothing hangs, and the longest wait for a condition.
	patience = time.Minute
	// impatience is the timeout of tests in which something does. A loaded machine may overrun it, so those tests
	// wait for what they expect.
	impatience = 200 * time.Millisecond
)

// A rig is a machine, and the way to make things happen to its cards.
type rig struct {
	backends.Options
	t     *testing.T
	sysfs hwtest.Tree
	lib   *hwtest.StandIn
	card  hal.Card
	// noUnits says that the rig's sources do not count compute units.
	noUnits bool
	// load puts two processes and their heat on a card.
	load func(card int)
	// fail gives a card the fault "lost", "ecc" or "hang", and returns the cure.
	fail func(card int, fault string) (heal func())
	// split makes two devices of a card. It is nil if there are no partitions.
	split func(card int)
}

func newRig(t *testing.T, backend, card string) *rig {
	r := &rig{t: t, sysfs: hwtest.NewTree(t)}
	r.Options = backends.Options{Backend: backend, SysfsRoot: r.sysfs.Root, Timeout: patience, AMDLibrary: hal.NoLibrary, DCULibraries: hal.NoLibrary}
	var err error
	r.card, err = hal.FindCard(card)
	require.NoError(t, err)
	return r
}

func fakeRig(t *testing.T, cards int) *rig {
	r := newRig(t, "fake", "MI300X")
	r.FakeCard, r.FakeCount, r.FakeScript = r.card.Name, cards, filepath.Join(r.sysfs.Root, "script")
	script := func(card int, condition string) {
		r.sysfs.Write(".", "script", fmt.Sprintf("{version: 1, steps: [{cards: %d, %s}]}", card, condition))
	}
	heal := func() { script(0, "after: 0s") }
	heal()
	r.load = func(card int) {
		script(card, "utilization: 70, celsius: 61, watts: 250, processes: [{pid: 200, memoryMiB: 1024}, {pid: 100, memoryMiB: 2048}]")
	}
	r.fail = func(card int, fault string) func() { script(card, "fault: "+fault); return heal }
	r.split = func(card int) { script(card, "partitions: 2") }
	return r
}

// sysfsRig has no library.
func sysfsRig(t *testing.T, backend, card string, cards int) *rig {
	r := newRig(t, backend, card)
	tree := r.sysfs
	for i := range cards {
		tree.AddCard(i, card)
	}
	r.load = func(i int) {
		tree.Write(hwtest.Folder(i), "mem_info_vram_used", fmt.Sprint(3072<<20), "gpu_busy_percent", "70",
			"hwmon/hwmon3/temp2_input", "61000", "hwmon/hwmon3/power1_input", "250000000")
		own := "/vram_" + hwtest.GPUID(i, 0)
		tree.Write("class/kfd/kfd/proc", "200"+own, fmt.Sprint(1024<<20), "100"+own, fmt.Sprint(2048<<20), "100/vram_"+hwtest.GPUID(0, 0), "0")
	}
	r.fail = func(i int, fault string) func() {
		switch fault {
		case "lost":
			tree.Remove(".", hwtest.Folder(i), hwtest.Node(i, 0))
		case "ecc":
			tree.Write(hwtest.Folder(i), "ras/umc_err_count", "ue: 1\nce: 5")
		case "hang":
			return jam(t, filepath.Join(tree.Root, hwtest.Folder(i), "ras/gfx_err_count"))
		}
		return func() { tree.AddCard(i, card) }
	}
	if backend == "amd" {
		r.split = func(i int) { tree.Partition(i, card, 2) }
	}
	return r
}

// jam makes a file whose readers block.
func jam(t *testing.T, path string) (free func()) {
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	free = func() { _, _ = os.Remove(path), pipe.Close() }
	t.Cleanup(free)
	return free
}

// use makes things happen through a stand-in as well. lost is the status of a card that is gone.
func (r *rig) use(lib *hwtest.StandIn, lost string) *rig {
	r.lib = lib
	load := r.load
	r.load = func(i int) {
		if load != nil {
			load(i)
		}
		lib.Set(i, "used", fmt.Sprint(3072<<20), "busy", "70", "celsius", "61", "watts", "250", "processes", fmt.Sprint("200 ", 1024<<20, " 100 ", 2048<<20))
	}
	r.fail = func(i int, fault string) func() {
		file := map[string][]string{"lost": {"status", lost}, "ecc": {"uncorrected", "1"}, "hang": {"hang", ""}}[fault]
		lib.Set(i, file...)
		return func() { lib.Clear(i, file[0]) }
	}
	return r
}

func (r *rig) withAMD(release, cards int) *rig {
	r.use(hwtest.AMD(r.t, release, cards), "14")
	r.AMDLibrary = r.lib.Path
	split := r.split
	r.split = func(i int) {
		r.lib.Set(i, "partitions", "2")
		if split != nil {
			split(i)
		}
	}
	return r
}

func (r *rig) withDCU(release, cards int) *rig {
	r.use(hwtest.DCU(r.t, release, cards), "3")
	r.DCULibraries = filepath.Dir(r.lib.Path)
	return r
}

// amdRig and dcuRig have nothing in sysfs, so every fact must come through the binding.
func amdRig(t *testing.T, release, cards int) *rig {
	r := newRig(t, "amd", "MI300X").withAMD(release, cards)
	r.noUnits = release < 2407
	return r
}

func dcuRig(t *testing.T, release, cards int) *rig {
	return newRig(t, "dcu", "K100_AI").withDCU(release, cards)
}

func hasNVML() bool {
	info, _ := debug.ReadBuildInfo()
	return runtime.GOOS == "linux" && slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"})
}

func nvidiaRig(t *testing.T, cards int, flags ...string) *rig {
	if !hasNVML() {
		testkit.Lacks(t, "Linux and cgo")
	}
	r := newRig(t, "nvidia", "H100").use(hwtest.NVIDIA(t, cards, flags...), "15")
	r.NVIDIALibrary = r.lib.Path
	for i := range cards {
		r.sysfs.Write(hwtest.Folder(i), "numa_node", fmt.Sprint(i/4))
	}
	r.split = func(i int) { r.lib.Set(i, "mig", "3.3") }
	return r
}

// A session is a rig's open backend.
type session struct {
	backends.Backend
	t *testing.T
}

func (r *rig) open() session {
	r.t.Helper()
	backend, err := r.Open(r.t.Context())
	for deadline := time.Now().Add(patience); err != nil && r.Timeout < patience && time.Now().Before(deadline); {
		backend, err = r.Open(r.t.Context())
	}
	require.NoError(r.t, err)
	r.t.Cleanup(func() { require.NoError(r.t, backend.Close()) })
	return session{backend, r.t}
}

func (r *rig) refusal() error {
	r.t.Helper()
	_, err := r.Open(r.t.Context())
	require.Error(r.t, err)
	return err
}

func (s session) devices() []hal.Device {
	s.t.Helper()
	devices, err := s.Devices(s.t.Context())
	require.NoError(s.t, err)
	return devices
}

func (s session) usages() map[string]hal.Usage {
	s.t.Helper()
	usage, err := s.Usage(s.t.Context())
	require.NoError(s.t, err)
	return usage
}

func (s session) usage(device int) hal.Usage {
	s.t.Helper()
	id := s.devices()[device].ID
	return s.usages()[id]
}

// await returns the devices once their health is as in the pattern, which has + for healthy and - for not.
func (s session) await(pattern string) []hal.Device {
	s.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		devices := s.devices()
		if health(devices) == pattern {
			return devices
		}
		require.False(s.t, time.Now().After(deadline), "health is %s, not %s", health(devices), pattern)
	}
}

func health(devices []hal.Device) string {
	return strings.Join(each(devices, func(d hal.Device) string { return map[bool]string{true: "+", false: "-"}[d.Healthy] }), "")
}

func ids(devices []hal.Device) []string {
	return each(devices, func(d hal.Device) string { return d.ID })
}

func each[T any](devices []hal.Device, f func(hal.Device) T) []T {
	values := make([]T, len(devices))
	for i, device := range devices {
		values[i] = f(device)
	}
	return values
}
