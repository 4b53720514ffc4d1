package fake

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
)

func TestEveryCardMakesDevicesWithUniqueIDsAndMutualLinks(t *testing.T) {
	seen := map[string]bool{}
	for _, card := range hal.Catalogue() {
		for _, machine := range []string{"a", "b"} {
			devices, err := New(Options{Card: card, Machine: machine}).Devices(t.Context())
			require.NoError(t, err)
			require.Len(t, devices, card.PerNode)
			for _, device := range devices {
				require.False(t, seen[device.ID], device.ID)
				seen[device.ID] = true
				require.Len(t, device.Links, card.LinkGroup-1)
				for _, peer := range devices {
					require.Equal(t, device.Links[peer.ID], peer.Links[device.ID])
				}
			}
		}
	}
}

func TestAnMI210MachineHasTwoHivesOfFour(t *testing.T) {
	card, err := hal.FindCard("amd instinct mi210")
	require.NoError(t, err)
	d, err := New(Options{Card: card}).Devices(t.Context())
	require.NoError(t, err)
	require.Equal(t, hal.Device{
		ID: d[5].ID, Vendor: hal.AMD, Model: "AMD Instinct MI210", Index: 5, Healthy: true,
		Memory: hal.Known[hal.MiB](65520), ComputeUnits: hal.Known(104), NUMA: hal.Known(1),
		Links:   map[string]hal.Link{d[4].ID: hal.XGMI, d[6].ID: hal.XGMI, d[7].ID: hal.XGMI},
		Address: "0000:06:00.0", Product: hal.Known[uint16](0x740f), Architecture: "gfx90a", SIMDs: hal.Known(416),
		Files: []string{"/dev/dri/card5", "/dev/dri/renderD133"}, Driver: hal.Driver{Version: "0.0.0", Source: "fake"},
	}, d[5])

	_, err = hal.FindCard("MI999")
	require.ErrorContains(t, err, `card "MI999" is not in the catalogue; use one of MI210, `)
}
