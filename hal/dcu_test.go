package hal_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestDCUTraps(t *testing.T) {
	spring(t, func(t *testing.T) *rig { return dcuRig(t, 208, 1) }, []trap{
		{"the id is HAMi's", []string{"serial", "TPXS300002100601"}, id, "DCU-TPXS300002100601"},
		{"a serial cannot break an annotation", []string{"serial", "a,b:c;d"}, id, "DCU-a-b-c-d"},
		{"without a serial, the unique id", []string{"serial", "", "unique_id", "0xabc"}, id, "DCU-0000000000000abc"},
		{"without either, the address", []string{"serial", ""}, id, "DCU-0000-a0-00.0"},
		{"domain and function", []string{"domain", "2", "function", "1"}, address, "0002:a0:00.1"},
		{"dmi's name is cut at its comma", []string{"device", "0x7777", "dmi_name", "BW1000, gfx936"}, model, "BW1000"},
		{"HCU is DCU", []string{"device", "0x7777", "dmi_name", "", "name", "HCU BW1000"}, model, "BW1000"},
		{"the junction stands in for the edge", []string{"celsius", "-1", "hotspot", "70"}, temperature, "70"},
		{"every block's errors count", []string{"uncorrected", "1", "uncorrected_gfx", "2"}, fault, "uncorrected memory errors: 3"},
		{"device files", nil, files, "[/dev/dri/renderD128]"},
		// AMD SMI's numbers would say the opposite of each of these.
		{"4 is no fault", []string{"rsmi_dev_memory_usage_get.status", "4"}, fault, ""},
		{"14 is no fault", []string{"rsmi_dev_memory_usage_get.status", "14"}, fault, ""},
		{"16 is no fault", []string{"rsmi_dev_memory_usage_get.status", "16"}, fault, ""},
		{"3 is one", []string{"rsmi_dev_memory_usage_get.status", "3"}, fault, "rsmi_dev_memory_usage_get gave status 3, file error"},
	})
}

func TestRelease2_8NeedsDMIForItsUnitsAndDMIMustListTheSameCards(t *testing.T) {
	r := dcuRig(t, 208, 2)
	r.lib.Set(hwtest.Library, "dmi_cards", "1")
	require.False(t, r.open().devices()[0].ComputeUnits.Known)
	for release, known := range map[int]bool{208: false, 706: true} {
		r = dcuRig(t, release, 1)
		require.NoError(t, os.Remove(filepath.Join(r.DCULibraries, "libhydmi.so.1")))
		device := r.open().devices()[0]
		require.True(t, device.Healthy)
		require.Equal(t, known, device.ComputeUnits.Known)
		require.Contains(t, device.Driver.Source, "without libhydmi.so")
	}
}

func TestADCUKeepsTheLibrarysIndexAndSerial(t *testing.T) {
	r := dcuRig(t, 706, 2)
	r.lib.Set(0, "bus", "0xff")
	r.lib.Set(1, "rsmi_dev_serial_number_get.once", "16")
	r.sysfs.Write("bus/pci/devices", "0000:ff:00.0/vendor", "0x1d94", hwtest.Address(1)+"/vendor", "0x1d94")
	s := r.open()
	numbered := func(d hal.Device) string { return fmt.Sprint(d.Index, " ", d.ID) }
	require.Equal(t, []string{"1 DCU-T1", "0 DCU-T0"}, each(s.devices(), numbered))

	// A new function on the bus restarts the library, which now fails.
	r.lib.Set(hwtest.Library, "status", "8")
	r.sysfs.Write("bus/pci/devices/0000:01:00.0")
	require.Equal(t, []string{"1 DCU-T1", "0 DCU-T0"}, each(s.devices(), numbered))
}

func TestNoDCUIsOfferedUnderAnIDThatWillChange(t *testing.T) {
	r := dcuRig(t, 706, 3)
	r.Timeout = 10 * impatience
	heal := r.fail(1, "hang")
	s := r.open()
	s.await("+--")
	heal()
	require.Equal(t, []string{"DCU-T0", "DCU-T1", "DCU-T2"}, ids(s.await("+++")))
}

func TestHygonsChipsetAndAMDsCardsAreNoDCUs(t *testing.T) {
	r := sysfsRig(t, "dcu", "MI210", 1).withDCU(208, 1)
	r.sysfs.Write("bus/pci/devices/0000:00:18.0", "vendor", "0x1d94", "class", "0x060000")
	// This is how AMD's library of the same name answers, about a card that sysfs does not show.
	r.lib.Set(0, "vendor", "0x1002", "bus", "1")
	err := r.refusal()
	require.ErrorIs(t, err, hal.ErrAbsent)
	require.ErrorContains(t, err, r.lib.Path+": it lists no card of PCI vendor 0x1d94")
}

func TestDebiansROCmSMIIsNoDCU(t *testing.T) {
	const library = "librocm_smi64.so.1"
	found, err := filepath.Glob("/usr/lib/*/" + library)
	require.NoError(t, err)
	if _, err := os.Stat("/usr/lib/" + library); err == nil {
		found = append(found, "/usr/lib/"+library)
	}
	if len(found) == 0 {
		testkit.Lacks(t, "Debian's package librocm-smi64-1")
	}
	r := sysfsRig(t, "dcu", "MI210", 2)
	r.DCULibraries = ""
	err = r.refusal()
	require.ErrorIs(t, err, hal.ErrAbsent)
	require.NotContains(t, err.Error(), library, "the loader's path was searched")

	r.DCULibraries = filepath.Dir(found[0])
	err = r.refusal()
	require.ErrorIs(t, err, hal.ErrAbsent)
	require.Regexp(t, library+`: (rsmi_init gave status|it lists no card)`, err.Error())

	r.Backend = "auto"
	require.Equal(t, []hal.Vendor{hal.AMD, hal.AMD}, each(r.open().devices()[:2], func(d hal.Device) hal.Vendor { return d.Vendor }))
}
