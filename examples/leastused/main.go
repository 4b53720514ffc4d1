// Leastused serves first the team that has used the cluster least of late. Priority still comes before that.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

// What a team used this long ago counts half.
const halfLife = sdk.Day

func init() { sdk.RegisterQueue(sdk.Manifest{Name: "leastused"}, leastUsed{}) }

type leastUsed struct{}

func (leastUsed) Decide(queue *sdk.Queue) {
	queue.OrderByTeam(func(team *sdk.Team) float64 { return queue.RecentUsage(team, halfLife) })
}

func main() {}
