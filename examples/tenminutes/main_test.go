package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestAWorkloadIsShieldedForTenMinutesFromItsStart(t *testing.T) {
	host, err := sdk.NewQueueTestHost(sdk.Manifest{}, tenMinutes{}, "")
	require.NoError(t, err)
	host.Set(&sdk.Workload{Id: 1})
	host.Set(&sdk.Workload{Id: 2, Start: host.Now - 60, Decision: &sdk.Decision{ExpectedEnd: 7}})
	host.Set(&sdk.Workload{Id: 3, Start: host.Now, Decision: &sdk.Decision{ShieldedUntil: host.Now + 3600}})
	require.Equal(t, []*sdk.Decision{{Id: 2, ExpectedEnd: 7, ShieldedUntil: host.Now + 540}}, host.Decide())
}
