package scheduler

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestAGroupStartsWheneverSomeArrangementFits(t *testing.T) {
	for _, test := range []struct {
		nodes   []int
		members []int64
	}{
		{[]int{4, 6}, []int64{3, 3, 2, 2}}, {[]int{6, 4}, []int64{3, 3, 2, 2}}, {[]int{4, 6}, []int64{2, 3, 2, 3}},
		{[]int{7, 7}, []int64{3, 3, 2, 2, 2, 2}}, {[]int{4, 6, 8}, []int64{5, 3, 3, 3, 2, 2}},
	} {
		t.Run(fmt.Sprint(test.members, " on ", test.nodes), func(t *testing.T) {
			r := newRig(t).virtual()
			for i, cards := range test.nodes {
				r.addNode(Node(fmt.Sprint("n", i), "T4", cards))
			}
			for i, cards := range test.members {
				r.create(member("g", i, len(test.members), GPU(cards, 0, -1)))
			}
			r.start().awaitBound("g", len(test.members))
			r.audit()
		})
	}
}

func TestMembersThatAreAlikeAndMustBeTogetherFindTheNodeThatHoldsAll(t *testing.T) {
	for _, large := range []string{"a", "z"} {
		r := newRig(t, Node("m", "T4", 2), Node(large, "T4", 4)).virtual().start()
		r.placed(on("m", Pod("attracts", wholeCard)))
		r.create(gang("g", 4, func(pod *corev1.Pod) {
			pod.Labels["app"] = "g"
			pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "g"}}},
			}}}
		})...)
		r.awaitBound("g", 4)
	}
}

// In each rack but the last the members fit by their cards, and find out only at the end that their ports collide.
func TestALongSearchLetsOtherPodsGoFirst(t *testing.T) {
	const racks, size = 500, 64
	r := newRig(t).virtual()
	var order []string
	r.client.AroundBind = func(binding *corev1.Binding, apply func() error) error {
		order = append(order, binding.Name)
		return apply()
	}
	for i := range racks*9 + 7 {
		node := Node(fmt.Sprint("n", i), "T4", 8)
		node.Labels["rack"] = fmt.Sprint(min(i/9, racks-1))
		r.addNode(node)
	}
	for i := range size {
		pod := annotated(member("g", i, size, wholeCard), podgroup.TopologyKey, "rack")
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: int32(8000 + i%4), Protocol: corev1.ProtocolTCP}}
		r.create(pod)
	}
	r.start()
	r.loop.Step(t.Context(), r.core.Work)
	require.Empty(t, order)
	r.create(important(1, Pod("small", Want{})))
	r.loop.Step(t.Context(), r.core.Work)
	require.Equal(t, []string{"small"}, order)
	r.pass(time.Minute)
	require.Equal(t, size, r.boundOf("g"))
}
