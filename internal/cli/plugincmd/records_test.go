package plugincmd

import (
	"fmt"
	"hash/fnv"
	"math"
	"strings"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// The records here set every field that the kept modules know. Test later fields in laterCases.

func digests(messages ...interface{ MarshalVT() ([]byte, error) }) string {
	var sums []string
	for _, message := range messages {
		encoded, _ := message.MarshalVT()
		hash := fnv.New32a()
		hash.Write(encoded)
		sums = append(sums, fmt.Sprintf("%x", hash.Sum32()))
	}
	return strings.Join(sums, " ")
}

var somePairs = []*abi.Pair{{Key: "do", Value: "digest"}, {Key: "long", Value: strings.Repeat("é", 200)}, {}}

func fullPod() *abi.Pod {
	return &abi.Pod{
		Name: "p", Namespace: "ns", Priority: math.MinInt32, CpuMilli: -1, MemoryBytes: math.MaxInt64,
		Labels: somePairs, Annotations: somePairs[1:], Budgets: []*abi.Budget{{Vendor: "AMD", MemoryMib: 1}},
		Requests: []*abi.Request{{}, {
			Vendor: "DCU", Count: 2, MemoryMib: 3, MemoryPercent: 4, CorePercent: 5, Transient: true, UseModels: []string{"a", ""},
			AvoidModels: []string{"b"}, UseIds: []string{"c"}, AvoidIds: []string{"d"}, SameNuma: true, Modes: "e",
		}},
	}
}

func fullNode() *abi.Node {
	return &abi.Node{
		Slot: 128, Name: "n", CpuMilli: 1, MemoryBytes: 1 << 40, UsedCpuMilli: 2, UsedMemoryBytes: 3, Labels: somePairs, Annotations: somePairs[:1],
		Cards: []*abi.Card{{
			Id: "a", Vendor: "b", Model: "c", Numa: -1, Unavailable: "d", Slots: 1, MemoryMib: 2, Cores: 3, FullCores: 4, UsedSlots: 5,
			UsedMemoryMib: 6, UsedCores: 7, Mode: "e", WholeOnly: true, Links: []byte{0, 255},
		}, {}},
	}
}

func cpu(milli int64) []*abi.Amount { return []*abi.Amount{{Resource: "cpu", Value: milli}} }

func fullQuotaPod() *abi.QuotaPod {
	return &abi.QuotaPod{
		Quota: "team", Amounts: cpu(1), Priority: -2, NonPreemptible: true, StartTime: 1 << 33, Leaving: true,
		Namespace: "ns", Labels: somePairs, Annotations: somePairs[:1],
	}
}

func fullChanges() *abi.QuotaChanges {
	return &abi.QuotaChanges{
		Capacity: &abi.Capacity{Total: cpu(math.MaxInt64)}, Removed: []string{"old"},
		Quotas: []*abi.Quota{{
			Name: "team", Parent: "a", Tree: "b", Min: cpu(0), Max: cpu(1), Weight: cpu(2), KeepsMin: true, Unshared: true, IsDefault: true,
			IsTreeRoot: true, TreeTotal: cpu(3), OutsideCapacity: true,
		}},
		Usage: []*abi.Usage{{
			Quota: "team", Request: cpu(4), Used: cpu(5), NonPreemptibleRequest: cpu(6), NonPreemptibleUsed: cpu(7), Leaving: cpu(8), SmallestWaiting: cpu(9),
		}},
	}
}
