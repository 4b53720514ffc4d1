package hal_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
)

func TestNVMLTraps(t *testing.T) {
	traps := []trap{
		{"the file goes by minor number", nil, files, "[/dev/nvidia7]"},
		{"the address is spelt as in sysfs", []string{"domain", "0xb"}, address, "000b:a0:00.0"},
		{"a card that sysfs lacks", []string{"domain", "0xb"}, numa, "unknown"},
		{"A100 has 64 cores to a unit", []string{"sm", "80", "cores", "6912"}, units, "108"},
		{"A10 has 128", []string{"sm", "86", "cores", "9216"}, units, "72"},
		{"T4 has 64", []string{"sm", "75", "cores", "2560"}, units, "40"},
		{"a future design", []string{"sm", "130"}, units, "unknown"},
		{"not supported", []string{"nvmlDeviceGetPowerUsage.status", "3"}, power, "unknown"},
		{"no permission", []string{"nvmlDeviceGetComputeRunningProcesses_v3.status", "4"}, processes, "unknown"},
		{"neither is a fault", []string{"nvmlDeviceGetMemoryInfo.status", "4", "nvmlDeviceGetTotalEccErrors.status", "3", "nvmlDeviceGetMigMode.status", "3"}, fault, ""},
		{"a process of unknown size", []string{"processes", "7 18446744073709551615"}, processes, "[{7 unknown 0}]"},
		{"no samples means idle", []string{"processes", "100 0", "nvmlDeviceGetProcessUtilization.status", "6"}, processes, "[{100 0 0}]"},
		{"no sampling means unknown", []string{"processes", "100 0", "nvmlDeviceGetProcessUtilization.status", "3"}, processes, "[{100 0 unknown}]"},
		{"a reset is due", []string{"status", "16"}, fault, "the card needs a reset"},
		{"no spare rows", []string{"remap_failed", "1"}, fault, "the card could not replace a bad row of memory"},
	}
	spring(t, func(t *testing.T) *rig { return nvidiaRig(t, 1) }, traps)
}

func TestAnXIDMarksItsCardUnlessAProgramCausedIt(t *testing.T) {
	r := nvidiaRig(t, 3)
	// Asking this card for ECC events too would get it none.
	r.lib.Set(1, "events", "8")
	s := r.open()
	for _, xid := range []string{"13", "31", "43", "45", "68", "109"} {
		r.lib.Set(1, "xid", xid)
		require.Equal(t, "+++", health(s.devices()), xid)
	}
	r.lib.Set(0, "event", "1", "xid", "0")
	r.lib.Set(1, "xid", "79")
	r.lib.Set(2, "event", "2", "xid", "0")
	for range 2 {
		require.Equal(t, []string{"", "the driver reported XID 79", "the driver reported an uncorrected memory error"},
			each(s.devices(), func(d hal.Device) string { return d.Fault }))
	}
}

func TestTheIgnoredXIDsCanBeChosen(t *testing.T) {
	r := nvidiaRig(t, 2)
	r.IgnoredXIDs = []uint{94}
	s := r.open()
	r.lib.Set(0, "xid", "94")
	r.lib.Set(1, "xid", "31")
	require.Equal(t, "+-", health(s.devices()))
}

func TestMIGInstancesStandForTheirCard(t *testing.T) {
	r := nvidiaRig(t, 4)
	r.lib.Set(0, "mig", "1..2.3", "busy", "70")
	r.lib.Set(1, "mig", "1", "mig_name", "NVIDIA H100 80GB HBM3 MIG 1g.10gb+me")
	r.lib.Set(2, "mig", "")
	r.sysfs.Write("../proc/driver/nvidia-caps", "mig-minors", "config 1\ngpu0/gi13/access 120\ngpu7/gi13/access 1065\ngpu7/gi13/ci0/access 1066\n")
	s := r.open()
	devices := s.devices()
	require.Equal(t, []string{"/dev/nvidia7", "/dev/nvidia-caps/nvidia-cap1065", "/dev/nvidia-caps/nvidia-cap1066"}, devices[1].Files)
	require.Equal(t, []string{
		"MIG-0-0 0 1g.10gb 9984 16", "MIG-0-3 0 2g.20gb 19968 32", "MIG-0-5 0 3g.40gb 39936 48", "MIG-1-0 1 1g.10gb+me 9984 16", "GPU-3 3  81559 132",
	}, each(devices, func(d hal.Device) string {
		require.Empty(t, d.Links)
		return fmt.Sprintf("%s %d %s %v %v", d.ID, d.Index, d.Partition.MIG, d.Memory, d.ComputeUnits)
	}))
	require.False(t, s.usage(0).Utilization.Known)

	r.lib.Set(0, "instance", "13", "xid", "94")
	require.Equal(t, "+-+++", health(s.devices()))
	r.lib.Set(0, "instance", "-1", "xid", "79")
	require.Equal(t, "---++", health(s.devices()))
}

func TestNVLinkGoesToAPeerAndPCIeSwitchesComeSecond(t *testing.T) {
	r := nvidiaRig(t, 5)
	for i, files := range [][]string{
		{"peer", "1", "level", "10"}, {"peer", "0", "level", "10"}, {"peer", "-1", "level", "20"}, {"peer", "-1", "level", "30"}, {},
	} {
		r.lib.Set(i, files...)
	}
	require.Equal(t, []map[string]hal.Link{
		{"GPU-1": hal.NVLink, "GPU-2": hal.PCIeSwitch}, {"GPU-0": hal.NVLink, "GPU-2": hal.PCIeSwitch},
		{"GPU-0": hal.PCIeSwitch, "GPU-1": hal.PCIeSwitch}, {}, {},
	}, each(r.open().devices(), func(d hal.Device) map[string]hal.Link { return d.Links }))
}

func TestACardThatIsLostFromTheStartHidesNoOther(t *testing.T) {
	r := nvidiaRig(t, 3)
	heal := r.fail(1, "lost")
	s := r.open()
	require.Equal(t, []string{"GPU-0", "GPU-unknown-1", "GPU-2"}, ids(s.await("+-+")))
	require.Equal(t, "the card is gone from the bus", s.devices()[1].Fault)
	heal()
	require.Equal(t, []string{"GPU-0", "GPU-1", "GPU-2"}, ids(s.await("+++")))
}

func TestNoDriverIsNoNVIDIANodeButAMismatchIsLoud(t *testing.T) {
	r := nvidiaRig(t, 1)
	r.lib.Set(hwtest.Library, "status", "9")
	err := r.refusal()
	require.ErrorIs(t, err, hal.ErrAbsent)
	require.ErrorContains(t, err, r.lib.Path+": nvmlInit gave status 9, Driver Not Loaded")

	r.lib.Set(hwtest.Library, "status", "18")
	err = r.refusal()
	require.NotErrorIs(t, err, hal.ErrAbsent)
	require.ErrorContains(t, err, "of different versions")

	r.NVIDIALibrary = hwtest.AMD(t, 2605, 1).Path
	require.ErrorContains(t, r.refusal(), r.NVIDIALibrary+": it has no function nvmlInit_v2")
}

func TestAFunctionThatNVMLLacksCostsOneReading(t *testing.T) {
	r := nvidiaRig(t, 2, "-DOLD")
	// A process keeps its first NVML.
	if os.Getenv("INLAY_OWN_PROCESS") == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "INLAY_OWN_PROCESS=1")
		output, err := child.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS")
		return
	}
	s := r.open()
	require.Equal(t, "++", health(s.devices()))
	require.False(t, s.devices()[0].ComputeUnits.Known)
	require.Equal(t, hal.Usage{Memory: hal.Known[hal.MiB](480)}, s.usage(0))
}
