package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// The second profile is upstream's alone, on the same snapshot of the cluster.
const withOracle = `
profiles:
  - schedulerName: inlay
  - schedulerName: oracle
    plugins: {multiPoint: {disabled: [{name: Inlay}]}}
    pluginConfig: [{name: NodeResourcesFit, args: {ignoredResources: [nvidia.com/gpumem, nvidia.com/gpucores]}}]
`

var zones = []string{"a", "b", "c"}

func randomNode(random *rand.Rand, i int) *corev1.Node {
	node := Node(fmt.Sprintf("n%02d", i), "T4", 1+random.IntN(3))
	node.Labels[corev1.LabelTopologyZone], node.Labels["disk"] = zones[i%3], []string{"ssd", "hdd"}[random.IntN(2)]
	switch random.IntN(8) {
	case 0, 1:
		node.Spec.Taints = []corev1.Taint{{Key: "team", Effect: corev1.TaintEffectNoSchedule}}
	case 2:
		node.Spec.Unschedulable = true
	}
	return node
}

// addVolumes makes a claim named after each zone, bound to a volume there.
func addVolumes(r *rig) {
	for _, zone := range zones {
		_, err := r.client.CoreV1().PersistentVolumes().Create(r.t.Context(), &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: zone},
			Spec:       corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: nodesIn(zone)}},
		}, metav1.CreateOptions{})
		require.NoError(r.t, err)
		_, err = r.client.CoreV1().PersistentVolumeClaims(metav1.NamespaceDefault).Create(r.t.Context(), &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: zone, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"}},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: zone},
		}, metav1.CreateOptions{})
		require.NoError(r.t, err)
	}
}

func nodesIn(zone string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}},
	}}}}
}

func randomPod(random *rand.Rand, name string) *corev1.Pod {
	want := Want{}
	if random.IntN(5) > 0 {
		want = GPU(1+random.Int64N(5)/4, 1000*(1+random.Int64N(12)), 0)
	}
	pod := Pod(name, want.CPU(4000*(1+random.Int64N(10))))
	spec := &pod.Spec
	pod.Labels["app"], spec.Affinity = strconv.Itoa(random.IntN(4)), &corev1.Affinity{}
	app := &metav1.LabelSelector{MatchLabels: map[string]string{"app": strconv.Itoa(random.IntN(4))}}
	zone, topology := zones[random.IntN(3)], []string{corev1.LabelHostname, corev1.LabelTopologyZone}[random.IntN(5)/4]
	terms := []corev1.PodAffinityTerm{{LabelSelector: app, TopologyKey: topology}}
	for range random.IntN(4) {
		switch random.IntN(8) {
		case 0:
			spec.Tolerations = []corev1.Toleration{{Key: "team", Operator: corev1.TolerationOpExists}}
		case 1:
			spec.NodeSelector = map[string]string{"disk": "ssd"}
		case 2:
			spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: nodesIn(zone)}
		case 3:
			spec.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}
		case 4:
			spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}
		case 5:
			spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
				{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: app},
			}
		case 6:
			spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 8080, Protocol: corev1.ProtocolTCP}}
		case 7:
			spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: zone}}}}
		}
	}
	return pod
}

// cardsFit reads the API's pods, and knows only memory and slots.
func cardsFit(pod *corev1.Pod, node *corev1.Node, pods []corev1.Pod) bool {
	limits := pod.Spec.Containers[0].Resources.Limits
	count, memory := limits["nvidia.com/gpu"], limits["nvidia.com/gpumem"]
	missing := count.Value()
	cards, _ := hami.DecodeCards(node.Annotations["hami.io/node-nvidia-register"])
	for _, card := range cards {
		free, slots := int64(card.MemoryMiB), card.Slots
		for _, other := range pods {
			if strings.Contains(other.Annotations[nvidiaKey], card.ID) {
				free, slots = free-other.Spec.Containers[0].Resources.Limits.Name("nvidia.com/gpumem", "").Value(), slots-1
			}
		}
		if slots > 0 && free >= memory.Value() {
			missing--
		}
	}
	return missing <= 0
}

func TestTheShortCutPicksOnlyWhatUpstreamAcceptsAndRefusesOnlyWhenNothingDoes(t *testing.T) {
	rejections, outcomes := map[string]int{}, map[bool]int{}
	for seed := range uint64(4) {
		random, r := rand.New(rand.NewPCG(seed, 0)), newRig(t).virtual()
		for i := range 15 {
			r.addNode(randomNode(random, i))
		}
		addVolumes(r)
		r.configYAML = withOracle
		r.start().pass(0)
		require.Equal(t, []string{"inlay"}, r.profiles.shortCut.UnsortedList())
		r.upstream.SchedulePod = nil // The long way would panic.
		oracle := r.upstream.Profiles["oracle"]
		feasibleFor := func(pod *corev1.Pod) (feasible []string) {
			snapshot := oracle.SnapshotSharedLister().(*cache.Snapshot)
			require.NoError(t, r.upstream.Cache.UpdateSnapshot(klog.Background(), snapshot))
			nodes, _ := snapshot.List()
			state, pods := framework.NewCycleState(), r.list()
			_, status, _ := oracle.RunPreFilterPlugins(t.Context(), state, pod)
			require.True(t, status.IsSuccess(), status)
			for _, node := range nodes {
				if status := oracle.RunFilterPlugins(t.Context(), state, pod, node); !status.IsSuccess() {
					rejections[status.Plugin()]++
				} else if cardsFit(pod, node.Node(), pods) {
					feasible = append(feasible, node.Node().Name)
				}
			}
			return feasible
		}
		var placed []string
		for i := range 300 {
			pod := randomPod(random, fmt.Sprint("p", i))
			feasible := feasibleFor(pod)
			pod = r.submit(pod)
			outcomes[pod.Spec.NodeName != ""]++
			if pod.Spec.NodeName == "" {
				require.Empty(t, feasible, "seed %d, pod %s: %s", seed, pod.Name, message(pod))
				r.remove(pod.Name)
			} else {
				require.Contains(t, feasible, pod.Spec.NodeName, "seed %d, pod %s", seed, pod.Name)
				placed = append(placed, pod.Name)
			}
			if len(placed) > 20 && random.IntN(2) == 0 {
				k := random.IntN(len(placed))
				r.remove(placed[k])
				placed = slices.Delete(placed, k, k+1)
			}
			r.pass(0)
		}
		r.stop()
	}
	t.Log(outcomes, rejections)
	require.Greater(t, min(outcomes[true], outcomes[false]), 200)
	for _, filter := range []string{"TaintToleration", "NodeUnschedulable", "NodeAffinity", "InterPodAffinity", "PodTopologySpread", "NodePorts", "VolumeBinding", "NodeResourcesFit"} {
		require.Greater(t, rejections[filter], 20, filter)
	}
}

func TestPreferencesChangeTheChoice(t *testing.T) {
	tainted, zoned := Node("a-tainted", "T4", 4), Node("c-zoned", "T4", 4)
	tainted.Spec.Taints, zoned.Labels[corev1.LabelTopologyZone] = []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule}}, "z"
	r := newRig(t, tainted, Node("b-plain", "T4", 4), zoned).start()
	require.Equal(t, "b-plain", r.placed(Pod("plain", GPU(1, 1000, 10))).Spec.NodeName)

	picky := Pod("picky", GPU(1, 1000, 10))
	picky.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 1, Preference: nodesIn("z").NodeSelectorTerms[0]}},
	}}
	picky = r.placed(picky)
	require.Equal(t, "c-zoned", picky.Spec.NodeName)
	require.Contains(t, picky.Annotations[nvidiaKey], ",NVIDIA,1000,10:;")

	tolerant := Pod("tolerant", Want{})
	tolerant.Spec.Tolerations = []corev1.Toleration{{Key: "spot", Operator: corev1.TolerationOpExists}}
	require.Equal(t, "a-tainted", r.placed(tolerant).Spec.NodeName)
	require.Equal(t, "a-tainted", r.placed(Pod("last-resort", GPU(4, 0, -1))).Spec.NodeName)
}

func TestAPreferenceDoesNotOverruleResourcesThatOnlyUpstreamCounts(t *testing.T) {
	const rdma = "example.com/rdma"
	equipped, zoned := Node("equipped", "T4", 4), Node("zoned", "T4", 4)
	equipped.Status.Allocatable[rdma], zoned.Labels[corev1.LabelTopologyZone] = resource.MustParse("1"), "z"
	picky := func(name string) *corev1.Pod {
		pod := Pod(name, GPU(1, 1000, 10).With(rdma, "1"))
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 1, Preference: nodesIn("z").NodeSelectorTerms[0]}},
		}}
		return pod
	}
	r := newRig(t, equipped, zoned).start()
	require.Equal(t, "equipped", r.placed(picky("first")).Spec.NodeName)
	// A new scheduler has yet to learn that the first winner can fail.
	r.stop()
	r.start().refused(picky("second"), "2 Insufficient "+rdma)
}

func TestTheFrameworkPluginIsCorrectWithoutTheShortCut(t *testing.T) {
	r := newRig(t, Node("n1", "T4", 1), Node("n2", "T4", 1), Node("n3", "T4", 1))
	r.options.Policy, r.configYAML = "bestfit", "profiles: [{plugins: {score: {enabled: [{name: ImageLocality}]}}}]"
	r.start()
	require.Empty(t, r.profiles.shortCut)
	first := r.placed(Pod("first", GPU(1, 9000, 0))).Spec.NodeName
	require.Equal(t, first, r.placed(Pod("beside", GPU(1, 6000, 0))).Spec.NodeName, "the plugin's score counts")
	r.placed(Pod("second", GPU(1, 9000, 0)))
	r.placed(Pod("third", GPU(1, 9000, 0)))
	r.refused(Pod("fourth", GPU(1, 9000, 0)), "CardInsufficientMemory")
	r.remove("first")
	require.Equal(t, first, r.bound("fourth").Spec.NodeName)
}
