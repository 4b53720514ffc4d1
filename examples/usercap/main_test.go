package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestAUserStopsAtTheCapUntilAPodLeaves(t *testing.T) {
	host, err := sdk.NewTestHost(sdk.Manifest{}, newCap(), `{"label": "user", "cards": 1.5}`)
	require.NoError(t, err)
	node := &sdk.Node{Cards: []*sdk.Card{{Vendor: "NVIDIA", MemoryMib: 16_000}}}
	pod := func(user string, memoryMiB int64, cores int32) *sdk.Pod {
		request := &sdk.Request{Vendor: "NVIDIA", Count: 1, MemoryMib: memoryMiB, CorePercent: cores}
		return &sdk.Pod{Labels: []*sdk.Pair{{Key: "user", Value: user}}, Requests: []*sdk.Request{request}}
	}
	refused := func(pod *sdk.Pod) bool { return host.Score(pod, node).Reason() == "UserAtCardCap" }

	require.False(t, refused(pod("a", 12_000, 0)))
	host.Place(&sdk.PlacedPod{Id: 1, Pod: pod("a", 16_000, 0), GpuMilli: 1000})
	require.True(t, refused(pod("a", 12_000, 0)))
	require.True(t, refused(pod("a", 1000, 60)))
	require.False(t, refused(pod("a", 8000, 50)))
	require.False(t, refused(pod("b", 12_000, 0)))
	host.Remove(1)
	require.False(t, refused(pod("a", 12_000, 0)))
}

func TestWrongSettingsAreRefused(t *testing.T) {
	for _, config := range []string{`{"cards": -1}`, `{"card": 1}`, `{"label": ""}`, `[]`} {
		_, err := sdk.NewTestHost(sdk.Manifest{}, newCap(), config)
		require.Error(t, err, config)
	}
}
