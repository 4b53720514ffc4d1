package hami

import (
	"fmt"
	"slices"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
)

// Drivers returns the DRA drivers of all vendors.
func (vs Vendors) Drivers() (drivers dra.Drivers) {
	for _, v := range vs {
		drivers = append(drivers, v.Drivers...)
	}
	return drivers
}

// setDriver takes the place of any driver with that name.
func (vs Vendors) setDriver(driver *dra.Driver) error {
	for _, v := range vs {
		v.Drivers = slices.DeleteFunc(slices.Clone(v.Drivers), func(d *dra.Driver) bool { return d.Name == driver.Name })
	}
	vendor := vs.Find(driver.Vendor)
	if vendor == nil {
		return fmt.Errorf("driver %s names the vendor %.40q, which is not NVIDIA, AMD, DCU or one under inlay.vendors", driver.Name, driver.Vendor)
	}
	vendor.Drivers = append(vendor.Drivers, driver)
	return nil
}

// Sharing returns how a registered card is shared through DRA, or nil if it cannot be.
func (v *Vendor) Sharing(card Card) *dra.Sharing {
	if card.Mode == ModeWhole {
		return nil
	}
	sharing := &dra.Sharing{Slots: card.Slots, DefaultCores: v.DefaultCores, MinCores: card.MinCores}
	if v.ComputeUnits && card.Cores > 0 {
		// The least percentage that comes to so many compute units.
		sharing.MinCores = (100*max(card.MinCores, 1) + card.Cores - 1) / card.Cores
	}
	return sharing
}
