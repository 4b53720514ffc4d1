package containerspec

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A node has this many vDCU ids, and a card this many pipes and running vDCUs.
const vdcuIDs, pipes, sharesPerCard = 200, 20, 4

const fileName = "vdev%d.conf"

func (h *Host) vdcuDir() string        { return filepath.Join(h.vgpuDir(), "dcu") }
func (h *Host) hostCopy(id int) string { return filepath.Join(h.VDevDir, fmt.Sprintf(fileName, id)) }

// fewestUnits is the least on which unitsFor can keep its promise.
const fewestUnits = 51

func takesVDCUs(card *inventory.Card) bool {
	total := card.ComputeUnits
	return total.Known && total.Value >= fewestUnits && total.Value <= maskBits && card.Address != ""
}

// unitsFor returns the size of a share's mask: its percentage rounded down, but at least one unit. Shares that add up
// to 100 percent always fit, because a large one leaves a unit for each that can join it.
func unitsFor(percent int32, total int) int {
	others := min(sharesPerCard-1, 100-int(percent))
	return max(1, min(int(percent)*total/100, total-others))
}

func (v *vdcu) isOn(card *inventory.Card) bool {
	return v.address == card.Address || v.address == "" && v.card == card.Index
}

// LimitDCUs changes the entries of cards that are yet to be offered, so that the scheduler places no share which
// limitDCU would refuse.
func (h *Host) LimitDCUs(cards inventory.Inventory) {
	// An error is reported when a share is served.
	existing := sync.OnceValue(func() []vdcu { all, _ := h.vdcus(); return all })
	for _, card := range cards {
		switch {
		case card.Vendor != hal.DCU:
			continue
		case h.Unenforced:
			card.Entry.Mode = hami.ModeUnenforced
		case !takesVDCUs(card):
			card.Entry.Mode = hami.ModeWhole
		}
		taken := 0
		for _, v := range existing() {
			if v.folder == "" && v.isOn(card) {
				taken += len(v.mask.units())
			}
		}
		// Hygon's tools have given these units away. Each share may be rounded up by less than one more.
		if total := card.ComputeUnits.Value; taken > 0 && takesVDCUs(card) {
			card.Entry.Cores = int32(100 * max(0, total-taken-sharesPerCard) / total)
		}
	}
}

func (h *Host) limitDCU(equipment *Equipment, order Order) error {
	switch {
	case !order.isShare():
		return nil
	case len(order.Cards) > 1:
		return h.unenforced("a container can have only one vDCU, so nothing would limit its shares of several cards")
	}
	card, part := order.Cards[0], &order.Grant.Parts[0]
	switch {
	case !takesVDCUs(card):
		return h.unenforced(fmt.Sprintf("a vDCU needs a PCI address and %d to %d compute units, but card %s has %q and %s",
			fewestUnits, maskBits, part.CardID, card.Address, card.ComputeUnits))
	case part.Cores == 0:
		return h.unenforced("a vDCU needs some of the card's cores, and it asks for none")
	}
	v, made := parseFolder(order.Grant.VDCU)
	if !made {
		var err error
		if v, err = h.newVDCU(order); err != nil {
			return err
		}
		order.Grant.VDCU, part.Units = v.folder, v.mask.units()
	}
	v.address, v.memoryMiB = card.Address, part.MemoryMiB

	folder := filepath.Join(h.vdcuDir(), v.folder)
	h.mount(equipment, folder, "/etc/vdev/docker", readOnly)
	h.mountIfThere(equipment, "/opt/hygondriver", h.DTKDir)
	// The folder comes first and goes last, since only its name says whose the host's copy is.
	if err := errors.Join(makeDir(folder, 0o755), os.MkdirAll(h.VDevDir, 0o755)); err != nil {
		return err
	}
	return errors.Join(writeFile(filepath.Join(folder, fmt.Sprintf(fileName, 0)), v.file(0)), writeFile(h.hostCopy(v.id), v.file(v.card)))
}

// newVDCU picks an id, a pipe and compute units for an order's one card.
func (h *Host) newVDCU(order Order) (vdcu, error) {
	card, part := order.Cards[0], order.Grant.Parts[0]
	existing, err := h.vdcus()
	if err != nil {
		return vdcu{}, err
	}
	var usedIDs, usedPipes []int
	var reserved grant.Units
	for _, other := range existing {
		usedIDs = append(usedIDs, other.id)
		owner := slices.IndexFunc(order.Known, func(g *grant.Grant) bool { return g.VDCU != "" && g.VDCU == other.folder })
		named := other.isOn(card)
		if named || owner >= 0 && order.Known[owner].On(part.CardID).CardID != "" {
			usedPipes = append(usedPipes, other.pipe)
		}
		if named && owner < 0 {
			reserved = append(reserved, other.mask.units()...)
		}
	}
	v := vdcu{pod: order.Grant.Holder(), card: card.Index, pipe: lowestFree(usedPipes), id: lowestFree(usedIDs)}
	if v.id >= vdcuIDs || v.pipe >= pipes {
		return vdcu{}, fmt.Errorf("card %s has no vDCU id or pipe left; see the files in %s", part.CardID, h.VDevDir)
	}
	total := card.ComputeUnits.Value
	units, err := order.Held.PickUnits(order.Grant, part.CardID, unitsFor(part.Cores, total), total, 1, reserved)
	v.mask = maskOf(units)
	v.nameFolder(order.Grant.Name())
	return v, err
}

func lowestFree(used []int) (n int) {
	for slices.Contains(used, n) {
		n++
	}
	return n
}

// vdcus lists those on the host, by id. It reads no file in a container's folder, which HAMi lets the container write.
func (h *Host) vdcus() ([]vdcu, error) {
	folders, folderErr := readDir(h.vdcuDir())
	files, fileErr := readDir(h.VDevDir)
	if err := cmp.Or(folderErr, fileErr); err != nil {
		return nil, err
	}
	var all []vdcu
	for _, entry := range folders {
		if v, valid := parseFolder(entry.Name()); valid {
			all = append(all, v)
		}
	}
	for _, entry := range files {
		var id int
		if _, err := fmt.Sscanf(entry.Name(), fileName, &id); err != nil || entry.Name() != fmt.Sprintf(fileName, id) {
			continue
		}
		text, err := os.ReadFile(h.hostCopy(id))
		if err != nil {
			return nil, err
		}
		copied := parseFile(id, string(text))
		if i := slices.IndexFunc(all, func(v vdcu) bool { return v.id == id }); i >= 0 {
			all[i].address, all[i].memoryMiB = copied.address, copied.memoryMiB
		} else {
			all = append(all, copied)
		}
	}
	slices.SortStableFunc(all, func(a, b vdcu) int { return a.id - b.id })
	return all, nil
}

// Adopt fills in the masks of grants that were read from running pods, from the vDCUs that those pods have. HAMi
// names each folder after the pod's first app container, and card 0 for any id that is no number, so a vDCU is
// matched by its size before anything else.
func (h *Host) Adopt(grants grant.Grants, cards inventory.Inventory) error {
	if !slices.ContainsFunc(grants, func(g *grant.Grant) bool { return g.Vendor == string(hal.DCU) }) {
		return nil
	}
	existing, err := h.vdcus()
	for _, v := range existing {
		var best *grant.Grant
		bestScore := 0
		for _, g := range grants.Of(v.pod, string(hal.DCU)) {
			if g.VDCU != "" || len(g.Parts) != 1 {
				continue
			}
			score, part := 1, g.Parts[0]
			if part.MemoryMiB == v.memoryMiB {
				score += 4
			}
			if card := cards.Find(part.CardID); card != nil && unitsFor(part.Cores, card.ComputeUnits.Value) == len(v.mask.units()) {
				score += 2
			}
			if card := cards.Find(part.CardID); card != nil && card.Index == v.card {
				score++
			}
			if score > bestScore {
				best, bestScore = g, score
			}
		}
		if best != nil {
			best.VDCU, best.Parts[0].Units = v.folder, v.mask.units()
		}
	}
	return err
}

// removeHostCopy leaves a copy whose id another folder has too.
func (h *Host) removeHostCopy(folder string) error {
	own, valid := parseFolder(folder)
	if !valid {
		return nil
	}
	existing, err := h.vdcus()
	if err != nil || slices.ContainsFunc(existing, func(v vdcu) bool { return v.id == own.id && v.folder != folder }) {
		return err
	}
	if err := os.Remove(h.hostCopy(own.id)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
