package ledger

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func TestRoomRulesOutOnlyWhatCannotFit(t *testing.T) {
	random, ruledOut := rand.New(rand.NewPCG(1, 1)), 0
	for range 20_000 {
		var cards []*abi.Card
		for range random.IntN(3) {
			full := []int32{0, 100, 104, 304}[random.IntN(4)]
			cards = append(cards, &abi.Card{
				Slots: 3, UsedSlots: random.Int32N(4), MemoryMib: 10, UsedMemoryMib: random.Int64N(12),
				FullCores: full, Cores: full * random.Int32N(3), UsedCores: random.Int32N(full + 1),
			})
		}
		pod := &abi.Pod{Requests: []*abi.Request{{Count: 1, MemoryMib: random.Int64N(11), MemoryPercent: random.Int32N(101), CorePercent: random.Int32N(101)}}}
		if RoomOf(cards).Lacks(pod) {
			ruledOut++
			require.False(t, MayVerify(pod, cards), "%v on %v", pod, cards)
		}
	}
	require.Greater(t, ruledOut, 10_000)
}
