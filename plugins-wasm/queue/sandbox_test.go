package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// Fuel, unlike time, is the same on every machine.
func TestALargeClusterFitsTheSandboxAndIdlesCheaply(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	runtime, err := sandbox.NewRuntime(t.Context(), sandbox.Options{MemoryBytes: 256 << 20, CacheDir: sandbox.UserCacheDir(t.Context())})
	check(err)
	defer runtime.Close(t.Context())
	wasm, err := builtin.Queue()
	check(err)
	module, err := runtime.Compile(t.Context(), wasm)
	check(err)
	instance, err := module.Instantiate(t.Context(), func(line string) { t.Log(line) })
	check(err)
	defer instance.Close()
	_, err = instance.Call(abi.Op_OP_CONFIGURE, nil, 0)
	check(err)

	const start, batch = 20_000 * sdk.Day, 100
	var fuel sandbox.Fuel
	var spent time.Duration
	call := func(query *abi.QueueQuery) (askAt int64) {
		query.GpuMilli = 40_000_000
		request, err := query.MarshalVT()
		check(err)
		began := time.Now()
		encoded, err := instance.Call(abi.Op_OP_QUEUE, request, 200_000*sandbox.Fuel(len(query.Workloads)))
		check(err)
		fuel, spent = fuel+instance.FuelUsed(), spent+time.Since(began)
		var answer abi.Answer
		check(answer.UnmarshalVT(encoded))
		return answer.QueuePlan.AskAt
	}
	send := func(from, to uint64, obstacle sdk.Obstacle, started int64) {
		for ; from < to; from += batch {
			query := &abi.QueueQuery{Now: start}
			for id := from; id < from+batch; id++ {
				query.Workloads = append(query.Workloads, &sdk.Workload{Id: id + 1, Team: fmt.Sprint("team-", id%20), Pods: 1, GpuMilli: 1000 << (id % 4),
					Arrival: start, Start: started, Obstacle: obstacle, Decision: &sdk.Decision{Id: id + 1, Key: start}})
			}
			call(query)
		}
	}
	for _, span := range [][2]uint64{{0, 10_000}, {10_000, 150_000}} {
		send(span[0], span[1], sdk.ObstacleUntried, 0)
		send(span[0], span[1], sdk.ObstacleNone, start)
		t.Logf("%d pods: %v and %d fuel each, %d MiB", span[1], spent/time.Duration(span[1]), fuel/sandbox.Fuel(span[1]), instance.MemoryBytes()>>20)
	}
	send(150_000, 200_000, sdk.ObstacleRoom, 0)
	burst := fuel
	fuel, spent = 0, 0
	for now := int64(start + 1); now != 0 && now < start+10*sdk.Minute; {
		now = call(&abi.QueueQuery{Now: now})
	}
	t.Logf("ten idle minutes: %v, %d MiB", spent, instance.MemoryBytes()>>20)
	if fuel > burst/10 {
		t.Errorf("ten idle minutes took %d fuel, and taking all pods in %d", fuel, burst)
	}
}
