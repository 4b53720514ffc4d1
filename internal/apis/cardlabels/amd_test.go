package cardlabels

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"

	"github.com/inlay-scheduler/inlay/hal"
)

func TestLabelsAreThoseOfAMDsLabeller(t *testing.T) {
	large := hal.Device{
		Model: "AMD Instinct MI250X / MI250", Memory: hal.Known[hal.MiB](65520), Product: hal.Known[uint16](0x740c),
		Architecture: "gfx90a", Driver: hal.Driver{Version: "6.8.5"},
	}
	small := large
	small.Memory.Value = 32752
	require.Equal(t, map[string]string{
		"amd.com/gpu.vram.64G": "2", "beta.amd.com/gpu.vram.64G": "2", "amd.com/gpu.vram.32G": "1", "beta.amd.com/gpu.vram.32G": "1",
		"amd.com/gpu.device-id": "740c", "beta.amd.com/gpu.device-id": "740c", "beta.amd.com/gpu.device-id.740c": "3",
		"amd.com/gpu.family": "AI", "beta.amd.com/gpu.family": "AI", "beta.amd.com/gpu.family.AI": "3",
		"amd.com/gpu.product-name": "AMD_Instinct_MI250X_MI250", "beta.amd.com/gpu.product-name": "AMD_Instinct_MI250X_MI250",
		"beta.amd.com/gpu.product-name.AMD_Instinct_MI250X_MI250": "3",

		"amd.com/gpu.driver-version": "6.8.5", "amd.com/gpu.compute-partitioning-supported": "false", "amd.com/gpu.memory-partitioning-supported": "false",
	}, AMD([]hal.Device{large, large, small}))
}

func TestLongNamesStayApart(t *testing.T) {
	long := strings.Repeat("Radeon ", 10)
	require.NotEqual(t, clean(long+"A", 63), clean(long+"B", 63))
}

func FuzzLabels(f *testing.F) {
	for _, name := range []string{"AMD Instinct MI250X / MI250", "Radeon (TM) Pro™ [x]", "/", "\xff", strings.Repeat("Aldebaran/MI200 ", 9)} {
		f.Add(name, "other")
		f.Add(name, name)
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		labels := AMD([]hal.Device{{Model: first, Driver: hal.Driver{Version: first}}, {Model: second, Driver: hal.Driver{Version: second}}})
		require.Empty(t, metavalidation.ValidateLabels(labels, nil))
		for key := range labels {
			require.True(t, IsAMD(key), "%s would never be removed", key)
		}
	})
}
