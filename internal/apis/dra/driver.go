// Package dra reads and writes cards in the terms of Dynamic Resource Allocation: the devices of a ResourceSlice, and the
// shares in a ResourceClaim's allocation. Drivers differ only in the data of a [Driver].
package dra

import (
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// Name is that of the agent's driver, and of the class that has all its cards.
const Name = "gpu.inlay.dev"

// The attributes and capacities of the agent's devices.
const (
	VendorAttribute  resourcev1.QualifiedName = "vendor"
	UUIDAttribute    resourcev1.QualifiedName = "uuid"
	ModelAttribute   resourcev1.QualifiedName = "productName"
	AddressAttribute resourcev1.QualifiedName = "resource.kubernetes.io/pciBusID"
	RootAttribute    resourcev1.QualifiedName = "resource.kubernetes.io/pcieRoot"
	NUMAAttribute    resourcev1.QualifiedName = "resource.kubernetes.io/numaNode"

	// Memory is in bytes, and Cores in percent. Slots counts the requests that may share a card.
	Memory resourcev1.QualifiedName = "memory"
	Cores  resourcev1.QualifiedName = "cores"
	Slots  resourcev1.QualifiedName = "slots"
)

// A Driver says which of a DRA driver's devices are cards, and how they are described.
type Driver struct {
	Name string
	// Vendor is the word of a hami.Vendor. It is empty if each device has a VendorAttribute.
	Vendor string
	// Types are the values of the attribute "type" that cards have. Without any, every device is a card. A device of one
	// of PlainTypes is a card only if it draws on no counters.
	Types, PlainTypes []string
	Model             resourcev1.QualifiedName
	// These are capacities. A device need have none of them.
	Memory, Cores, Slots resourcev1.QualifiedName
	// Identifying lists attributes, without their domain, that tell cards of one kind apart, beside the usual ones.
	Identifying []string
}

// Drivers is the set of drivers whose cards Inlay schedules.
type Drivers []*Driver

func newDriver(name string, vendor hal.Vendor, types ...string) *Driver {
	return &Driver{Name: name, Vendor: string(vendor), Types: types, Model: ModelAttribute, Memory: Memory, Cores: Cores, Slots: Slots}
}

// own is the agent's.
var own = newDriver(Name, "")

// DriversOf returns the drivers that are known to serve a vendor's cards.
func DriversOf(vendor hal.Vendor) Drivers {
	switch vendor {
	case hal.NVIDIA:
		nvidia := newDriver("gpu.nvidia.com", vendor, "gpu")
		nvidia.Cores = "shares"
		return Drivers{nvidia, newDriver("hami-core-gpu.project-hami.io", vendor, "hami-gpu")}
	case hal.AMD:
		amd := newDriver("gpu.amd.com", vendor, "amdgpu")
		amd.PlainTypes, amd.Cores = []string{"amdgpu-partition"}, "computeUnits"
		return Drivers{amd}
	case hal.DCU:
		return Drivers{newDriver("dra.hygon.com", vendor, "hcu")}
	}
	return nil
}

// Find returns the driver with that name, or nil. The agent's is in every set.
func (ds Drivers) Find(name string) *Driver {
	if name == Name {
		return own
	}
	if i := slices.IndexFunc(ds, func(d *Driver) bool { return d.Name == name }); i >= 0 {
		return ds[i]
	}
	return nil
}

// ReadDriver reads an entry of the device configuration.
func ReadDriver(entry configfile.Value) *Driver {
	d := newDriver("", "")
	list := func(target *[]string) func(configfile.Value) {
		return func(list configfile.Value) {
			list.OneOrMore(func(v configfile.Value) { *target = append(*target, v.Text()) })
		}
	}
	name := func(target *resourcev1.QualifiedName) func(configfile.Value) {
		return func(v configfile.Value) { *target = resourcev1.QualifiedName(v.Text()) }
	}
	entry.Read(configfile.Fields{
		"name":   func(v configfile.Value) { d.Name = v.Text() },
		"vendor": func(v configfile.Value) { d.Vendor = v.Text() },
		"types":  list(&d.Types), "typesWithoutCounters": list(&d.PlainTypes), "identifyingAttributes": list(&d.Identifying),
		"modelAttribute": name(&d.Model), "memoryCapacity": name(&d.Memory), "coresCapacity": name(&d.Cores), "slotsCapacity": name(&d.Slots),
	})
	switch {
	case len(validation.IsDNS1123Subdomain(d.Name)) > 0 || d.Vendor == "":
		entry.Fail("a driver needs a name like gpu.example.com, and a vendor")
	case d.Name == Name:
		entry.Fail("%s is Inlay's own driver, and cannot be changed", Name)
	}
	return d
}

// identifying are the attributes that differ between cards of one kind in the known drivers.
var identifying = []string{"uuid", "parentUUID", "minor", "index", "cardIndex", "renderIndex", "pciBusID", "pcieBusID", "pciAddr", "pcieRoot", "numaNode"}

// Identifying lists the attributes, without their domain, that tell any driver's cards of one kind apart.
func (ds Drivers) Identifying() []string {
	names := slices.Clone(identifying)
	for _, d := range ds {
		names = append(names, d.Identifying...)
	}
	return names
}

// Unqualified returns a name without its domain.
func Unqualified[T ~string](name T) string {
	return string(name[strings.LastIndexByte(string(name), '/')+1:])
}

// lookUp knows that a name without a domain is in the driver's.
func lookUp[V resourcev1.DeviceAttribute | resourcev1.DeviceCapacity | quantity](d *Driver, values map[resourcev1.QualifiedName]V, name resourcev1.QualifiedName) (V, resourcev1.QualifiedName) {
	value, found := values[name]
	if found {
		return value, name
	}
	name = resourcev1.QualifiedName(d.Name+"/") + name
	if value, found = values[name]; !found {
		name = ""
	}
	return value, name
}
