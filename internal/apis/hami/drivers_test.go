package hami_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

func TestADriverInTheConfigurationReplacesItsNamesake(t *testing.T) {
	defaults := hami.DefaultVendors()
	vendors, err := defaults.WithConfig("f", []byte("inlay: {drivers: {name: gpu.nvidia.com, vendor: AMD, types: [a, b], coresCapacity: sm}}"))
	require.NoError(t, err)
	driver := vendors.Drivers().Find("gpu.nvidia.com")
	require.Equal(t, []string{"AMD", "a", "b", "sm", "memory"}, []string{driver.Vendor, driver.Types[0], driver.Types[1], string(driver.Cores), string(driver.Memory)})
	require.Len(t, vendors.Drivers(), len(defaults.Drivers()))
	require.Equal(t, "NVIDIA", defaults.Drivers().Find("gpu.nvidia.com").Vendor)
}

func TestABadDriverSaysWhatToWrite(t *testing.T) {
	for entry, want := range map[string]string{
		"{name: a.example}":                            "a driver needs a name like gpu.example.com, and a vendor",
		"{name: A B, vendor: AMD}":                     "a driver needs a name like gpu.example.com",
		"{name: a.example, vendor: Nvidia}":            `names the vendor "Nvidia", which is not NVIDIA, AMD, DCU or one under inlay.vendors`,
		"{name: gpu.inlay.dev, vendor: AMD}":           "is Inlay's own driver",
		"{name: a.example, vendor: AMD, type: [card]}": "type",
	} {
		_, err := hami.DefaultVendors().WithConfig("f", []byte("inlay: {drivers: ["+entry+"]}"))
		require.ErrorContains(t, err, want, entry)
	}
}
