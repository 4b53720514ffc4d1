package sdk

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func FuzzNodeDecoderAgreesWithTheGeneratedCode(f *testing.F) {
	idle := &Card{Vendor: "NVIDIA", Model: "T4", Slots: 10, MemoryMib: 16_000, Links: []byte{1, 2}}
	used := &Card{Vendor: "NVIDIA", Model: "T4", Slots: 10, MemoryMib: 16_000, UsedSlots: 1}
	for _, query := range []*abi.Query{
		{Pod: &Pod{CpuMilli: 1}, Slots: []uint32{3, 300}, Nodes: []*Node{
			{Slot: 300, CpuMilli: 64_000, UsedMemoryBytes: 1 << 40, Cards: []*Card{used, idle, idle, {}, {}, used}, Labels: []*Pair{{Key: "a"}}}, {Slot: 3},
		}},
		{Nodes: []*Node{{Name: "named", CpuMilli: 1, Cards: []*Card{idle, idle}}}},
	} {
		data, err := query.MarshalVT()
		require.NoError(f, err)
		f.Add(data)
		f.Add(append(data, data...))
		f.Add(data[:len(data)/2])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		want, got := abi.Query{Pod: &Pod{}}, abi.Query{Pod: &Pod{}}
		if want.UnmarshalVTUnsafe(data) != nil {
			require.Error(t, decodeQuery(data, &got))
			return
		}
		require.NoError(t, decodeQuery(data, &got))
		require.Equal(t, &want, &got)
	})
}
