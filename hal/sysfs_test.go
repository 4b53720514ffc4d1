package hal_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/amd"
	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
)

func TestSysfsTraps(t *testing.T) {
	const monitor = "hwmon/hwmon3/"
	spring(t, func(t *testing.T) *rig { return sysfsRig(t, "amd", "MI210", 1) }, []trap{
		{"sensors go by label", []string{monitor + "temp1_label", "mem", monitor + "temp1_input", "1000", monitor + "temp3_label", "edge", monitor + "temp3_input", "40500"}, temperature, "40.5"},
		{"average power comes first", []string{monitor + "power1_average", "42000000"}, power, "42"},
		{"no NUMA node", []string{"numa_node", "-1"}, numa, "unknown"},
		{"nonsense is unknown", []string{"gpu_busy_percent", "busy"}, utilization, "unknown"},
		{"every block's errors count", []string{"ras/umc_err_count", "ue: 1\nce: 9", "ras/gfx_err_count", "ue: 2\nce: 9"}, fault, "uncorrected memory errors: 3"},
		{"KFD has the unique id too", []string{"unique_id", ""}, id, "AMD-f000000000000000"},
		{"a product outside the catalogue", []string{"device", "0x740c"}, model, "AMD Instinct MI250X / MI250"},
		{"an unknown product", []string{"device", "0x7777", "product_name", "Radeon PRO"}, model, "Radeon PRO"},
		{"a nameless product", []string{"device", "0x7777"}, model, "AMD 7777"},
		{"registers of all ones", []string{"config", "\xff\xff\xff\xff\xff\xff\xff\xff"}, fault, "the card is gone from the bus"},
		{"a virtual function's vendor register", []string{"config", "\xff\xff\xff\xff\x06\x00\x10\x00"}, fault, ""},
	})
}

func TestPartitionsHaveTheirOwnFilesMemoryAndProcesses(t *testing.T) {
	r := sysfsRig(t, "amd", "MI300X", 1)
	r.sysfs.Partition(0, "MI300X", 4)
	r.sysfs.Write("module/amdgpu", "version", "6.10.5", "srcversion", "ABC")
	r.sysfs.Write(hwtest.Folder(0), "mem_info_vram_used", fmt.Sprint(9<<30))
	r.sysfs.Write("class/kfd/kfd/proc/7", "vram_"+hwtest.GPUID(0, 0), "0", "vram_"+hwtest.GPUID(0, 2), fmt.Sprint(9<<30))
	// The kernel makes render nodes for partitions that do not exist, with either spelling of the folder.
	r.sysfs.Write("devices/platform/amdgpu_xcp.6", "drm/card8", "", "drm/renderD135", "")
	s := r.open()
	devices := s.devices()
	require.Len(t, devices, 4)
	require.Equal(t, hal.Device{
		ID: "AMD-f000000000000000-p2", Vendor: hal.AMD, Model: "AMD Instinct MI300X", Index: 2, Healthy: true, Links: devices[2].Links,
		Memory: hal.Known[hal.MiB](49148), ComputeUnits: hal.Known(76), SIMDs: hal.Known(304), NUMA: hal.Known(0), KFDNode: hal.Known(4),
		Address: "0000:a0:00.0", Product: hal.Known[uint16](0x74a1), Architecture: "gfx942",
		Partition: hal.Partition{Index: 2, Compute: "QPX", Memory: "NPS1"}, Files: []string{"/dev/dri/card3", "/dev/dri/renderD130"},
		Driver: hal.Driver{Version: "6.10.5", SourceVersion: "ABC", Source: "sysfs"},
	}, devices[2])
	require.Equal(t, hal.Known[hal.MiB](0), s.usage(0).Memory)
	require.Equal(t, hal.Usage{Memory: hal.Known[hal.MiB](9216), Processes: hal.Known([]hal.Process{{PID: 7, Memory: hal.Known[hal.MiB](9216)}})}, s.usage(2))

	r.sysfs.Partition(0, "MI300X", 1)
	require.Equal(t, []string{"AMD-f000000000000000"}, ids(s.devices()))
}

func TestMaskGroupsFollowTheDies(t *testing.T) {
	r := sysfsRig(t, "amd", "MI300X", 1)
	s := r.open()
	for partitions, dies := range map[int]int{1: 8, 2: 4, 4: 2, 8: 1} {
		r.sysfs.Partition(0, "MI300X", partitions)
		require.Equal(t, dies, s.devices()[0].MaskGroup(), "%d partitions", partitions)
	}

	unknown := newRig(t, "amd", "MI300X")
	unknown.sysfs.Write(hwtest.Nodes, "1/properties", node(0x100)+"\nnum_xcc 6", "2/properties", node(0x200))
	require.Equal(t, []int{6, 1}, each(unknown.open().devices(), hal.Device.MaskGroup))
}

func node(location int) string {
	return fmt.Sprint("simd_count 4\nsimd_per_cu 4\nvendor_id 4098\nlocation_id ", location)
}

func TestAPartitionsIndexIsInTheFunctionOrTheHighBitsUnlessTheFunctionIsReal(t *testing.T) {
	r := newRig(t, "amd", "MI300X")
	r.sysfs.Write(hwtest.Nodes, "9/properties", node(1<<28|0x100), "10/properties", node(0x100),
		"11/properties", node(0x200), "12/properties", node(0x201), "13/properties", node(0x300), "14/properties", node(0x300))
	r.sysfs.Write("bus/pci/devices/0000:02:00.1", "vendor", "0x1002", "drm/renderD140", "")
	require.Equal(t, []string{
		"AMD-0000-01-00.0-p0", "AMD-0000-01-00.0-p1", "AMD-0000-02-00.0", "AMD-0000-02-00.1", "AMD-0000-03-00.0-p0", "AMD-0000-03-00.0-p1",
	}, ids(r.open().devices()))
}

func TestLinksGoByTypeAndNotByWeight(t *testing.T) {
	r := newRig(t, "amd", "MI210")
	r.sysfs.Write(hwtest.Nodes, "1/properties", node(0x100), "2/properties", node(0x200), "3/properties", node(0x300),
		"1/io_links/0/properties", "type 11\nnode_to 2\nweight 41", "1/io_links/1/properties", "type 2\nnode_to 3\nweight 15")
	require.Equal(t, []map[string]hal.Link{{"AMD-0000-02-00.0": hal.XGMI}, {"AMD-0000-01-00.0": hal.XGMI}, {}},
		each(r.open().devices(), func(d hal.Device) map[string]hal.Link { return d.Links }))
}

func TestCardsBelowOneRootPortShareASwitch(t *testing.T) {
	r := newRig(t, "dcu", "Z100")
	r.sysfs.Write("bus/pci/devices")
	for i, port := range []string{"0000:00:01.0", "0000:00:01.0", "0000:00:02.0"} {
		folder := fmt.Sprintf("devices/pci0000:00/%s/0000:01:00.0/0000:02:0%d.0/%s", port, i, hwtest.Address(i))
		r.sysfs.Write(folder, "vendor", "0x1d94", "serial_number", fmt.Sprint(i), "drm/renderD128", "")
		require.NoError(t, os.Symlink("../../../"+folder, filepath.Join(r.sysfs.Root, hwtest.Folder(i))))
	}
	require.Equal(t, []map[string]hal.Link{{"DCU-1": hal.PCIeSwitch}, {"DCU-0": hal.PCIeSwitch}, {}},
		each(r.open().devices(), func(d hal.Device) map[string]hal.Link { return d.Links }))
}

func TestCardsWithOneUniqueIDAreToldApart(t *testing.T) {
	r := sysfsRig(t, "amd", "MI250X", 2)
	r.sysfs.Write(hwtest.Folder(1), "unique_id", "f000000000000000")
	require.Equal(t, []string{"AMD-f000000000000000-0000-a0-00.0", "AMD-f000000000000000-0000-a1-00.0"}, ids(r.open().devices()))
}

func TestACardWhoseKFDNodeIsUnreadableIsUnhealthy(t *testing.T) {
	r := sysfsRig(t, "amd", "MI210", 2)
	r.sysfs.Remove(hwtest.Node(1, 0), "properties")
	devices := r.open().devices()
	require.Equal(t, "+-", health(devices))
	require.Equal(t, "AMD-f000000000000001", devices[1].ID)
	require.Contains(t, devices[1].Fault, "KFD does not list the card")
}

func TestATopologyThatHangsMarksEveryCard(t *testing.T) {
	r := sysfsRig(t, "amd", "MI210", 2)
	r.Timeout = 5 * impatience
	s := r.open()
	free := jam(t, filepath.Join(r.sysfs.Root, "class/kfd/kfd/topology/generation_id"))
	s.await("--")
	free()
	s.await("++")
}

func FuzzSysfs(f *testing.F) {
	f.Add(node(0xa001)+"\nunique_id 18446744073709551615", "type 11\nnode_to 2", "a,b")
	f.Add(node(0xa000)+"\nsimd_per_cu 0\ndomain 99999999999", "type 2\nnode_to -1", "\x1b[0m\xff")
	f.Fuzz(func(t *testing.T, properties, link, attribute string) {
		r := sysfsRig(t, "auto", "MI300X", 1)
		r.sysfs.AddCard(1, "K100")
		r.sysfs.Write(hwtest.Nodes+"/99", "properties", properties, "io_links/0/properties", link, "mem_banks/0/properties", link)
		for i := range 2 {
			for _, name := range []string{"device", "unique_id", "serial_number", "product_name", "numa_node", "current_compute_partition", "ras/umc_err_count"} {
				r.sysfs.Write(hwtest.Folder(i), name, attribute)
			}
		}
		s := r.open()
		seen := map[string]bool{}
		for _, d := range s.devices() {
			require.NotRegexp(t, `[,:;\s\pC]`, d.ID)
			require.NotRegexp(t, `\pC`, d.Model+d.Partition.Compute)
			require.False(t, seen[d.ID], d.ID)
			require.GreaterOrEqual(t, min(d.NUMA.Value, d.ComputeUnits.Value, int(d.Memory.Value)), 0)
			seen[d.ID] = true
		}
		require.Len(t, s.usages(), len(seen))
	})
}

// BenchmarkPoll is what the agent pays each time it looks at 63 partitions, of which sysfs has only the topology.
func BenchmarkPoll(b *testing.B) {
	backend, err := amd.Open(b.Context(), amd.Options{SysfsRoot: hwtest.Capture(b, "mi300x-cpx").Root, Library: hal.NoLibrary})
	require.NoError(b, err)
	for b.Loop() {
		_, err := backend.Devices(b.Context())
		require.NoError(b, err)
	}
}
