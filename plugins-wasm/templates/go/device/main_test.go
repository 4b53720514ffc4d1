package main

import (
	"slices"
	"testing"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestTheFullestCardWithRoomIsTaken(t *testing.T) {
	host, err := sdk.NewTestHost(manifest, policy{}, "")
	if err != nil {
		t.Fatal(err)
	}
	node := &sdk.Node{}
	for _, used := range []int64{0, 9000, 5000} {
		node.Cards = append(node.Cards, &sdk.Card{Vendor: "NVIDIA", Slots: 10, MemoryMib: 10_000, UsedMemoryMib: used})
	}
	pod := &sdk.Pod{Requests: []*sdk.Request{{Vendor: "NVIDIA", Count: 1, MemoryMib: 2000}}}
	if cards, verdict := host.Assign(pod, node), host.Score(pod, node); !slices.Equal(cards, []int{2}) || verdict != sdk.Score(50) {
		t.Errorf("got cards %v and %v, want card 2 and a score of 50", cards, verdict)
	}
}
