package containerspec

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
)

// A mask has a bit for each compute unit, from the low end of its first word.
type mask [2]uint64

const maskBits = 128

func maskOf(units grant.Units) (m mask) {
	for _, unit := range units {
		m[unit/64] |= 1 << (unit % 64)
	}
	return m
}

func (m mask) units() (units grant.Units) {
	for unit := range maskBits {
		if m[unit/64]&(1<<(unit%64)) != 0 {
			units = append(units, unit)
		}
	}
	return units
}

// A vdcu is a share of a DCU, as its folder's name and its file describe it.
type vdcu struct {
	// folder is empty for one that was made with Hygon's tools.
	folder         string
	pod            types.UID
	card, pipe, id int
	mask           mask
	// These are only in the file.
	address   string
	memoryMiB int64
}

func (v *vdcu) nameFolder(container string) {
	v.folder = fmt.Sprintf("%s_%s_%d_%d_%d_%016x_%016x", v.pod, container, v.card, v.pipe, v.id, v.mask[0], v.mask[1])
}

func parseFolder(name string) (vdcu, bool) {
	fields := strings.Split(name, "_")
	if len(fields) != 7 || !isUID(fields[0]) {
		return vdcu{}, false
	}
	valid := true
	number := func(i, base, bits int) uint64 {
		n, err := strconv.ParseUint(fields[i], base, bits)
		valid = valid && err == nil
		return n
	}
	v := vdcu{
		folder: name, pod: types.UID(fields[0]), card: int(number(2, 10, 16)), pipe: int(number(3, 10, 16)), id: int(number(4, 10, 16)),
		mask: mask{number(5, 16, 64), number(6, 16, 64)},
	}
	return v, valid
}

// file returns the text for a reader to whom the card has that index.
func (v *vdcu) file(card int) string {
	return fmt.Sprintf("PciBusId: %s\ncu_mask: 0x%016x\ncu_mask: 0x%016x\ncu_count: %d\nmem: %d MiB\ndevice_id: %d\nvdev_id: %d\npipe_id: %d\nenable: 1\n",
		v.address, v.mask[0], v.mask[1], len(v.mask.units()), v.memoryMiB, card, v.id, v.pipe)
}

// parseFile reads what it can of a host's copy.
func parseFile(id int, text string) vdcu {
	v, word := vdcu{id: id, card: -1}, 0
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		switch value = strings.TrimSpace(value); key {
		case "PciBusId":
			v.address = strings.ToLower(value)
		case "cu_mask":
			if word < len(v.mask) {
				v.mask[word], _ = strconv.ParseUint(strings.TrimPrefix(value, "0x"), 16, 64)
				word++
			}
		case "mem":
			v.memoryMiB, _ = strconv.ParseInt(strings.TrimSuffix(value, " MiB"), 10, 64)
		case "device_id":
			v.card, _ = strconv.Atoi(value)
		case "pipe_id":
			v.pipe, _ = strconv.Atoi(value)
		}
	}
	return v
}
