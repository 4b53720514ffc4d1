package plugincmd

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

var shareCases = []conformanceCase{
	{"score", "a card's limits on shares arrive", func(t *testing.T, p *probe) {
		pod, node := fullPod(), fullNode()
		node.Cards[0].MinCores, node.Cards[0].ShareAlone = 8, true
		require.Equal(t, []string{digests(pod, node)}, p.mustScore(pod, node).Reasons)
	}},
	// The probe prefers the card with the most memory in use, which here is the one with the limits.
	{"device", "a card's limits on shares are kept", func(t *testing.T, p *probe) {
		for _, test := range []struct {
			count, cores int32
			want         []uint32
		}{{1, 8, []uint32{2}}, {1, 7, []uint32{1}}, {2, 8, []uint32{1, 0}}} {
			pod, node := &abi.Pod{Requests: []*abi.Request{{Vendor: "DCU", Count: test.count, MemoryMib: 500, CorePercent: test.cores}}}, &abi.Node{}
			for i := range int64(3) {
				node.Cards = append(node.Cards, &abi.Card{Vendor: "DCU", Slots: 4, MemoryMib: 1000, Cores: 100, FullCores: 100, UsedMemoryMib: 100 * i})
			}
			node.Cards[2].MinCores, node.Cards[2].ShareAlone = 8, true
			got, _, err := p.Assign(&abi.Query{Pod: pod, Nodes: []*abi.Node{node}, Slots: []uint32{0}})
			require.NoError(t, err)
			require.Equal(t, test.want, got, "%+v", test)
		}
	}},
}
