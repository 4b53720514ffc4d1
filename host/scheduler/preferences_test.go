package scheduler

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	upstream "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	ours "github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// Naming a score sends all pods of the second profile the long way, and changes nothing else.
const withLongWay = `
profiles:
  - schedulerName: inlay
  - schedulerName: long
    plugins: {score: {enabled: [{name: ImageLocality, weight: 1}]}}
`

// An onlooker sees how a search goes through upstream's parts.
type onlooker struct {
	cache.Cache
	snapshots int
	scores    map[string]fwk.NodePluginScores
}

func (o *onlooker) UpdateSnapshot(logger klog.Logger, snapshot *cache.Snapshot) error {
	o.snapshots++
	return o.Cache.UpdateSnapshot(logger, snapshot)
}

type watchedProfile struct {
	framework.Framework
	*onlooker
}

func (p watchedProfile) RunScorePlugins(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) ([]fwk.NodePluginScores, *fwk.Status) {
	scores, status := p.Framework.RunScorePlugins(ctx, state, pod, nodes)
	for _, score := range scores {
		p.scores[score.Name] = score
	}
	return scores, status
}

func lookOn(r *rig) *onlooker {
	o, schedule := &onlooker{Cache: r.upstream.Cache}, r.upstream.SchedulePod
	r.upstream.Cache = o
	r.upstream.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, pod *framework.QueuedPodInfo) (upstream.ScheduleResult, error) {
		return schedule(ctx, watchedProfile{profile, o}, state, pod)
	}
	return o
}

// choose returns the node that a profile would give a pod, or "".
func (o *onlooker) choose(r *rig, pod *corev1.Pod, profile string) string {
	pod = pod.DeepCopy()
	pod.UID, pod.Spec.SchedulerName = types.UID(pod.Name), profile
	o.snapshots, o.scores = 0, map[string]fwk.NodePluginScores{}
	t := r.core.Begin(r.t.Context(), txn.Workload{Pods: []*corev1.Pod{pod}})
	require.Nil(r.t, t.Read())
	require.Nil(r.t, t.Admit())
	node, _, err := r.core.Framework.Choose(r.t.Context(), t.Attempt(t.Members[0], ours.Where{}))
	require.NoError(r.t, err)
	require.NoError(r.t, t.Abort())
	return node
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

var images = []string{"example.com/small:1", "example.com/large:latest", "example.com/absent:1"}

func variedNode(random *rand.Rand, i int) *corev1.Node {
	node := randomNode(random, i)
	if random.IntN(3) > 0 {
		node.Labels["rack"] = strconv.Itoa(random.IntN(6))
	}
	for k := range max(0, random.IntN(8)-5) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: fmt.Sprint("spot", k), Effect: corev1.TaintEffectPreferNoSchedule})
	}
	return node
}

func randomSelector(random *rand.Rand) *metav1.LabelSelector {
	app := strconv.Itoa(random.IntN(4))
	switch random.IntN(12) {
	case 0:
		return nil
	case 1:
		return &metav1.LabelSelector{}
	case 2:
		return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: metav1.LabelSelectorOpNotIn, Values: []string{app}}}}
	}
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func randomTerm(random *rand.Rand) corev1.PodAffinityTerm {
	term := corev1.PodAffinityTerm{LabelSelector: randomSelector(random), TopologyKey: pick(random, corev1.LabelHostname, corev1.LabelTopologyZone, "rack")}
	switch random.IntN(8) {
	case 0:
		term.Namespaces = []string{"other"}
	case 1:
		term.NamespaceSelector = &metav1.LabelSelector{}
	case 2:
		term.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"tier": "other"}}
	}
	return term
}

func randomConstraint(random *rand.Rand, key string) corev1.TopologySpreadConstraint {
	policies := []*corev1.NodeInclusionPolicy{nil, new(corev1.NodeInclusionPolicyHonor), new(corev1.NodeInclusionPolicyIgnore)}
	return corev1.TopologySpreadConstraint{
		MaxSkew: 1 + random.Int32N(3), TopologyKey: key, LabelSelector: randomSelector(random), MinDomains: pick(random, nil, nil, new(int32(4))),
		WhenUnsatisfiable: pick(random, corev1.DoNotSchedule, corev1.ScheduleAnyway, corev1.ScheduleAnyway),
		MatchLabelKeys:    pick(random, nil, nil, []string{"revision"}), NodeAffinityPolicy: pick(random, policies...), NodeTaintsPolicy: pick(random, policies...),
	}
}

func pickyPod(random *rand.Rand, name string) *corev1.Pod {
	pod := Pod(name, GPU(1, 500*(1+random.Int64N(8)), 0).CPU(1000*(1+random.Int64N(8))))
	pod.Namespace, pod.Labels["app"], pod.Labels["revision"] = pick(random, "default", "default", "other"), strconv.Itoa(random.IntN(4)), pick(random, "a", "b")
	spec := &pod.Spec
	spec.Containers[0].Image, spec.TerminationGracePeriodSeconds = pick(random, images[0], "example.com/large", images[2]), new(int64(30))
	nodes, near, apart := &corev1.NodeAffinity{}, &corev1.PodAffinity{}, &corev1.PodAntiAffinity{}
	spec.Affinity = &corev1.Affinity{NodeAffinity: nodes, PodAffinity: near, PodAntiAffinity: apart}
	weighted := func() corev1.WeightedPodAffinityTerm {
		return corev1.WeightedPodAffinityTerm{Weight: 1 + random.Int32N(100), PodAffinityTerm: randomTerm(random)}
	}
	for range random.IntN(5) {
		switch random.IntN(10) {
		case 0:
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: pick(random, "team", "spot0", corev1.TaintNodeUnschedulable), Operator: corev1.TolerationOpExists})
		case 1:
			spec.NodeSelector = map[string]string{"disk": "ssd"}
		case 2:
			nodes.PreferredDuringSchedulingIgnoredDuringExecution = append(nodes.PreferredDuringSchedulingIgnoredDuringExecution,
				corev1.PreferredSchedulingTerm{Weight: 1 + random.Int32N(100), Preference: nodesIn(pick(random, zones...)).NodeSelectorTerms[0]})
		case 3:
			near.RequiredDuringSchedulingIgnoredDuringExecution = append(near.RequiredDuringSchedulingIgnoredDuringExecution, randomTerm(random))
		case 4:
			apart.RequiredDuringSchedulingIgnoredDuringExecution = append(apart.RequiredDuringSchedulingIgnoredDuringExecution, randomTerm(random))
		case 5:
			near.PreferredDuringSchedulingIgnoredDuringExecution = append(near.PreferredDuringSchedulingIgnoredDuringExecution, weighted())
		case 6:
			apart.PreferredDuringSchedulingIgnoredDuringExecution = append(apart.PreferredDuringSchedulingIgnoredDuringExecution, weighted())
		default:
			spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, randomConstraint(random, pick(random, corev1.LabelHostname, corev1.LabelTopologyZone, "rack")))
		}
	}
	return pod
}

// disturb changes a random pod or node.
func disturb(r *rig, random *rand.Rand, nodes int) {
	ctx, api := r.t.Context(), r.client.CoreV1()
	list, err := api.Pods("").List(ctx, metav1.ListOptions{})
	require.NoError(r.t, err)
	i := random.IntN(nodes)
	node, missing := api.Nodes().Get(ctx, fmt.Sprintf("n%02d", i), metav1.GetOptions{})
	switch change := random.IntN(12); {
	case missing != nil:
		_, err = api.Nodes().Create(ctx, variedNode(random, i), metav1.CreateOptions{})
	// Upstream's count of an image's holders lags behind their changes, so those stay.
	case change == 0 && len(node.Status.Images) == 0:
		err = api.Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{})
	case change == 1:
		other := variedNode(random, i)
		node = node.DeepCopy()
		node.Labels, node.Spec = pick(random, node.Labels, other.Labels), pick(random, node.Spec, other.Spec)
		_, err = api.Nodes().Update(ctx, node, metav1.UpdateOptions{})
	case len(list.Items) < 30:
	case change < 4:
		pod := pick(random, list.Items...)
		pod.Labels = map[string]string{"app": strconv.Itoa(random.IntN(4))}
		_, err = api.Pods(pod.Namespace).Update(ctx, &pod, metav1.UpdateOptions{})
	default:
		pod := pick(random, list.Items...)
		err = api.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: pick(random, nil, new(int64), new(int64))})
	}
	require.NoError(r.t, err)
	r.pass(0)
}

func TestTheIndexChoosesWhatTheLongWayWould(t *testing.T) {
	const nodes = 30
	outcomes, decisive := map[bool]int{}, map[string]int{}
	for seed := range uint64(5) {
		random, r := rand.New(rand.NewPCG(seed, 1)), newRig(t).virtual()
		for i := range nodes {
			node := variedNode(random, i)
			for k, size := range []int64{300 << 20, 20 << 30} {
				if random.IntN(6) == 0 {
					node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: images[k : k+1], SizeBytes: size})
				}
			}
			r.addNode(node)
		}
		for _, name := range []string{"default", "other"} {
			_, err := r.client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"tier": name}}}, metav1.CreateOptions{})
			require.NoError(t, err)
		}
		r.configYAML = withLongWay
		r.start().pass(0)
		o := lookOn(r)
		for i := range 400 {
			pod, where := pickyPod(random, fmt.Sprint("p", i)), fmt.Sprintf("seed %d, pod %d", seed, i)
			// A preference that no node meets has a pod's scores weighed, and changes none.
			weighed := pod.DeepCopy()
			wishes := &weighed.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
			*wishes = append(*wishes, corev1.PreferredSchedulingTerm{Weight: 1, Preference: nodesIn("nowhere").NodeSelectorTerms[0]})
			long := o.choose(r, weighed, "long")
			scores := o.scores
			quick := o.choose(r, weighed, "inlay")
			outcomes[long != ""]++
			if len(scores) == 0 {
				require.Equal(t, long, quick, where)
			} else {
				require.Contains(t, scores, quick, where)
				require.Equal(t, scores[long].TotalScore, scores[quick].TotalScore, "%s: %v, but %v", where, scores[long], scores[quick])
				noteDecisive(decisive, scores, quick)
			}
			if long != "" {
				require.Zero(t, o.snapshots, "%s: the index has left it to upstream", where)
				_, err := r.client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
				require.NoError(t, err)
				r.pass(0)
				pod, err = r.client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
				require.NoError(t, err)
				require.Contains(t, append(slices.Collect(maps.Keys(scores)), long), pod.Spec.NodeName, where)
			}
			disturb(r, random, nodes)
		}
		r.stop()
	}
	t.Log(outcomes, decisive)
	require.Greater(t, min(outcomes[true], outcomes[false]), 200)
	for _, score := range []string{"Inlay", "TaintToleration", "NodeAffinity", "PodTopologySpread", "InterPodAffinity", "ImageLocality"} {
		require.Greater(t, decisive[score], 20, score)
	}
}

// noteDecisive counts the scores without which another node would have won.
func noteDecisive(decisive map[string]int, scores map[string]fwk.NodePluginScores, winner string) {
	for k, own := range scores[winner].Scores {
		for _, other := range scores {
			if other.TotalScore-other.Scores[k].Score > scores[winner].TotalScore-own.Score {
				decisive[own.Name]++
				break
			}
		}
	}
}

func TestAnImageBreaksATieButDoesNotUndoPacking(t *testing.T) {
	const image = "example.com/model:1"
	holder := Node("b", "T4", 1)
	holder.Status.Images = []corev1.ContainerImage{{Names: []string{image}, SizeBytes: 20 << 30}}
	r := newRig(t, Node("a", "T4", 1), holder, Node("c", "T4", 1)).virtual()
	r.options.Policy = "bestfit"
	r.start().pass(0)
	withImage := func(name string) string {
		pod := Pod(name, GPU(1, 1000, 0))
		pod.Spec.Containers[0].Image = image
		return r.submit(pod).Spec.NodeName
	}
	require.Equal(t, "b", withImage("first"))
	r.remove("first")
	require.Equal(t, "a", r.submit(Pod("other", GPU(1, 9000, 0))).Spec.NodeName)
	require.Equal(t, "a", withImage("second"))
}

func TestAPodWithoutRulesHonoursThePreferencesOfOthers(t *testing.T) {
	r := newRig(t, Node("a", "T4", 1), Node("b", "T4", 1)).virtual()
	r.options.Policy = "bestfit"
	r.start().pass(0)
	shy := Pod("shy", GPU(1, 9000, 0))
	shy.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
		Weight: 1, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "noisy"}}},
	}}}}
	require.Equal(t, "a", r.submit(shy).Spec.NodeName)
	noisy := Pod("noisy", GPU(1, 500, 0))
	noisy.Labels["app"] = "noisy"
	require.Equal(t, "b", r.explained(noisy).Node)
	require.Equal(t, "b", r.submit(noisy).Spec.NodeName)
	require.Equal(t, "a", r.submit(Pod("calm", GPU(1, 500, 0))).Spec.NodeName)
}

func TestAPodStaysAwayFromOneThatShunsItAndHasRoomKept(t *testing.T) {
	r := newRig(t, Node("a", "T4", 3)).virtual().start()
	r.run([]*corev1.Pod{sized("", "victim", 0, 2)})
	shy := sized("", "shy", 9, 2)
	shy.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "noisy"}}},
	}}}
	r.create(shy)
	r.awaitVictims("victim")
	noisy := Pod("noisy", Want{})
	noisy.Labels["app"] = "noisy"
	r.refused(noisy, "anti-affinity")
	r.placed(Pod("calm", Want{}))
	r.remove("shy")
	require.Equal(t, "a", r.bound("noisy").Spec.NodeName)
}
