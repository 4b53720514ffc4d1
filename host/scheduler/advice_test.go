package scheduler

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestAPodIsToldInOneSentenceWhatIsInItsWay(t *testing.T) {
	const wait = "; wait for pods to end, or give it a higher priority."
	tainted := Node("tainted", "A100", 1)
	tainted.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: corev1.TaintEffectNoSchedule}}
	r := newRig(t, Node("h100", "H100", 2), Node("t4", "T4", 1), tainted).virtual().withQuotas(cards("q", 0, 1)).start()
	of := func(model string, pod *corev1.Pod) *corev1.Pod {
		return annotated(pod, "nvidia.com/use-gputype", model)
	}
	r.placed(of("H100", PodOfQuota("q", "first", wholeCard)))
	r.placed(of("H100", Pod("second", GPU(1, 70<<10, 10))))

	for _, c := range []struct {
		pod *corev1.Pod
		// reason is what alerts match, and lack is said of the nearest miss.
		reason, summary, lack string
	}{
		{of("H100", Pod("taken", wholeCard)), "2/2 CardInsufficientMemory", "Every H100 card that it may use is taken" + wait, "card 1 is taken"},
		{of("H100", Pod("pair", GPU(2, 0, -1))), "", "No node that it may use has 2 H100 cards idle" + wait, "is taken"},
		{of("H100", Pod("share", GPU(1, 20<<10, 30))), "", "No node that it may use has 20 GiB, 30% of the cores and a slot free on one H100 card" + wait, "too little memory"},
		{of("H200", Pod("absent", wholeCard)), "CardTypeMismatch", "The cluster has no H200 card; ask for one of these: NVIDIA A100-SXM4-80GB, NVIDIA H100 80GB HBM3, NVIDIA-Tesla T4.", "the node has no H200 card"},
		{Pod("amd", AMD(1, 0, -1)), "NodeInsufficientDevice", "No node offers AMD cards; add one, or check its device plugin with inlayctl doctor.", "the node has no AMD card"},
		{Pod("large", GPU(1, 100<<10, 0)), "", "No NVIDIA card is as large as 100 GiB; ask for less memory, or for several cards.", "as large as 102400 MiB"},
		{Pod("many", GPU(4, 0, -1)), "", "No node has 4 NVIDIA cards that would suit it; ask for fewer, or spread them over a group of pods.", "it needs 4 NVIDIA cards"},
		{Pod("cpu", wholeCard.CPU(500_000)), "Insufficient cpu", "No node that would suit it has that much CPU and memory; ask for less, or add a larger node.", ""},
		{of("A100", Pod("intolerant", wholeCard)), "", "The nodes that would suit it are tainted, or do not match its node selector; add a toleration, or change the selector.", ""},
		{PodOfQuota("q", "over", wholeCard), "Insufficient quotas", "Quota q would go over its max of 1 card; wait for its pods to end, or have the max raised.", ""},
		{PodOfQuota("q", "beyond", GPU(2, 0, -1)), "", "It needs 2 cards, but the max of quota q is 1 card; ask for less, or have the max raised.", ""},
	} {
		name := c.pod.Name
		r.refused(c.pod, c.reason)
		summary, _ := explanation.Summarize(message(r.pod(name)))
		assert.Equal(t, c.summary, summary, name)
		report := r.ask(name, explanation.Question{Pod: name})
		assert.Equal(t, c.summary, report.Summary, name)
		if name == "amd" {
			assert.NotContains(t, fmt.Sprint(report.Refusals), "taken")
		}
		if c.lack != "" {
			assert.Contains(t, fmt.Sprint(report.Nearest.Lacks), c.lack, name)
		}
		r.remove(name)
	}
}

func TestOneCauseIsCountedOnceWhateverTheOrderOfItsWords(t *testing.T) {
	var nodes []*corev1.Node
	for i := range 40 {
		nodes = append(nodes, Node(fmt.Sprint("n", i), "T4", 1))
	}
	r := newRig(t, nodes...).virtual().start()
	r.refused(Pod("p", Want{"example.com/a": "1", "example.com/b": "1", "example.com/c": "1"}), "")
	require.Equal(t, []explanation.Refusal{
		{By: "filter NodeResourcesFit", Reason: "Insufficient example.com/a, Insufficient example.com/b, Insufficient example.com/c", Nodes: 40, Example: "n0"},
	}, r.ask("p", explanation.Question{Pod: "p"}).Refusals)
}

func TestTheLineNamesAGroupsMembersAndTheNodesThatAreKept(t *testing.T) {
	r := newRig(t, Node("n", "H100", 2)).virtual().start()
	r.placed(Pod("runs", wholeCard))
	r.create(gang("g", 2)...)
	r.awaitReason("g", "There is no room for all 2 pods of its group at once; wait for pods")
	var line []explanation.Waiter
	r.eventually("room is kept", func() bool {
		r.pass(10 * time.Second)
		r.onLoop(func() { line = r.core.Line() })
		return line[0].RoomKept
	})
	require.ElementsMatch(t, []string{"g-0", "g-1"}, line[0].Members)
	require.Equal(t, []string{"n"}, line[0].KeptOn)
	require.Equal(t, "There is no room for all 2 pods of its group at once; it starts once the pods in its way have ended.", line[0].Summary)
}
