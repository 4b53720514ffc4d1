package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestTheTeamWithTheLeastRecentUsageGoesFirst(t *testing.T) {
	host, err := sdk.NewQueueTestHost(sdk.Manifest{}, leastUsed{}, "")
	require.NoError(t, err)
	// Four days halve 800 card-hours four times, to less than the other team's 100.
	host.SetTeam(&sdk.Team{Name: "yesterday", Usage: []*sdk.UsageDay{{Start: host.Now - sdk.Day, CardSeconds: 100 * sdk.Hour}}})
	host.SetTeam(&sdk.Team{Name: "long-ago", Usage: []*sdk.UsageDay{{Start: host.Now - 5*sdk.Day, CardSeconds: 800 * sdk.Hour}}})
	host.Set(&sdk.Workload{Id: 1, Team: "yesterday"})
	host.Set(&sdk.Workload{Id: 2, Team: "long-ago"})
	host.Set(&sdk.Workload{Id: 3, Team: "new"})
	host.Set(&sdk.Workload{Id: 4, Team: "yesterday", Priority: 1})
	host.Set(&sdk.Workload{Id: 5, Team: "new", GpuMilli: 64_000, Start: host.Now})
	host.Decide()
	require.Equal(t, []uint64{4, 3, 2, 1}, host.Order())

	host.Now += 2 * sdk.Hour
	host.Decide()
	require.Equal(t, []uint64{4, 2, 1, 3}, host.Order(), "the new team has used 128 card-hours")
}
