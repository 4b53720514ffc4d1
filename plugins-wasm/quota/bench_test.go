package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// onePod is what each pod of a forest asks for.
var onePod = amounts{cpu: 4000, "inlay.dev/gpu-milli": 1000, memory: 16 << 30, gpu: 1}.list()

func times(pods int64) []*sdk.Amount { return skewed(pods, 0) }

// skewed adds a fraction of a pod, which may be negative.
func skewed(pods int64, skew float64) []*sdk.Amount {
	list := make([]*sdk.Amount, len(onePod))
	for i, a := range onePod {
		list[i] = &sdk.Amount{Resource: a.Resource, Value: max(a.Value*pods+int64(float64(a.Value)*skew), 0)}
	}
	return list
}

// A forest is many quotas in a module, with up to 40 pods in each leaf.
type forest struct {
	module *guest.Plugin
	size   int
	leaves []*leaf
	random *rand.Rand
	// bound is the last pod's leaf, which the next call tells of the pod's start.
	bound *leaf
	// free is how many more pods the cluster has room for.
	free  int64
	ended []*leaf
}

type leaf struct {
	name          string
	pods, backlog int64
	skew          float64
}

func (l *leaf) usage(waiting int64) *sdk.Usage {
	waiting += l.backlog
	u := &sdk.Usage{Quota: l.name, Request: skewed(l.pods+waiting, l.skew), Used: skewed(l.pods, l.skew)}
	if waiting > 0 {
		u.SmallestWaiting = onePod
	}
	return u
}

// A shape is what a forest is like at any size. Its leaves have up to so many different weights, and its cluster has
// room for podsPerLeaf.
type shape struct {
	levels, weights int
	podsPerLeaf     int64
	// These make the leaves differ by fractions of a pod: in their demands and uses, or in their mins.
	unlikePods, unlikeMins bool
}

// skewOf gives each quota its own fraction of a pod. They add up to 0.
func skewOf(i, size int, unlike bool) float64 {
	if !unlike {
		return 0
	}
	return float64(i/2+1) / float64(size) * float64(i%2*2-1)
}

// plant returns a forest and the query that loads it.
func plant(t testing.TB, size int, s shape) (*forest, *abi.QuotaQuery) {
	f := &forest{module: load(t, ""), size: size, random: rand.New(rand.NewPCG(1, 2))}
	t.Cleanup(f.module.Release)
	fanOut := int(math.Ceil(math.Pow(float64(size), 1/float64(s.levels))))
	changes, leaves := &sdk.QuotaChanges{}, make([]int64, size)
	// The quotas are numbered level by level.
	for i := size - 1; i >= 0; i-- {
		if leaves[i] == 0 {
			leaves[i], f.leaves = 1, append(f.leaves, &leaf{name: fmt.Sprint("quota-", i), pods: f.random.Int64N(40), skew: skewOf(i, size, s.unlikePods)})
			changes.Usage = append(changes.Usage, f.leaves[len(f.leaves)-1].usage(0))
		}
		if i >= fanOut {
			leaves[i/fanOut-1] += leaves[i]
		}
	}
	for i, n := range leaves {
		q := &sdk.Quota{Name: fmt.Sprint("quota-", i), Min: skewed(8*n, skewOf(i, size, s.unlikeMins)), Max: times(64 * n), Weight: times(64*n + int64(i%s.weights))}
		if i >= fanOut {
			q.Parent = fmt.Sprint("quota-", i/fanOut-1)
		}
		changes.Quotas = append(changes.Quotas, q)
	}
	changes.Capacity = &sdk.Capacity{Total: times(s.podsPerLeaf * int64(len(f.leaves)))}
	f.bound = f.leaves[0]
	return f, &abi.QuotaQuery{Changes: changes, Report: true}
}

// ask returns the answer, and the time spent in the module.
func (f *forest) ask(t testing.TB, query *abi.QuotaQuery) (*abi.Answer, time.Duration) {
	before := f.module.Stats.Nanoseconds.Load()
	answer, err := f.module.Quota(query, f.size)
	if err != nil {
		t.Fatal(err)
	}
	return answer, time.Duration(f.module.Stats.Nanoseconds.Load() - before)
}

// nextPod returns what the scheduler sends for a pod: the last pod's start, this one's demand, and its claim.
func (f *forest) nextPod() *abi.QuotaQuery {
	f.bound.pods = (f.bound.pods + 1) % 40
	return f.claim(f.anyLeaf(), &sdk.QuotaChanges{Usage: []*sdk.Usage{f.bound.usage(0)}})
}

func (f *forest) claim(next *leaf, changes *sdk.QuotaChanges) *abi.QuotaQuery {
	f.bound = next
	changes.Usage = append(changes.Usage, f.bound.usage(1))
	return &abi.QuotaQuery{Changes: changes, Claims: []*sdk.Claim{{Pod: &sdk.QuotaPod{Quota: f.bound.name, Amounts: onePod}}}}
}

// fill makes the cluster exactly full, with pods waiting in two thirds of its leaves.
func (f *forest) fill(t testing.TB, podsPerLeaf int64) {
	changes := &sdk.QuotaChanges{}
	for _, l := range f.leaves {
		l.pods, l.backlog = podsPerLeaf, 10*f.random.Int64N(3)
		changes.Usage = append(changes.Usage, l.usage(0))
	}
	f.ask(t, &abi.QuotaQuery{Changes: changes})
}

// nextInFull is nextPod for a filled forest. Only admitted pods start, and pods end to keep room for ten. Every
// other claim comes from a leaf that lost one, or hardly any would succeed.
func (f *forest) nextInFull(lastAdmitted bool) *abi.QuotaQuery {
	if lastAdmitted {
		f.bound.pods, f.free = f.bound.pods+1, f.free-1
	}
	changes := &sdk.QuotaChanges{Usage: []*sdk.Usage{f.bound.usage(0)}}
	if ending := f.anyLeaf(); f.free < 10 && ending.pods > 0 {
		ending.pods, f.free, f.ended = ending.pods-1, f.free+1, append(f.ended, ending)
		changes.Usage = append(changes.Usage, ending.usage(0))
	}
	next := f.anyLeaf()
	if len(f.ended) > 0 && f.random.IntN(2) == 0 {
		next, f.ended = f.ended[0], f.ended[1:]
	}
	return f.claim(next, changes)
}

func (f *forest) anyLeaf() *leaf { return f.leaves[f.random.IntN(len(f.leaves))] }

func TestTenThousandQuotasFitTheSandbox(t *testing.T) {
	for _, levels := range []int{1, 4} {
		f, everything := plant(t, 10_000, shape{levels: levels, weights: 7, podsPerLeaf: 16})
		answer, took := f.ask(t, everything)
		require.Len(t, answer.Statuses, 10_000)
		t.Logf("%d levels: %v, %d million fuel, %d MiB of memory, an answer of %d KiB",
			levels, took, f.module.Stats.Fuel.Load()/1e6, f.module.Stats.MemoryBytes.Load()>>20, answer.SizeVT()>>10)
	}
}

// BenchmarkPod takes turns between 1,000 and 10,000 quotas. A scarce cluster has lost a fifth of the room that its
// pods need. A full one has a queue, and room for ten pods. An unlike one is scarce, and no two weights are equal.
// A suffix names what else differs from leaf to leaf.
func BenchmarkPod(b *testing.B) {
	for _, c := range []struct {
		name string
		shape
		full bool
	}{
		{name: "tree/ample", shape: shape{levels: 4, weights: 7, podsPerLeaf: 64}},
		{name: "tree/scarce", shape: shape{levels: 4, weights: 7, podsPerLeaf: 16}},
		{name: "tree/full", shape: shape{levels: 4, weights: 7, podsPerLeaf: 16}, full: true},
		{name: "flat/ample", shape: shape{levels: 1, weights: 7, podsPerLeaf: 64}},
		{name: "flat/scarce", shape: shape{levels: 1, weights: 7, podsPerLeaf: 16}},
		{name: "flat/full", shape: shape{levels: 1, weights: 7, podsPerLeaf: 16}, full: true},
		{name: "flat/scarce-pods", shape: shape{levels: 1, weights: 7, podsPerLeaf: 16, unlikePods: true}},
		{name: "flat/scarce-mins", shape: shape{levels: 1, weights: 7, podsPerLeaf: 16, unlikeMins: true}},
		{name: "flat/full-pods", shape: shape{levels: 1, weights: 7, podsPerLeaf: 16, unlikePods: true}, full: true},
		{name: "flat/unlike", shape: shape{levels: 1, weights: 10_000, podsPerLeaf: 16}},
	} {
		b.Run(c.name, func(b *testing.B) {
			var forests [2]*forest
			for i, size := range []int{1_000, 10_000} {
				f, everything := plant(b, size, c.shape)
				f.ask(b, everything)
				if forests[i] = f; c.full {
					f.fill(b, c.podsPerLeaf)
				}
			}
			const turn = 100
			var spent [2]float64
			var admitted [2]bool
			refused := 0
			for b.Loop() {
				for i, f := range forests {
					for range turn {
						var query *abi.QuotaQuery
						if c.full {
							query = f.nextInFull(admitted[i])
						} else {
							query = f.nextPod()
						}
						answer, took := f.ask(b, query)
						spent[i] += took.Seconds() * 1e6
						if admitted[i] = answer.Admissions[0].Refusal == sdk.RefusalNone; !admitted[i] {
							refused++
						}
					}
				}
			}
			pods := float64(turn * b.N)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(spent[0]/pods, "µs/pod@1k")
			b.ReportMetric(spent[1]/pods, "µs/pod@10k")
			b.ReportMetric(spent[1]/spent[0], "10k/1k")
			b.ReportMetric(50*float64(refused)/pods, "%refused")
		})
	}
}

// BenchmarkReport times the report that follows 800 pods among 1,000 quotas.
func BenchmarkReport(b *testing.B) {
	f, everything := plant(b, 1_000, shape{levels: 4, weights: 7, podsPerLeaf: 64})
	f.ask(b, everything)
	var spent time.Duration
	for b.Loop() {
		for range 800 {
			f.ask(b, f.nextPod())
		}
		_, took := f.ask(b, &abi.QuotaQuery{Report: true})
		spent += took
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(spent.Seconds()*1e3/float64(b.N), "ms/report")
}
