package rank

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

type ranked struct {
	name  string
	score float64
}

// uncached asks other instances about every node afresh, with all its ids, and uses none of this package's state.
func uncached(t *testing.T, plugins []*guest.Plugin, pod *ledger.Pod, nodes []*ledger.Node) (accepted []ranked, refused int) {
	t.Helper()
	for _, node := range nodes {
		total, ok := 0.0, true
		for _, plugin := range plugins {
			require.NoError(t, plugin.Prepare())
			scores, err := plugin.Score(&abi.Query{Pod: pod.Shape(), Slots: []uint32{0}, Nodes: []*abi.Node{{
				CpuMilli: node.CPUMilli, UsedCpuMilli: node.UsedCPUMilli, MemoryBytes: node.MemoryBytes, UsedMemoryBytes: node.UsedMemoryBytes,
				Cards: node.Cards, Labels: guest.Pairs(node.Object.Labels, plugin.Manifest.NodeLabels),
			}}})
			require.NoError(t, err)
			total, ok = total+float64(scores.Values[0]), ok && scores.Refusals[0] == 0
		}
		if ok {
			accepted = append(accepted, ranked{node.Object.Name, total})
		} else {
			refused++
		}
	}
	slices.SortFunc(accepted, func(a, b ranked) int { return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(a.name, b.name)) })
	return accepted, refused
}

func TestCachedAndUncachedRankingAgreeUnderChurn(t *testing.T) {
	coolest := wasmtest.Compile(t, "examples/coolest")
	device, err := builtin.Device()
	require.NoError(t, err)
	for seed, policy := range []string{"pack", "fgd"} {
		second := load(t, coolest, "")
		second.Manifest.IgnoresUse = seed == 0
		f := newFixture(t, policy, second)
		reference := []*guest.Plugin{load(t, device, fmt.Sprintf(`{"policy":%q}`, policy)), load(t, coolest, "")}
		random, arrivals := rand.New(rand.NewPCG(uint64(seed), 9)), histogram{shapes: map[string]*abi.Shape{}}
		var pods, ids []string
		for step := range 1500 {
			switch name := fmt.Sprint("n", random.IntN(30)); random.IntN(12) {
			case 0:
				f.ledger.RemoveNode(name)
			case 1, 2:
				node := Node(name, []string{"T4", "V100", "K100"}[random.IntN(3)], 2+random.IntN(7))
				node.Labels["example.com/inlet-celsius"] = fmt.Sprint(30 + 3*random.IntN(3))
				f.ledger.SetNode(node)
				ids = append(ids, f.ledger.Node(name).Cards[1].Id)
			case 3:
				// Both start afresh, since a new instance adopts a mix that a running one may have ignored.
				if k := random.IntN(20); k < len(reference) {
					f.ranker.scorers[k].Close()
					reference[k].Close()
				}
			case 4, 5, 6, 7, 8:
				if len(pods) > 0 {
					k := random.IntN(len(pods))
					f.ledger.RemovePod(types.UID(pods[k]))
					pods = slices.Delete(pods, k, k+1)
				}
			}

			want := []Want{GPU(1, 4000, 20), GPU(1, 9000, 0), GPU(2, 0, -1), GPU(1, 0, -1), DCU(1, 8000, 30), {}}[random.IntN(6)]
			pod := Pod(fmt.Sprint("p", step), want.CPU(8000*random.Int64N(3)))
			if len(ids) > 0 && random.IntN(8) == 0 {
				pod.Annotations[[]string{"nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid"}[random.IntN(2)]] = ids[len(ids)-1]
			}
			q := f.query(pod)
			f.ranker.Arrive(q.Pod)
			arrivals.add(q.Pod)
			if mix := arrivals.due(); mix != nil {
				reference[0].SetMix(mix)
			}
			require.NoError(t, reference[0].Prepare())
			ranking, err := f.ranker.Rank(q)
			require.NoError(t, err)
			var got []ranked
			for node, score := range ranking.Accepted() {
				got = append(got, ranked{node.Object.Name, score})
				for _, q := range []*Query{q, NewQuery(q.Pod, nil)} {
					verdict, err := f.ranker.Judge(q, node)
					require.NoError(t, err)
					require.Equal(t, Verdict{Score: score}, verdict)
				}
			}
			accepted, refused := uncached(t, reference, q.Pod, f.ledger.Nodes())
			require.Equal(t, accepted, got, "%s, step %d", policy, step)
			counts := map[string]int{}
			for reason, names := range ranking.Refused() {
				refused, counts[reason] = refused-len(names), len(names)
			}
			require.Equal(t, counts, ranking.Reasons())
			if len(got) > 0 {
				// The last node stands for one that was chosen after filters had refused the first.
				last, skipped := len(got)-1, min(1, len(got)-1)
				wantTop := slices.Concat(got[last:], got[skipped:min(last, 3)])
				top := ranking.Top(got[last].name, 2, func(name string) bool { return name == got[0].name }).Nodes
				require.Len(t, top, len(wantTop))
				for i, scores := range top {
					require.Equal(t, wantTop[i], ranked{scores.Node, float64(scores.Scores[0]) + float64(scores.Scores[1])})
				}
			}
			require.Zero(t, refused)
			if len(got) > 0 {
				node := f.ranker.Node(got[0].name)
				assignment, err := f.ranker.Assign(q, node)
				require.NoError(t, err)
				_, err = f.ledger.Reserve(q.Pod, node, assignment.Positions)
				require.NoError(t, err)
				pods = append(pods, pod.Name)
			}
		}
		require.Greater(t, len(f.ranker.scorers[0].views.slots), spareViews, "slots have been reused")
		require.Less(t, len(f.ranker.scorers[0].views.slots), spareViews+40)
	}
}

func TestAPluginThatIgnoresUseIsAskedOnlyWhenTheNodeItselfChanges(t *testing.T) {
	coolest := load(t, wasmtest.Compile(t, "examples/coolest"), "")
	f, node := newFixture(t, "pack", coolest), Node("n", "A100", 8)
	f.ledger.SetNode(node)
	for i := range 10 {
		require.Equal(t, "n", f.place(Pod(fmt.Sprint("p", i), GPU(1, 9000, 10).CPU(1000))))
	}
	require.EqualValues(t, 1, coolest.Stats.CacheMisses.Load())

	node = node.DeepCopy()
	node.Labels["example.com/inlet-celsius"] = "40"
	f.ledger.SetNode(node)
	require.Empty(t, f.place(Pod("late", GPU(1, 9000, 10).CPU(1000))))
	require.EqualValues(t, 2, coolest.Stats.CacheMisses.Load())
	s := f.ranker.scorers[1]
	seen := s.views.slots[s.slotOf[0]].node
	used := f.ranker.scorers[0].views.project(f.ranker.Node("n"), nil)
	used.Slot, used.Labels = seen.Slot, seen.Labels
	require.NotEqual(t, used, seen)
	require.Equal(t, coolest.Manifest.NodeView(used, nil), seen, "the SDK's test host shows the same")
}

func rogueFixture(t *testing.T) (*fixture, func(how string) (float64, error)) {
	t.Helper()
	f := fixtureOf(t, load(t, wasmtest.Compile(t, "internal/testing/wasmtest/rogue"), ""))
	for i := range 100 {
		f.ledger.SetNode(Node(fmt.Sprint("n", i), "T4", 2))
	}
	return f, func(how string) (best float64, err error) {
		pod := Pod("p", GPU(1, 0, -1))
		pod.Labels["rogue"] = how
		ranking, err := f.ranker.Rank(f.query(pod))
		if err == nil {
			for _, best = range ranking.Accepted() {
				break
			}
		}
		return best, err
	}
}

func TestLookalikesShareOneAnswerAndAnEpochDropsIt(t *testing.T) {
	_, rank := rogueFixture(t)
	var scores []float64
	for _, how := range []string{"", "bump", ""} {
		score, err := rank(how)
		require.NoError(t, err)
		scores = append(scores, score)
	}
	require.Equal(t, []float64{0, 1, 1}, scores, "the plugin adds a point each time it is asked with bump")
}

func TestAShapeThatTripsAPluginIsPaused(t *testing.T) {
	f, rank := rogueFixture(t)
	faults := func() uint64 { return f.ranker.scorers[0].Life() - 1 }
	for range 600 {
		_, err := rank("panic")
		require.ErrorContains(t, err, "the policy is broken")
		_, err = rank("")
		require.NoError(t, err)
		f.now = f.now.Add(100 * time.Millisecond)
	}
	require.EqualValues(t, 7, faults(), "at 0, 0.5, 1.5, 3.5, 7.5, 15.5 and 31.5 seconds")
}

func TestFaultsThatAShapeSeldomMeetsDoNotLengthenItsPause(t *testing.T) {
	f, _ := rogueFixture(t)
	s := f.ranker.scorers[0]
	pod, err := ledger.Describe(hami.DefaultVendors(), Pod("p"))
	require.NoError(t, err)
	q := s.question(pod, nil)
	for range 3 {
		require.Error(t, s.failed(q, errors.New("by chance")))
		require.ErrorContains(t, s.scoreAll(q), "by chance")
		f.now = f.now.Add(firstPause)
		for range 10 {
			require.NoError(t, s.scoreAll(q))
		}
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	var c cache
	c.get("busy", 5000)[7].stamp = 1
	for i := range 5000 {
		fresh := c.get(fmt.Sprint(i), 5000)
		require.Zero(t, fresh[9].stamp, "memory that is used again holds no old answer")
		fresh[9].stamp = 1
		require.EqualValues(t, 1, c.get("busy", 5000)[7].stamp)
		require.Less(t, (len(c.newer)+len(c.older)+len(c.dropped))*5000*answerBytes, cacheBytes+1<<20)
	}
}

func TestTheMixIsSentAtGrowingIntervalsAndFollowsAChange(t *testing.T) {
	h := histogram{shapes: map[string]*abi.Shape{}}
	var sentAt []int
	var last *abi.Mix
	for i := 1; i <= 100_000; i++ {
		pod, err := ledger.Describe(hami.DefaultVendors(), Pod("p", Want{}.CPU(int64(1+i/70_000+i%2*i))))
		require.NoError(t, err)
		h.add(pod)
		if mix := h.due(); mix != nil {
			sentAt, last = append(sentAt, i), mix
		}
	}
	require.Equal(t, []int{1, 2, 3, 4, 6, 9, 13, 19, 28}, sentAt[:9])
	require.Equal(t, longestInterval, sentAt[len(sentAt)-1]-sentAt[len(sentAt)-2])
	require.LessOrEqual(t, len(h.shapes), 2*mixShapes, "though every other pod is unique")
	require.EqualValues(t, 2, last.Shapes[0].Pod.CpuMilli, "the newer shape leads, though the older had more pods")
}
