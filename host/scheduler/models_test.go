package scheduler

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const useModel = "nvidia.com/use-gputype"

// ofModels returns a quota whose min and max are written in cards, as "H100=24 all=72".
func ofModels(name, least, most string) *elasticquota.ElasticQuota {
	expand := func(text string) string {
		var items []string
		for item := range strings.FieldsSeq(text) {
			items = append(items, strings.Replace(milli+"."+item+"k", ".all=", "=", 1))
		}
		return strings.Join(items, " ")
	}
	return ElasticQuota(name, expand(least), expand(most))
}

// nodesOf returns nodes that are named after their model.
func nodesOf(model string, nodes, cards int) (made []*corev1.Node) {
	for i := range nodes {
		made = append(made, Node(fmt.Sprint(strings.ToLower(model), "-", i), model, cards))
	}
	return made
}

func modelRig(t *testing.T, nodes []*corev1.Node, quotas ...*elasticquota.ElasticQuota) *rig {
	return newRig(t, nodes...).virtual().withQuotas(quotas...).start()
}

// ofTeam returns pods of one card, which name a model unless that is "".
func ofTeam(quota, model string, count int) (pods []*corev1.Pod) {
	for i := range count {
		pod := card(quota, fmt.Sprint(quota, "-", strings.ToLower(model), "-", i), 0)
		if model != "" {
			pod.Annotations[useModel] = model
		}
		pods = append(pods, pod)
	}
	return pods
}

// heldAfter lets some time pass in which terminating pods end at once, and counts the pods of each quota on each model's nodes.
func (r *rig) heldAfter(d time.Duration) map[string]int {
	for until := r.clock.Now().Add(d); r.clock.Now().Before(until); {
		r.pass(100 * time.Millisecond)
		for _, pod := range r.list() {
			if pod.DeletionTimestamp != nil {
				r.remove(pod.Name)
			}
		}
	}
	r.pass(0)
	held := map[string]int{}
	for _, pod := range r.list() {
		if model, _, placed := strings.Cut(pod.Spec.NodeName, "-"); placed {
			held[pod.Labels[elasticquota.NameLabel]+" "+model]++
		}
	}
	return held
}

func (r *rig) explained(pod *corev1.Pod) *explanation.Report {
	r.t.Helper()
	report := &explanation.Report{State: explanation.Waiting}
	r.onLoop(func() { require.NoError(r.t, r.core.Explain(r.t.Context(), pod, report)) })
	return report
}

func TestTeamsGetTheirModelBackWhileAnotherIsIdle(t *testing.T) {
	for name, terms := range map[string][2]string{
		"only the model":       {"H100=24", "H100=48"},
		"beside all cards":     {"H100=24 all=36", "H100=48 all=72"},
		"a min without a max":  {"h100=24", "all=72"},
		"a min of all as high": {"H100=24 all=48", "all=72"},
	} {
		t.Run(name, func(t *testing.T) {
			r := modelRig(t, append(nodesOf("H100", 6, 8), nodesOf("T4", 6, 4)...), ofModels("a", terms[0], terms[1]), ofModels("b", terms[0], terms[1]))
			r.create(ofTeam("a", "H100", 48)...)
			require.Equal(t, map[string]int{"a h100": 48}, r.heldAfter(time.Second))
			r.create(ofTeam("b", "H100", 48)...)
			require.Equal(t, map[string]int{"a h100": 24, "b h100": 24}, r.heldAfter(5*time.Second))

			for _, pod := range r.list() {
				if pod.Labels[elasticquota.NameLabel] == "a" {
					r.remove(pod.Name)
				}
			}
			require.Equal(t, map[string]int{"b h100": 48}, r.heldAfter(time.Second))
			r.create(ofTeam("a", "H100", 30)...)
			require.Equal(t, map[string]int{"a h100": 24, "b h100": 24}, r.heldAfter(5*time.Second))
			pods := len(r.list())
			r.heldAfter(time.Minute)
			require.Len(t, r.list(), pods, "nothing more is evicted")
		})
	}
}

func TestAGuaranteeOfOneModelIsNotMetWithAnother(t *testing.T) {
	r := modelRig(t, append(nodesOf("H100", 1, 8), nodesOf("T4", 2, 4)...), ofModels("owner", "H100=4 all=4", "all=16"), ofModels("other", "all=12", "all=16"))
	r.create(ofTeam("owner", "T4", 8)...)
	r.heldAfter(time.Second)
	r.create(ofTeam("other", "H100", 8)...)
	require.Equal(t, map[string]int{"owner t4": 8, "other h100": 8}, r.heldAfter(time.Second))
	r.create(ofTeam("owner", "H100", 8)...)
	require.Equal(t, map[string]int{"owner t4": 8, "owner h100": 4, "other h100": 4}, r.heldAfter(5*time.Second))
}

func TestAGuaranteeOfAnyCardsHoldsAgainstAQuotaOfOneModel(t *testing.T) {
	for _, other := range []*elasticquota.ElasticQuota{cards("any", 6, 6), ElasticQuota("any", "nvidia.com/gpu=6", "nvidia.com/gpu=6")} {
		r := modelRig(t, nodesOf("H100", 1, 8), ofModels("model", "H100=2", "H100=8"), other)
		r.create(ofTeam("model", "", 12)...)
		r.heldAfter(time.Second)
		r.create(ofTeam("any", "", 8)...)
		require.Equal(t, map[string]int{"model h100": 2, "any h100": 6}, r.heldAfter(5*time.Second))
	}
}

func TestAPodThatNamesNoModelGoesWhereItsQuotaHasRoom(t *testing.T) {
	nodes := slices.Concat(nodesOf("A10", 1, 2), nodesOf("A100", 1, 2), nodesOf("H100", 1, 4), nodesOf("T4", 1, 2))
	r := modelRig(t, nodes, ofModels("a", "H100=1", "all=99 H100=3 a10=0"), ofModels("b", "H100=3 T4=2", "all=99"))
	var got []string
	for _, pod := range ofTeam("a", "", 7) {
		got = append(got, r.placed(pod).Spec.NodeName)
	}
	require.Equal(t, []string{"h100-0", "a100-0", "a100-0"}, got[:3], "its own min, and then what is nobody's")
	require.ElementsMatch(t, []string{"h100-0", "h100-0", "t4-0", "t4-0"}, got[3:])
	r.refused(card("a", "last", 0), "exceedDimensions: [inlay.dev/gpu-milli.A10]")
	used := r.summaries()["a"].Used
	require.Equal(t, []int64{7000, 3000, 2000}, []int64{amount(used, milli), amount(used, milli+".H100"), amount(used, milli+".T4")})

	r.patchCustom(elasticquota.Resource, "default", "a", `{"spec":{"max":{"`+milli+`.a10":"1k"}}}`)
	require.Equal(t, "a10-0", r.bound("last").Spec.NodeName)
}

func TestRoomInAModelThatAPodCannotUseIsNoRoom(t *testing.T) {
	r := modelRig(t, append(nodesOf("H100", 2, 8), nodesOf("T4", 1, 4)...), ofModels("a", "", "all=99 H100=1"), ofModels("b", "", "all=99"))
	r.placed(ofTeam("a", "H100", 1)[0])
	selecting := card("a", "selecting", 0)
	selecting.Spec.NodeSelector = map[string]string{"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
	for _, pod := range []*corev1.Pod{annotated(card("a", "naming", 0), useModel, "H100"), selecting, PodOfQuota("a", "large", GPU(8, 0, -1))} {
		r.refused(pod, "exceedDimensions: [inlay.dev/gpu-milli.H100]")
		require.Equal(t, "QuotaExceeded", reason(r.pod(pod.Name)))
		require.Contains(t, r.explained(r.pod(pod.Name)).Quota.Refusal, "gpu-milli.H100")
	}
	r.addNode(Node("t4-large", "T4", 8))
	require.Equal(t, "t4-large", r.bound("large").Spec.NodeName)

	r.placed(PodOfQuota("b", "whole", GPU(8, 0, -1)))
	waiting := r.submit(on(r.pod("whole").Spec.NodeName, card("b", "beside", 0)))
	require.Equal(t, []string{"NVIDIA-Tesla T4"}, r.explained(waiting).Quota.UnusableModels)
}

func TestANodeWithTwoModelsGivesTheOneThatTheQuotaHasRoomIn(t *testing.T) {
	const two = "a,10,24000,100,NVIDIA A10,0,true:b,10,24000,100,NVIDIA A10,0,true:c,10,80000,100,NVIDIA A100,0,true:d,10,80000,100,NVIDIA A100,0,true:"
	r := modelRig(t, []*corev1.Node{Registered("n", hal.NVIDIA, two)}, ofModels("small", "A10=2", "A10=2 A100=0"), ofModels("large", "A100=1", "all=4"))
	cardOf := func(pod *corev1.Pod) string { return pod.Annotations[nvidiaKey][:1] }
	pods := ofTeam("large", "", 4)
	require.Contains(t, "cd", cardOf(r.placed(pods[0])))
	r.create(pods[1:]...)
	r.heldAfter(time.Second)
	r.create(ofTeam("small", "", 3)...)
	r.heldAfter(5 * time.Second)
	var got []string
	for _, pod := range r.list() {
		if pod.Spec.NodeName != "" {
			got = append(got, cardOf(&pod)+" "+pod.Labels[elasticquota.NameLabel])
		}
	}
	require.ElementsMatch(t, []string{"a small", "b small", "c large", "d large"}, got)
}

func TestAGroupTakesOneModelIfItCanAndSeveralIfItMust(t *testing.T) {
	group := func(name string, size int) []*corev1.Pod {
		pods := ofTeam("a", "", size)
		for _, pod := range pods {
			pod.Name = name + pod.Name
			annotated(pod, podgroup.NameKey, name, podgroup.MinKey, fmt.Sprint(size))
		}
		return pods
	}
	r := modelRig(t, append(nodesOf("H100", 1, 8), nodesOf("T4", 1, 8)...), ofModels("a", "", "H100=3 T4=6"))
	r.create(group("whole", 4)...)
	require.Equal(t, map[string]int{"a t4": 4}, r.heldAfter(2*time.Second))
	r.create(group("huge", 6)...)
	r.create(group("mixed", 5)...)
	require.Equal(t, map[string]int{"a t4": 6, "a h100": 3}, r.heldAfter(2*time.Second))
}

func TestAPodThatCannotBeEvictedKeepsOffOthersModels(t *testing.T) {
	r := modelRig(t, nodesOf("H100", 1, 4), ofModels("owner", "H100=3", "all=4"), ofModels("other", "all=4", "all=4"))
	for _, pod := range ofTeam("other", "", 4) {
		pod.Labels[elasticquota.PreemptibleLabel] = "false"
		r.create(pod)
	}
	require.Equal(t, map[string]int{"other h100": 1}, r.heldAfter(time.Second))
}

func TestRevocationSparesPodsWithinTheirModelsMin(t *testing.T) {
	r := newRig(t, append(nodesOf("H100", 1, 4), nodesOf("T4", 1, 4)...)...).virtual().withQuotas(ofModels("a", "H100=4", "all=8"), ofModels("b", "", "all=8"))
	r.configYAML += "profiles: [{pluginConfig: [{name: ElasticQuota, args: {monitorAllQuotas: true, delayEvictTime: 1s}}]}]\n"
	r.start()
	r.create(ofTeam("a", "T4", 4)...)
	r.heldAfter(time.Second)
	for _, pod := range ofTeam("a", "H100", 4) {
		pod.Spec.Priority = new(int32(-1))
		r.create(pod)
	}
	r.heldAfter(time.Second)
	r.create(ofTeam("b", "T4", 4)...)
	require.Equal(t, map[string]int{"a h100": 4, "b t4": 4}, r.heldAfter(10*time.Second))
}

func TestAQuotaInKoordinatorsResourcesIsSharedAndTakenBack(t *testing.T) {
	const cores, ratio = "koordinator.sh/gpu-core", "koordinator.sh/gpu-memory-ratio"
	terms := func(percent int) string { return fmt.Sprintf("%s=%d %s=%[2]d", cores, percent, ratio) }
	r := modelRig(t, nodesOf("T4", 1, 2), ElasticQuota("a", terms(100), terms(200)), ElasticQuota("b", terms(100), terms(200)))
	for _, c := range []struct {
		team string
		want map[string]int
	}{{"a", map[string]int{"a t4": 4}}, {"b", map[string]int{"a t4": 2, "b t4": 2}}} {
		for i := range 4 {
			pod := PodOfQuota(c.team, fmt.Sprint(c.team, i), Want{cores: "50", ratio: "50"})
			hami.DefaultVendors()[0].Translate(&pod.Spec.Containers[0])
			r.create(pod)
		}
		require.Equal(t, c.want, r.heldAfter(3*time.Second))
	}
	require.Contains(t, r.pod("b0").Annotations[nvidiaKey], ",NVIDIA,7680,50:")
}
