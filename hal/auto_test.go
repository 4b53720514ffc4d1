package hal_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
)

func TestAutoFindsEveryVendorAndWarnsOfOneThatIsBroken(t *testing.T) {
	r := nvidiaRig(t, 1)
	r.Backend = "auto"
	r.sysfs.AddCard(1, "MI210")
	r.sysfs.AddCard(2, "K100")
	var warnings []error
	r.Warn = func(err error) { warnings = append(warnings, err) }
	s := r.open()
	require.Equal(t, []string{"AMD-f000000000000001", "DCU-T2", "GPU-0"}, ids(s.devices()))
	require.Len(t, s.usages(), 3)
	require.Empty(t, warnings)

	r.lib.Set(hwtest.Library, "status", "18")
	require.Equal(t, []string{"AMD-f000000000000001", "DCU-T2"}, ids(r.open().devices()))
	require.Len(t, warnings, 1)
	require.ErrorContains(t, warnings[0], "backend nvidia: the library and the kernel driver")
}

func TestAutoNeverChoosesFakeAndTellsNoCardsFromNoDriver(t *testing.T) {
	r := nvidiaRig(t, 0)
	r.Backend, r.FakeCard, r.AMDLibrary, r.DCULibraries = "auto", "H100", "/nowhere/amd.so", "/nowhere"
	err := r.refusal()
	require.ErrorIs(t, err, hal.ErrAbsent)
	for _, line := range []string{
		"/nowhere/amd.so: No such file", "/opt/rocm/lib/libamd_smi.so.26: ", "\n  libamd_smi.so.0: ", "/nowhere/librocm_smi64.so: No such file",
		"/opt/hyhal/lib/librocm_smi64.so: ", r.sysfs.Root + "/" + hwtest.Nodes + ": no such file", r.lib.Path + ": no cards found",
	} {
		require.ErrorContains(t, err, line)
	}
	for backend, vendor := range map[string]string{"amd": "0x1002", "dcu": "0x1d94", "nvidia": "0x10de"} {
		r.sysfs.Write(hwtest.Folder(0), "vendor", vendor, "class", "0x030200")
		err = r.refusal()
		require.NotErrorIs(t, err, hal.ErrAbsent)
		require.ErrorContains(t, err, "backend "+backend+": cannot use the cards at 0000:a0:00.0; install their driver")
	}
}
