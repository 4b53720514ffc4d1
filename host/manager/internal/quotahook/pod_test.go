package quotahook

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const validatePod, mutatePod = "/validate-pod", "/mutate-pod"

func TestPodsStayOutOfParents(t *testing.T) {
	stored, byNamespace := company(), Pod("p")
	byNamespace.Namespace = "hq"
	stored.quotas = append(stored.quotas, in("hq", eq("hq", "", "cpu=1", isParent)))
	requireVerdict(t, "", call(t, stored, validatePod, nil, PodOfQuota("team", "p")))
	requireVerdict(t, "", call(t, stored, validatePod, nil, PodOfQuota("gone", "p")))
	requireVerdict(t, "in quota dept, which holds quotas", call(t, stored, validatePod, nil, PodOfQuota("dept", "p")))
	requireVerdict(t, "in quota dept, which holds quotas", call(t, stored, validatePod, PodOfQuota("team", "p"), PodOfQuota("dept", "p")))
	requireVerdict(t, "in quota hq, which holds quotas", call(t, stored, validatePod, nil, byNamespace))

	stored.stale = []*quota{eq("team", "", "cpu=1", isParent)}
	requireVerdict(t, "", call(t, stored, validatePod, nil, PodOfQuota("team", "p")))
	requireVerdict(t, "in quota dept", call(t, stored, validatePod, nil, PodOfQuota("dept", "p")))
	stored.gates.ParentQuotaSubmitPod = true
	requireVerdict(t, "", call(t, stored, validatePod, nil, PodOfQuota("dept", "p")))
}

func TestAPodStaysPreemptibleOrNot(t *testing.T) {
	for value, refusal := range map[string]string{"true": "", "false": "preemptible cannot change"} {
		changed := Pod("p")
		changed.Labels[elasticquota.PreemptibleLabel] = value
		requireVerdict(t, refusal, call(t, company(), validatePod, Pod("p"), changed))
	}
}

func TestTheAdmissionGateCountsEachPodAtOnce(t *testing.T) {
	stored := &cluster{gates: elasticquota.Gates{Admission: true}, quotas: []*quota{
		eq("a", "", "inlay.dev/gpu-milli=2500"), eq("b", "", "cpu=9", `admission: {"cpu":"1"}`),
	}}
	create := func(refusal, name string, want Want) {
		t.Helper()
		requireVerdict(t, refusal, call(t, stored, validatePod, nil, PodOfQuota(name, "p", want)))
	}
	stored.dryRun = true
	create("", "a", GPU(2, 0, -1))
	stored.dryRun = false
	create("", "a", GPU(2, 0, -1).CPU(64_000))
	create("", "a", GPU(1, 1024, 30))
	create("ask for 2500 inlay.dev/gpu-milli in all, and this pod's 210 would make 2510", "a", GPU(1, 1024, 21))
	require.JSONEq(t, `{"inlay.dev/gpu-milli":"2300"}`, stored.named("a").Annotations[elasticquota.ChildRequestKey])

	create("ask for 1 cpu in all", "b", Want{}.CPU(2000))
	create("names quota gone, which does not exist", "gone", Want{})
	create("", elasticquota.Default, Want{}.CPU(2000))
	for onUpdate, refusal := range map[bool]string{false: "", true: "ask for 1 cpu in all"} {
		stored.gates.AdmissionOnUpdate = onUpdate
		requireVerdict(t, refusal, call(t, stored, validatePod, PodOfQuota("a", "p", Want{}.CPU(2000)), PodOfQuota("b", "p", Want{}.CPU(2000))))
	}
}

func TestAPodOfAProfilesTreeIsKeptOnItsNodes(t *testing.T) {
	stored := company()
	stored.gates.MultiQuotaTree = true
	stored.profiles = []*elasticquota.ElasticQuotaProfile{{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{elasticquota.TreeLabel: "t"}},
		Spec: elasticquota.ProfileSpec{NodeSelector: &metav1.LabelSelector{
			MatchLabels:      map[string]string{"pool": "x"},
			MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "spot", Operator: metav1.LabelSelectorOpDoesNotExist}},
		}},
	}}
	type requirements = []corev1.NodeSelectorRequirement
	affinity := func(terms ...requirements) *corev1.Affinity {
		required := &corev1.NodeSelector{}
		for _, term := range terms {
			required.NodeSelectorTerms = append(required.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: term})
		}
		return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
	}
	pool := corev1.NodeSelectorRequirement{Key: "pool", Operator: corev1.NodeSelectorOpIn, Values: []string{"x"}}
	noSpot := corev1.NodeSelectorRequirement{Key: "spot", Operator: corev1.NodeSelectorOpDoesNotExist}
	east := corev1.NodeSelectorRequirement{Key: "east", Operator: corev1.NodeSelectorOpExists}
	west := corev1.NodeSelectorRequirement{Key: "west", Operator: corev1.NodeSelectorOpExists}

	pod := PodOfQuota("greedy", "p")
	require.Equal(t, affinity(requirements{pool, noSpot}), mutated(t, stored, mutatePod, pod).Spec.Affinity)
	pod.Spec.Affinity = affinity(requirements{east}, requirements{west})
	require.Equal(t, affinity(requirements{east, pool, noSpot}, requirements{west, pool, noSpot}), mutated(t, stored, mutatePod, pod).Spec.Affinity)
	require.Nil(t, mutated(t, stored, mutatePod, PodOfQuota("team", "p")).Spec.Affinity)
}

func TestAPodThatMayNotUseItsQuotaIsWarnedAndNotCounted(t *testing.T) {
	stored, pod := &cluster{quotas: []*quota{eq("vision", "", "cpu=6", `namespaces: ["cv"]`)}}, running("nlp", "vision", "p", 1)
	response := call(t, stored, validatePod, nil, pod)
	requireVerdict(t, "", response)
	require.Len(t, response.Warnings, 1)
	require.Contains(t, response.Warnings[0], "quota vision does not take pods of namespace nlp")
	stored.gates.Admission = true
	requireVerdict(t, "does not take pods of namespace nlp", call(t, stored, validatePod, nil, pod))
	require.Empty(t, stored.named("vision").Annotations[elasticquota.ChildRequestKey])

	stored.stale, stored.quotas = stored.quotas, []*quota{eq("vision", "", "cpu=6", `namespaces: ["cv", "nlp"]`)}
	requireVerdict(t, "", call(t, stored, validatePod, nil, pod))
}
