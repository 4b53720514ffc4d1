package ledger

import (
	"math"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Room is the most that any one of some cards has free. It rules out most of a packed cluster without a look at cards.
type Room struct{ memoryMiB, corePercent int64 }

// RoomOf sums up cards.
func RoomOf(cards []*abi.Card) Room {
	room := Room{-1, -1}
	for _, c := range cards {
		if c.Unavailable != "" || c.UsedSlots >= c.Slots || c.Cores > 0 && c.UsedCores >= c.Cores {
			continue
		}
		// A request's cores are rounded down.
		percent := int64(math.MaxInt64)
		if c.FullCores > 0 {
			percent = (100*(int64(c.Cores)-int64(c.UsedCores)) + 99) / int64(c.FullCores)
		}
		room = Room{max(room.memoryMiB, c.MemoryMib-c.UsedMemoryMib), max(room.corePercent, percent)}
	}
	return room
}

// Lacks returns true only if MayVerify would return false.
func (r Room) Lacks(pod *abi.Pod) bool {
	for _, request := range pod.Requests {
		if request.Count > 0 && (request.MemoryMib > r.memoryMiB || int64(request.CorePercent) > r.corePercent) {
			return true
		}
	}
	return false
}
