package plugincmd

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

var version1Cases = []conformanceCase{
	{"score", "the manifest follows the configuration", func(t *testing.T, p *probe) {
		want := &abi.Manifest{Name: "probe", Version: "1", Roles: []abi.Role{abi.Role_ROLE_SCORE}, PodLabels: []string{"do"}, Mix: true, PlacedPods: true}
		require.Equal(t, want, p.Manifest)
		configured, err := p.reload("true")
		require.NoError(t, err)
		require.True(t, configured.Manifest.Uncacheable)
		_, err = p.reload("false")
		require.EqualError(t, err, "refused")
	}},
	{"score", "nodes stay in their slots, and reasons are shared", func(t *testing.T, p *probe) {
		ask := func(nodes []*abi.Node, slots ...uint32) *abi.Scores {
			scores, err := p.Score(&abi.Query{Pod: &abi.Pod{CpuMilli: 4}, Nodes: nodes, Slots: slots})
			require.NoError(t, err)
			return scores
		}
		require.Equal(t, &abi.Scores{Values: []float32{1.5, 0, 0, 0, -2}, Refusals: []uint32{0, 1, 2, 1, 0}, Reasons: []string{"é", "a"}},
			ask([]*abi.Node{{Slot: 300, CpuMilli: 7}, {Slot: 1, Name: "é"}, {Slot: 2, Name: "a"}, {}}, 300, 1, 2, 1, 0))
		require.Equal(t, []float32{1.5, abi.MaxScore}, ask([]*abi.Node{{Slot: 1, CpuMilli: math.MaxInt64}}, 300, 1).Values)
	}},
	{"score", "the exchange in docs/reference/abi.md", func(t *testing.T, p *probe) {
		query := &abi.Query{}
		require.NoError(t, query.UnmarshalVT([]byte("\x0a\x02\x20\x04\x12\x04\x08\x01\x18\x07\x1a\x01\x01")))
		scores, err := p.Score(query)
		require.NoError(t, err)
		encoded, err := (&abi.Answer{Scores: scores}).MarshalVT()
		require.NoError(t, err)
		require.Equal(t, "\x22\x09\x0a\x04\x00\x00\xc0\x3f\x12\x01\x00", string(encoded))
	}},
	{"score", "every field arrives, and unknown ones are skipped", func(t *testing.T, p *probe) {
		pod, node := fullPod(), fullNode()
		require.Equal(t, []string{digests(pod, node)}, p.mustScore(pod, node).Reasons)
		later := &abi.Node{}
		require.NoError(t, later.UnmarshalVT([]byte("\xa0\x06\xac\x02"+"\xa9\x0612345678"+"\xb2\x06\x02hi"+"\xbd\x061234")))
		later.CpuMilli = 10
		require.Equal(t, []float32{5}, p.mustScore(&abi.Pod{}, later).Values)
	}},
	{"score", "the mix and placed pods arrive in order, and again after a restart", func(t *testing.T, p *probe) {
		shape, first, second := &abi.Shape{Pod: fullPod(), Count: 9}, &abi.PlacedPod{Id: math.MaxUint64, Pod: fullPod(), Node: "n", GpuMilli: 250}, &abi.PlacedPod{Id: 2, Pod: &abi.Pod{}}
		recall := func(changes *abi.PodChanges) string {
			p.Pods = func(bool) *abi.PodChanges { return changes }
			return p.mustScore(doing("recall"), &abi.Node{}).Reasons[0]
		}
		require.Equal(t, "Refused", recall(nil), "an SDK fills in an empty reason")
		p.SetMix(&abi.Mix{Shapes: []*abi.Shape{shape}})
		recall(&abi.PodChanges{Placed: []*abi.PlacedPod{first}})
		require.Equal(t, digests(shape)+" +"+digests(first)+" -"+digests(first)+" +"+digests(second),
			recall(&abi.PodChanges{Removed: []uint64{7, first.Id}, Placed: []*abi.PlacedPod{second}}))
		p.Close()
		require.Equal(t, digests(shape)+" +"+digests(second), recall(&abi.PodChanges{Placed: []*abi.PlacedPod{second}}))
	}},
	{"score", "only invalidating changes the epoch", func(t *testing.T, p *probe) {
		before := p.Epoch()
		for i, what := range []string{"", "invalidate", "", "invalidate"} {
			p.mustScore(doing(what), &abi.Node{})
			require.Equal(t, before+uint64(i+1)/2, p.Epoch())
		}
	}},
	{"score", "a log line and a panic reach the log as plain text", func(t *testing.T, p *probe) {
		say := func(what, text string) error {
			pod := doing(what)
			pod.Name = text
			_, err := p.score(pod, &abi.Node{})
			return err
		}
		require.NoError(t, say("log", "100%d\x1b[2J\rsure"))
		require.Len(t, p.logged, 1)
		require.Contains(t, p.logged[0], `"text"="100%d [2J sure"`)
		require.NoError(t, say("log", strings.Repeat("flood\n", 5000)))
		require.Less(t, len(p.logged), 1000)
		require.ErrorContains(t, say("panic", "it is\x1b broken"), `after printing "panic: it is\x1b broken`)
		require.Contains(t, p.logged[len(p.logged)-1], " broken", "even after a flood")
		require.NoError(t, say("", ""))
	}},
	{"score", "running out of memory is named", func(t *testing.T, p *probe) {
		_, err := p.score(doing("hoard"), &abi.Node{})
		require.ErrorIs(t, err, sandbox.ErrMemory)
	}},
	{"score", "another role's operation is an error, not a trap", func(t *testing.T, p *probe) {
		_, err := p.Quota(&abi.QuotaQuery{}, 0)
		require.Error(t, err)
		require.NotErrorIs(t, err, sandbox.ErrTrap)
	}},
	{"device", "links fall back on NUMA ids", func(t *testing.T, p *probe) {
		for want, first := range map[float32]*abi.Card{0: {Numa: 1}, 1: {}, 3: {Numa: 1, Links: []byte{0, 3}}} {
			require.Equal(t, []float32{want}, p.mustScore(doing("link"), &abi.Node{Cards: []*abi.Card{first, {}}}).Values)
		}
	}},
	{"device", "cards are picked within every rule", pickCases},
	{"quota", "changes, claims, victims and statuses", func(t *testing.T, p *probe) {
		changes, claim := fullChanges(), &abi.Claim{Pod: fullQuotaPod(), Without: []*abi.QuotaPod{fullQuotaPod()}, With: []*abi.QuotaPod{{}}, Quiet: true}
		eviction := &abi.Eviction{Purpose: abi.Purpose_PURPOSE_RECLAIM, Claim: claim, Candidates: []*abi.QuotaPod{fullQuotaPod(), {}, {}}, Lacking: []string{"cpu"}, Refused: true}
		answer, err := p.Quota(&abi.QuotaQuery{Changes: changes, Claims: []*abi.Claim{{Pod: &abi.QuotaPod{}}, claim}, Eviction: eviction}, 1)
		require.NoError(t, err)
		require.Equal(t, abi.Refusal_REFUSAL_NONE, answer.Admissions[0].Refusal)
		require.Equal(t, &abi.Admission{Refusal: abi.Refusal_REFUSAL_LIMIT, Reason: digests(changes, claim)}, answer.Admissions[1])
		require.Equal(t, &abi.Victims{Eligible: []uint32{2, 1, 0}, Chosen: []uint32{2}, Entitled: true}, answer.Victims)
		require.Empty(t, answer.Statuses)

		answer, err = p.Quota(&abi.QuotaQuery{Claims: []*abi.Claim{claim}, Report: true}, 1)
		require.NoError(t, err)
		require.Equal(t, digests(changes, eviction, claim), answer.Admissions[0].Reason)
		require.Equal(t, []*abi.QuotaStatus{{Quota: "team", Used: changes.Usage[0].Used, Over: true}}, answer.Statuses)
	}},
}

// The probe prefers the card with the most memory in use, which is the last here unless a case rules that out.
func pickCases(t *testing.T, p *probe) {
	type cards = []uint32
	for name, test := range map[string]struct {
		change func(pod *abi.Pod, r *abi.Request, last *abi.Card)
		want   cards
	}{
		"no rule":        {func(*abi.Pod, *abi.Request, *abi.Card) {}, cards{2}},
		"no request":     {func(pod *abi.Pod, _ *abi.Request, _ *abi.Card) { pod.Requests = nil }, cards{}},
		"vendor":         {func(_ *abi.Pod, _ *abi.Request, c *abi.Card) { c.Vendor = "AMD" }, cards{1}},
		"health":         {func(_ *abi.Pod, _ *abi.Request, c *abi.Card) { c.Unavailable = "Sick" }, cards{1}},
		"whole only":     {func(_ *abi.Pod, _ *abi.Request, c *abi.Card) { c.WholeOnly = true }, cards{1}},
		"slots":          {func(_ *abi.Pod, _ *abi.Request, c *abi.Card) { c.Slots = 2 }, cards{1}},
		"an exact fit":   {func(_ *abi.Pod, r *abi.Request, _ *abi.Card) { r.MemoryMib = 800 }, cards{2}},
		"memory percent": {func(_ *abi.Pod, r *abi.Request, _ *abi.Card) { r.MemoryMib, r.MemoryPercent = 0, 81 }, cards{1}},
		"compute units": {func(_ *abi.Pod, r *abi.Request, c *abi.Card) {
			r.CorePercent, c.Cores, c.FullCores, c.UsedCores = 10, 304, 304, 275
		}, cards{1}},
		"no core left":   {func(_ *abi.Pod, _ *abi.Request, c *abi.Card) { c.UsedCores = 100 }, cards{1}},
		"exclusive":      {func(_ *abi.Pod, r *abi.Request, _ *abi.Card) { r.CorePercent = 100 }, cards{0}},
		"a wanted model": {func(_ *abi.Pod, r *abi.Request, c *abi.Card) { r.UseModels, c.Model = []string{"t4"}, "A10" }, cards{1}},
		"a shunned one":  {func(_ *abi.Pod, r *abi.Request, _ *abi.Card) { r.AvoidModels = []string{"tesla"} }, nil},
		"a wanted id":    {func(_ *abi.Pod, r *abi.Request, _ *abi.Card) { r.UseIds = []string{"a"} }, cards{0}},
		"a shunned id":   {func(_ *abi.Pod, r *abi.Request, _ *abi.Card) { r.AvoidIds = []string{"c"} }, cards{1}},
		"mode":           {func(_ *abi.Pod, r *abi.Request, c *abi.Card) { r.Modes, c.Mode = "hami-core,mig", "mps" }, cards{1}},
		"one NUMA node":  {func(_ *abi.Pod, r *abi.Request, c *abi.Card) { r.Count, r.SameNuma, c.Numa = 2, true, 1 }, cards{1, 0}},
		"too many":       {func(_ *abi.Pod, r *abi.Request, _ *abi.Card) { r.Count = 4 }, nil},
		"a budget": {func(pod *abi.Pod, _ *abi.Request, _ *abi.Card) {
			pod.Budgets = []*abi.Budget{{Vendor: "NVIDIA", MemoryMib: 499}}
		}, nil},
		"two containers": {func(pod *abi.Pod, r *abi.Request, _ *abi.Card) { pod.Requests = append(pod.Requests, r) }, cards{2, 1}},
		"an init container": {func(pod *abi.Pod, r *abi.Request, _ *abi.Card) {
			pod.Requests, r.Transient = append(pod.Requests, r.CloneVT()), true
		}, cards{2, 2}},
	} {
		pod, node := &abi.Pod{Requests: []*abi.Request{{Vendor: "NVIDIA", Count: 1, MemoryMib: 500}}}, &abi.Node{Name: "NoFit"}
		for i, id := range []string{"a", "b", "c"} {
			node.Cards = append(node.Cards, &abi.Card{
				Id: id, Vendor: "NVIDIA", Model: "Tesla T4", Mode: "hami-core", Slots: 10, MemoryMib: 1000, Cores: 100, FullCores: 100,
				UsedSlots: int32(i), UsedMemoryMib: int64(100 * i),
			})
		}
		test.change(pod, pod.Requests[0], node.Cards[2])
		got, refusal, err := p.Assign(&abi.Query{Pod: pod, Nodes: []*abi.Node{node}, Slots: []uint32{0}})
		require.NoError(t, err, name)
		require.True(t, slices.Equal(test.want, got), "%s: got %v", name, got)
		require.Equal(t, test.want == nil, refusal == "NoFit", name)
	}
}
