package ledger

import (
	"math"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Room is what a node's open cards have free, in a few bytes. It tells for most pods what MayVerify would, without
// a look at the cards, which are spread over far more memory than the processor keeps at hand.
type Room struct {
	cards []*abi.Card
	// vendor is that of all open cards if they are all alike to a request that names no model, mode or card.
	vendor string
	most   free
	frees  []free
}

type free struct {
	memoryMiB, totalMiB int64
	corePercent         int32
}

// RoomOf sums up cards.
func RoomOf(cards []*abi.Card) Room {
	room, plain := Room{cards: cards, most: free{memoryMiB: -1, corePercent: -1}}, true
	for _, c := range cards {
		if c.Unavailable != "" || c.UsedSlots >= c.Slots || c.Cores > 0 && c.UsedCores >= c.Cores {
			continue
		}
		// A request's cores are rounded down.
		percent := int64(math.MaxInt32)
		if c.FullCores > 0 {
			percent = min((100*(int64(c.Cores)-int64(c.UsedCores))+99)/int64(c.FullCores), math.MaxInt32)
		}
		if c.UsedSlots > 0 && c.Cores == c.FullCores {
			percent = min(percent, 99)
		}
		f := free{c.MemoryMib - c.UsedMemoryMib, c.MemoryMib, int32(max(percent, -1))}
		plain = plain && !c.WholeOnly && !c.ShareAlone && c.MinCores == 0 && c.Variant == 0 && (room.frees == nil || c.Vendor == room.vendor)
		room.vendor, room.frees = c.Vendor, append(room.frees, f)
		room.most.memoryMiB, room.most.corePercent = max(room.most.memoryMiB, f.memoryMiB), max(room.most.corePercent, f.corePercent)
	}
	if !plain {
		room.vendor = ""
	}
	return room
}

// Lacks returns true only if MayVerify would return false.
func (r *Room) Lacks(pod *abi.Pod) bool {
	for _, request := range pod.Requests {
		if request.Count > 0 && (request.MemoryMib > r.most.memoryMiB || request.CorePercent > r.most.corePercent) {
			return true
		}
		missing := request.Count
		for i := 0; i < len(r.frees) && missing > 0; i++ {
			f, memory := &r.frees[i], request.MemoryMib
			if memory == 0 {
				memory = f.totalMiB * int64(request.MemoryPercent) / 100
			}
			if memory <= f.memoryMiB && request.CorePercent <= f.corePercent {
				missing--
			}
		}
		if missing > 0 {
			return true
		}
		if request.Vendor != r.vendor || request.Claimed || len(request.UseModels)+len(request.AvoidModels)+len(request.Modes)+len(request.UseIds)+len(request.AvoidIds) > 0 {
			return !MayVerify(pod, r.cards)
		}
	}
	return false
}
