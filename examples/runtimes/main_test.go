package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestOnlyLargeWaitingWorkloadsWithoutARunTimeAreHeld(t *testing.T) {
	host, err := sdk.NewQueueTestHost(sdk.Manifest{}, runTimes{}, "")
	require.NoError(t, err)
	host.Set(&sdk.Workload{Id: 1, GpuMilli: 4000})
	host.Set(&sdk.Workload{Id: 2, GpuMilli: 8000})
	host.Set(&sdk.Workload{Id: 3, GpuMilli: 8000, LimitSeconds: 3600})
	host.Set(&sdk.Workload{Id: 4, GpuMilli: 8000, Start: host.Now})
	decisions := host.Decide()
	require.Len(t, decisions, 1)
	require.EqualValues(t, 2, decisions[0].Id)
	require.True(t, decisions[0].Held)
}
