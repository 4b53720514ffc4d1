package hal_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
)

// A trap sets a stand-in's files for card 0, and says what a reading must then be.
type trap struct {
	name  string
	files []string
	read  func(hal.Device, hal.Usage) fmt.Stringer
	want  string
}

func power(_ hal.Device, u hal.Usage) fmt.Stringer       { return u.Power }
func temperature(_ hal.Device, u hal.Usage) fmt.Stringer { return u.Temperature }
func utilization(_ hal.Device, u hal.Usage) fmt.Stringer { return u.Utilization }
func used(_ hal.Device, u hal.Usage) fmt.Stringer        { return u.Memory }
func processes(_ hal.Device, u hal.Usage) fmt.Stringer   { return u.Processes }
func units(d hal.Device, _ hal.Usage) fmt.Stringer       { return d.ComputeUnits }
func numa(d hal.Device, _ hal.Usage) fmt.Stringer        { return d.NUMA }
func id(d hal.Device, _ hal.Usage) fmt.Stringer          { return hal.Known(d.ID) }
func model(d hal.Device, _ hal.Usage) fmt.Stringer       { return hal.Known(d.Model) }
func address(d hal.Device, _ hal.Usage) fmt.Stringer     { return hal.Known(d.Address) }
func files(d hal.Device, _ hal.Usage) fmt.Stringer       { return hal.Known(d.Files) }
func fault(d hal.Device, _ hal.Usage) fmt.Stringer       { return hal.Known(d.Fault) }

func spring(t *testing.T, newRig func(*testing.T) *rig, traps []trap) {
	for _, trap := range traps {
		t.Run(trap.name, func(t *testing.T) {
			r := newRig(t)
			if r.lib != nil {
				r.lib.Set(0, trap.files...)
			} else {
				r.sysfs.Write(hwtest.Folder(0), trap.files...)
			}
			s := r.open()
			require.Equal(t, trap.want, trap.read(s.devices()[0], s.usage(0)).String())
		})
	}
}

func TestAMDSMITraps(t *testing.T) {
	spring(t, func(t *testing.T) *rig { return amdRig(t, 2605, 1) }, []trap{
		{"0xFFFF is no activity", []string{"busy", "0xffff"}, utilization, "unknown"},
		{"0xFFFF is no power", []string{"watts", "0xffff"}, power, "unknown"},
		{"all ones is no power", []string{"watts", "-1", "average", "-1"}, power, "unknown"},
		{"all ones is no memory", []string{"used", "-1"}, used, "unknown"},
		{"all ones is no count of units", []string{"units", "0xffffffff"}, units, "unknown"},
		{"MI200 fills in the average power", []string{"watts", "0xffff", "average", "42"}, power, "42"},
		{"thousandths of a degree", []string{"celsius", "61500"}, temperature, "61.5"},
		{"MI300 has no edge sensor", []string{"celsius", "-1", "hotspot", "70"}, temperature, "70"},
		{"no NUMA node", []string{"numa", "-1"}, numa, "unknown"},
		{"the ECC call adds to its struct", []string{"uncorrected", "3"}, fault, "uncorrected memory errors: 3"},
		{"the id is the unique id", nil, id, "AMD-f000000000000000"},
		{"or else the address", []string{"unique_id", "N/A"}, id, "AMD-0000-a0-00.0"},
		{"the model goes by PCI id", []string{"name", "MI300X-O"}, model, "AMD Instinct MI300X"},
		{"or else by name, made safe", []string{"device", "0x7777", "name", "Radeon\x1b\tPRO\xff"}, model, "Radeon PRO"},
		{"the domain", []string{"domain", "0x10001"}, address, "10001:a0:00.0"},
		{"device files", nil, files, "[/dev/dri/card1 /dev/dri/renderD128]"},
		{"not supported is no fault", []string{"amdsmi_get_gpu_memory_usage.status", "2"}, fault, ""},
		{"no permission is no fault", []string{"amdsmi_get_gpu_memory_usage.status", "10"}, fault, ""},
		{"no data is no fault", []string{"amdsmi_get_gpu_memory_usage.status", "40"}, fault, ""},
		{"busy is no fault", []string{"amdsmi_get_gpu_memory_usage.status", "30"}, fault, ""},
		{"a repeated error is", []string{"amdsmi_get_gpu_memory_usage.status", "12"}, fault, "amdsmi_get_gpu_memory_usage gave status 12, I/O error"},
		{"another call's error is not", []string{"amdsmi_get_power_info.status", "12"}, fault, ""},
		{"a failed list is not an empty one", []string{"amdsmi_get_gpu_process_list.status", "15"}, processes, "unknown"},
	})
}

func TestAMDSMIIsAskedAgainAfterOneErrorOrWhenBusy(t *testing.T) {
	r := amdRig(t, 2407, 1)
	s := r.open()
	r.lib.Set(0, "amdsmi_get_gpu_memory_usage.once", "12")
	require.Equal(t, "+", health(s.devices()))
	for _, status := range []string{"8", "9", "30"} {
		r.lib.Set(0, "uncorrected", "3", "amdsmi_get_gpu_total_ecc_count.once", status)
		require.Equal(t, hal.Known[uint64](3), s.usages()["AMD-f000000000000000"].UncorrectedErrors)
	}
}

func TestAMDSMIsProcessListOutgrowsItsBuffer(t *testing.T) {
	for _, release := range []int{2405, 2701} {
		r := amdRig(t, release, 1)
		var list strings.Builder
		var want []hal.Process
		for pid := 1; pid <= 200; pid++ {
			fmt.Fprintln(&list, pid, pid<<20)
			want = append(want, hal.Process{PID: pid, Memory: hal.Known(hal.MiB(pid))})
		}
		r.lib.Set(0, "processes", list.String())
		require.Equal(t, hal.Known(want), r.open().usage(0).Processes)
	}
}

func TestAMDSMIsTwoAddressCallsPlaceTheDomainDifferently(t *testing.T) {
	r := amdRig(t, 2407, 1)
	r.lib.Set(0, "domain", "3", "partitions", "8")
	first := r.open()
	devices := first.devices()
	require.Len(t, devices, 8)
	require.Equal(t, "0003:a0:00.0", devices[7].Address)
	require.Equal(t, "AMD-f000000000000000-p7", devices[7].ID)
	require.NoError(t, first.Close())
	r.lib.Set(hwtest.Library, "bdf_id_status", "2")
	require.Equal(t, devices, r.open().devices())
}

func TestSourcesAreJoinedByAddressAndIDsDoNotDependOnTheLibrary(t *testing.T) {
	r := sysfsRig(t, "amd", "MI300X", 2)
	without := r.open().devices()
	r.withAMD(2406, 2)
	r.lib.Set(0, "bus", fmt.Sprint(hwtest.Bus(1)), "busy", "70", "amdsmi_get_power_info.status", "2")
	r.lib.Set(1, "bus", fmt.Sprint(hwtest.Bus(0)))
	r.sysfs.Write(hwtest.Folder(1), "hwmon/hwmon3/power1_input", "123000000")
	s := r.open()
	require.Equal(t, ids(without), ids(s.devices()))
	require.Equal(t, r.lib.Path+" (AMD SMI 24.6)", s.devices()[0].Driver.Source)
	require.Equal(t, hal.Known(304), s.devices()[1].ComputeUnits, "24.6 has no count, but KFD has")
	require.Equal(t, hal.Known[hal.Percent](70), s.usage(1).Utilization)
	require.Equal(t, hal.Known[hal.Watts](123), s.usage(1).Power)
}

func TestLinksComeFromAMDSMIOnlyWithoutKFDAndNeverFromRelease26_0(t *testing.T) {
	for release, want := range map[int][]int{2605: {1, 1, 0}, 2600: {0, 0, 0}} {
		r := amdRig(t, release, 3)
		r.lib.Set(2, "hive", "2")
		require.Equal(t, want, each(r.open().devices(), func(d hal.Device) int { return len(d.Links) }))
	}
}

func TestSysfsStillWatchesOtherCardsWhileTheLibraryHangs(t *testing.T) {
	r := sysfsRig(t, "amd", "MI300X", 3).withAMD(2605, 3)
	r.Timeout = impatience
	s := r.open()
	s.await("+++")
	r.lib.Set(0, "amdsmi_get_temp_metric.hang", "")
	for s.devices()[0].Healthy {
		s.usages()
	}
	r.sysfs.Write(hwtest.Folder(2), "ras/umc_err_count", "ue: 1")
	s.await("-+-")
	r.sysfs.Partition(1, "MI300X", 2)
	require.Equal(t, hal.Known[hal.MiB](196592/2), s.await("-++-")[1].Memory)
}

func TestALibraryThatCannotBeUsedLeavesSysfsAndSaysWhy(t *testing.T) {
	r := sysfsRig(t, "amd", "MI300X", 1).withAMD(2605, 1)
	r.lib.Set(hwtest.Library, "amdsmi_init.status", "34")
	require.Contains(t, r.open().devices()[0].Driver.Source, r.lib.Path+": amdsmi_init gave status 34, driver not loaded")

	r.Timeout = impatience
	r.lib.Set(hwtest.Library, "hang", "")
	require.Contains(t, r.open().await("+")[0].Driver.Source, "the driver has not answered within 2s")

	r.Timeout, r.AMDLibrary = patience, filepath.Join(t.TempDir(), "text.so")
	require.NoError(t, os.WriteFile(r.AMDLibrary, []byte(strings.Repeat("text", 100)), 0o600))
	require.Contains(t, r.open().devices()[0].Driver.Source, r.AMDLibrary+": invalid ELF header")
}

func TestLibrariesKeepTheirSymbolsToThemselves(t *testing.T) {
	amdRig(t, 2405, 1).open()
	dcuRig(t, 208, 1).open()
	for _, symbol := range []string{"amdsmi_init", "rsmi_init", "dmiGetDeviceCount"} {
		_, err := purego.Dlsym(purego.RTLD_DEFAULT, symbol)
		require.Error(t, err, symbol)
	}
}
