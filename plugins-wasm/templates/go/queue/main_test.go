package main

import (
	"slices"
	"testing"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestUrgentWorkGoesFirstWithinItsPriority(t *testing.T) {
	host, err := sdk.NewQueueTestHost(manifest, policy{}, "")
	if err != nil {
		t.Fatal(err)
	}
	host.Set(&sdk.Workload{Id: 1})
	host.Set(&sdk.Workload{Id: 2, Labels: []*sdk.Pair{{Key: urgent, Value: "true"}}})
	host.Set(&sdk.Workload{Id: 3, Priority: 1})
	host.Decide()
	if got, want := host.Order(), []uint64{3, 2, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
