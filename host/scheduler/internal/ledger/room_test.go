package ledger

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func TestRoomRulesOutOnlyWhatCannotFitAndNearlyAllOfThat(t *testing.T) {
	random, ruledOut, missed := rand.New(rand.NewPCG(1, 1)), 0, 0
	seldom := func() bool { return random.IntN(10) == 0 }
	for range 50_000 {
		var cards []*abi.Card
		for range random.IntN(5) {
			full := []int32{0, 100, 104, 304}[random.IntN(4)]
			cards = append(cards, &abi.Card{
				Vendor: map[bool]string{true: "AMD", false: "DCU"}[seldom()], WholeOnly: seldom(), ShareAlone: seldom(), MinCores: map[bool]int32{true: 8}[seldom()], Model: "k100",
				Slots: 3, UsedSlots: random.Int32N(4), MemoryMib: 10, UsedMemoryMib: random.Int64N(12) * random.Int64N(2),
				FullCores: full, Cores: full * random.Int32N(3), UsedCores: random.Int32N(full+1) * random.Int32N(2),
			})
		}
		request := &abi.Request{
			Vendor: "DCU", Count: 1 + random.Int32N(2), MemoryMib: random.Int64N(11) * random.Int64N(2),
			MemoryPercent: min(100, random.Int32N(130)), CorePercent: min(100, random.Int32N(130)),
		}
		if seldom() {
			request.AvoidModels = []string{"k100"}
		}
		pod, room := &abi.Pod{Requests: []*abi.Request{request}}, RoomOf(cards)
		if room.Lacks(pod) {
			ruledOut++
			require.False(t, MayVerify(pod, cards), "%v on %v", pod, cards)
		} else if !MayVerify(pod, cards) && !slices.ContainsFunc(cards, func(c *abi.Card) bool { return c.Cores == 0 }) {
			missed++
		}
	}
	require.Greater(t, ruledOut, 20_000)
	require.Less(t, missed, 50)
}
