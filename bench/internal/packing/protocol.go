// Package packing measures how full a policy gets a cluster, by the protocol of the FGD paper's simulator
// (Weng et al., USENIX ATC '23), through the real scheduler and the Wasm module.
package packing

import (
	"errors"
	"fmt"
	"math"
	"math/rand" // The published runs were drawn from this generator.
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

// FirstSeed is the first of the published runs' seeds.
const FirstSeed = 42

// Pods arrive until their demand is this percentage of the cluster's GPU.
const finalPercent = 130

func capacity(trace *workload.Trace) (milli int64) {
	for _, node := range trace.Nodes {
		milli += node.Cards * workload.WholeCard
	}
	return milli
}

func demand(pods []workload.TracePod) (milli int64) {
	for _, pod := range pods {
		milli += pod.Demand()
	}
	return milli
}

// Check refuses a trace on which the protocol cannot run.
func Check(trace *workload.Trace) error {
	total, wanted := capacity(trace), demand(trace.Pods)
	switch {
	case total == 0:
		return errors.New("no node has a GPU, so there is nothing to pack")
	case wanted == 0:
		return errors.New("no pod asks for a GPU, so there is nothing to pack")
	case float64(len(trace.Pods))*float64(total)*finalPercent/100/float64(wanted) > workload.MaxPods:
		return fmt.Errorf("filling these nodes with these pods would take more than the limit of %d pods", workload.MaxPods)
	}
	return nil
}

// Draw returns one run's trace: pods in the order of arrival, and nodes in the order that breaks ties.
func Draw(trace *workload.Trace, seed int64) *workload.Trace {
	random := rand.New(rand.NewSource(seed))
	random.Int()
	sorted := slices.SortedFunc(slices.Values(trace.Pods), func(a, b workload.TracePod) int { return strings.Compare(a.Name, b.Name) })
	pods := slices.Clone(sorted)
	random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })

	target, total := capacity(trace)*finalPercent/100, demand(pods)
	if total > target {
		for total > target {
			i := random.Intn(len(pods))
			total -= pods[i].Demand()
			pods = slices.Delete(pods, i, i+1)
		}
	} else {
		for copies := 1; total < target; copies++ {
			pod := sorted[random.Intn(len(sorted))]
			// The protocol tests one card's worth, so a pod with several may overshoot.
			if total+pod.Milli > target {
				break
			}
			pod.Name = fmt.Sprintf("%s-copy-%d", pod.Name, copies)
			pods, total = append(pods, pod), total+pod.Demand()
		}
	}

	byName := slices.SortedFunc(slices.Values(trace.Nodes), func(a, b workload.TraceNode) int { return strings.Compare(a.Name, b.Name) })
	nodes := make([]workload.TraceNode, len(byName))
	for i, rank := range random.Perm(len(nodes)) {
		nodes[rank] = byName[i]
	}
	return &workload.Trace{Nodes: nodes, Pods: pods, Claims: trace.Claims}
}

// A Placement is where a pod went. Node is "" if it was dropped.
type Placement struct {
	Pod   workload.TracePod
	Node  string
	Cards []int
}

// allocationAt is the mean allocation, in percent, over the submissions after which the demand that has arrived
// rounds to that percentage. If there are none it widens the range, which only a small trace needs.
func allocationAt(placements []Placement, capacity int64, percent float64) float64 {
	for margin := 0.0; len(placements) > 0; margin++ {
		var arrived, placed int64
		sum, count := 0.0, 0
		for _, p := range placements {
			if arrived += p.Pod.Demand(); p.Node != "" {
				placed += p.Pod.Demand()
			}
			if math.Abs(math.RoundToEven(100*float64(arrived)/float64(capacity))-percent) <= margin {
				sum, count = sum+100*float64(placed)/float64(capacity), count+1
			}
		}
		if count > 0 {
			return sum / float64(count)
		}
	}
	return 0
}
