package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestCoolerIsBetterUpTo35Degrees(t *testing.T) {
	for celsius, want := range map[string]sdk.Verdict{"20": sdk.Score(15), "35": sdk.Score(0), "36": sdk.Refuse("InletTooHot"), "": sdk.Score(10)} {
		require.Equal(t, want, coolest{}.Score(&sdk.Pod{}, &sdk.Node{Labels: []*sdk.Pair{{Key: inlet, Value: celsius}}}), celsius)
	}
}
