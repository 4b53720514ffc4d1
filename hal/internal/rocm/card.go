package rocm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/probe"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
	"github.com/inlay-scheduler/inlay/hal/internal/watchdog"
)

// A card holds the last good word of each source, so that one in trouble is still listed as it was.
type card struct {
	address string
	nodes   []node
	folder  folder
	report  report
	// trouble says why the card did not answer last time.
	trouble string
	// unheard says that the library has been too stuck on other cards ever to speak of this one.
	unheard bool

	// id is fixed once the card has answered, so that a source that fails later renames nothing.
	id    string
	fixed bool
	// members is replaced, never changed: calls that hang may still hold it.
	members []member
}

// A member is one device of a card.
type member struct {
	place
	device hal.Device
	index  hal.Reading[int]
	// partial says that the card has other partitions.
	partial bool
	gpuID   uint64
}

// takeFolder returns the card's trouble, as far as sysfs shows it.
func (c *card) takeFolder(answer watchdog.Answer[folder], t *topology) string {
	nodes, inKFD := t.nodes[c.address], t.inKFD || len(c.nodes) > 0
	if c.members == nil {
		// A card that is in trouble from the start is listed with what there is.
		c.folder, c.nodes = answer.Value, nodes
	}
	switch {
	case answer.Err != nil:
		return answer.Err.Error()
	case answer.Value.silent, c.folder.present && !answer.Value.present:
		return probe.Lost
	case inKFD && len(nodes) == 0:
		return "KFD does not list the card: it is gone, is not for computing, or is closed to this program"
	}
	c.folder, c.nodes = answer.Value, nodes
	return ""
}

// takeReport returns the card's trouble, as far as the library shows it.
func (c *card) takeReport(r report) string {
	c.unheard = false
	switch {
	case r.parts == nil && !c.folder.present && len(c.nodes) == 0:
		c.report.Fault = probe.Lost
	case c.report.parts != nil && (r.Fault != "" || r.parts == nil):
		// The description stays, since a DCU's index says which card a share is cut from.
		c.report.Fault = r.Fault
	default:
		c.report = r
	}
	return c.report.Fault
}

func (c *card) modes() Modes { return cmp.Or(c.folder.Modes, c.report.Modes) }

func (c *card) fault() string {
	if c.unheard {
		return cmp.Or(c.trouble, "the card's id is unknown while the library is stuck on another")
	}
	return cmp.Or(c.trouble, probe.ECC(c.folder.Uncorrected), probe.ECC(c.report.Uncorrected))
}

// facts returns what is true of the whole card.
func (c *card) facts() Facts {
	var library, kfd Facts
	if len(c.report.parts) > 0 {
		library = c.report.parts[0].Facts
	}
	if len(c.nodes) > 0 {
		kfd = c.nodes[0].Facts
	}
	return Facts{
		UniqueID: c.folder.UniqueID.Or(kfd.UniqueID).Or(library.UniqueID),
		Serial:   cmp.Or(library.Serial, c.folder.Serial), Model: cmp.Or(library.Model, c.folder.Model),
		Product: c.folder.Product.Or(kfd.Product).Or(library.Product), Architecture: kfd.Architecture,
		NUMA: units.If(!c.folder.noNUMA, c.folder.NUMA.Or(library.NUMA).Or(kfd.NUMA)).Value,
	}
}

// divide returns the card's devices. KFD says which there are, and failing that the library.
func (c *card) divide(m machine, t *topology) []member {
	whole, modes := c.facts(), c.modes()
	count := cmp.Or(len(c.nodes), len(c.report.parts), 1)
	members := make([]member, count)
	for i := range members {
		var kfd node
		var library part
		var own Facts
		at := place{address: c.address}
		if len(c.report.parts) == count {
			library = c.report.parts[i]
			at = library.place
		}
		if len(c.nodes) > 0 {
			kfd = c.nodes[i]
			at = kfd.place
		}
		// Older kernels give all of a card's partitions one location.
		if i > 0 {
			at.partition = max(at.partition, members[i-1].partition+1)
		}
		if at.partition == 0 {
			own = c.folder.Facts
		}
		device := hal.Device{
			ID: c.id, Vendor: m.Vendor, Model: m.model(whole), Address: c.address, Product: whole.Product, NUMA: whole.NUMA,
			Memory: library.Memory.Or(own.Memory).Or(kfd.Memory), ComputeUnits: kfd.ComputeUnits.Or(library.ComputeUnits),
			Architecture: whole.Architecture, SIMDs: kfd.SIMDs, Dies: kfd.dies, KFDNode: units.If(len(c.nodes) > 0, kfd.number),
			Partition: hal.Partition{Index: at.partition, Compute: modes.Compute, Memory: modes.Memory},
		}
		partial := count > 1 || at.partition > 0 || slices.Contains([]string{"DPX", "TPX", "QPX", "CPX"}, modes.Compute)
		if partial {
			device.ID, device.Memory = fmt.Sprintf("%s-p%d", c.id, at.partition), kfd.Memory.Or(library.Memory)
		}
		render := kfd.RenderMinor.Or(library.RenderMinor).Or(own.RenderMinor)
		extra, isExtra := t.cardNumbers[render.Value]
		if number := own.CardNumber.Or(units.If(isExtra, extra)).Or(library.CardNumber); number.Known {
			device.Files = append(device.Files, fmt.Sprint("/dev/dri/card", number.Value))
		}
		if render.Known {
			device.Files = append(device.Files, fmt.Sprint("/dev/dri/renderD", render.Value))
		}
		members[i] = member{place: at, device: device, index: library.Index, partial: partial, gpuID: kfd.gpuID}
	}
	return members
}

// model goes by the PCI device id where it can, since the names that drivers give vary between releases.
func (f Family) model(facts Facts) string {
	for _, card := range hal.Catalogue() {
		if card.Vendor == f.Vendor && card.Product == facts.Product.Value {
			return card.Model
		}
	}
	unnamed := string(f.Vendor)
	if facts.Product.Known {
		unnamed = fmt.Sprintf("%s %04x", f.Vendor, facts.Product.Value)
	}
	return cmp.Or(f.Models[facts.Product.Value], facts.Model, unnamed)
}

// identity returns what tells a card from others wherever it is plugged in, or "".
func (f Family) identity(facts Facts) string {
	switch {
	case f.SerialIDs && facts.Serial != "":
		return idSafe.Replace(facts.Serial)
	case facts.UniqueID.Known:
		return fmt.Sprintf("%016x", facts.UniqueID.Value)
	}
	return ""
}

var idSafe = strings.NewReplacer(",", "-", ":", "-", ";", "-", " ", "-", "/", "-")
