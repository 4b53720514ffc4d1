package main

import (
	"testing"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestTheRankIsTheScore(t *testing.T) {
	host, err := sdk.NewTestHost(manifest, policy{}, "")
	if err != nil {
		t.Fatal(err)
	}
	for rank, want := range map[string]sdk.Verdict{"70": sdk.Score(70), "-1": sdk.Refuse("NegativeRank"), "junk": sdk.Score(0)} {
		node := &sdk.Node{Labels: []*sdk.Pair{{Key: rankLabel, Value: rank}}}
		if got := host.Score(&sdk.Pod{}, node); got != want {
			t.Errorf("rank %s: got %v, want %v", rank, got, want)
		}
	}
}
