package hal

import (
	"fmt"
	"slices"
	"strings"
)

// A Card is a product in the catalogue, in a typical build.
type Card struct {
	// Name is the short name, such as "A100"; Model is what the driver reports.
	Name, Model string
	Vendor      Vendor
	// Memory and ComputeUnits are per device. A card with two dies is two devices.
	Memory       MiB
	ComputeUnits int
	// PerNode is the usual number of devices in a machine.
	PerNode int
	// Link joins every LinkGroup consecutive devices to one another.
	Link      Link
	LinkGroup int
	// Product is the PCI device id. Architecture is as in Device.
	Product      uint16
	Architecture string
}

// Catalogue lists the cards that the fake backend can imitate. Uneven meshes (MI250X, V100) are reduced to
// their fully connected groups.
func Catalogue() []Card {
	return []Card{
		{"MI210", "AMD Instinct MI210", AMD, 65520, 104, 8, XGMI, 4, 0x740f, "gfx90a"},
		{"MI250X", "AMD Instinct MI250X", AMD, 65520, 110, 8, XGMI, 2, 0x7408, "gfx90a"},
		{"MI300X", "AMD Instinct MI300X", AMD, 196592, 304, 8, XGMI, 8, 0x74a1, "gfx942"},
		{"MI325X", "AMD Instinct MI325X", AMD, 262128, 304, 8, XGMI, 8, 0x74a5, "gfx942"},
		{"Z100", "Z100", DCU, 32768, 60, 4, PCIeSwitch, 2, 0x54b7, "gfx906"},
		{"Z100L", "Z100L", DCU, 32752, 60, 4, PCIeSwitch, 2, 0x55b7, "gfx906"},
		{"K100", "K100", DCU, 65520, 120, 8, PCIeSwitch, 2, 0x62b7, "gfx926"},
		{"K100_AI", "K100_AI", DCU, 65520, 120, 8, PCIeSwitch, 2, 0x6210, "gfx928"},
		{"A10", "NVIDIA A10", NVIDIA, 23028, 72, 4, PCIeSwitch, 2, 0x2236, "sm_86"},
		{"T4", "Tesla T4", NVIDIA, 15360, 40, 4, PCIeSwitch, 2, 0x1eb8, "sm_75"},
		{"V100", "Tesla V100-SXM2-32GB", NVIDIA, 32768, 80, 8, NVLink, 4, 0x1db5, "sm_70"},
		{"A100-40GB", "NVIDIA A100-SXM4-40GB", NVIDIA, 40960, 108, 8, NVLink, 8, 0x20b0, "sm_80"},
		{"A100", "NVIDIA A100-SXM4-80GB", NVIDIA, 81920, 108, 8, NVLink, 8, 0x20b2, "sm_80"},
		{"H100", "NVIDIA H100 80GB HBM3", NVIDIA, 81559, 132, 8, NVLink, 8, 0x2330, "sm_90"},
	}
}

// FindCard looks a card up by its name or model, ignoring case.
func FindCard(name string) (Card, error) {
	cards := Catalogue()
	i := slices.IndexFunc(cards, func(c Card) bool { return strings.EqualFold(c.Name, name) || strings.EqualFold(c.Model, name) })
	if i >= 0 {
		return cards[i], nil
	}
	names := make([]string, len(cards))
	for i, card := range cards {
		names[i] = card.Name
	}
	return Card{}, fmt.Errorf("card %q is not in the catalogue; use one of %s", name, strings.Join(names, ", "))
}
