package audit

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func placed(name string, want testkit.Want, row string) *corev1.Pod {
	pod := testkit.Pod(name, want)
	pod.UID, pod.Spec.NodeName, pod.Annotations["hami.io/vgpu-devices-allocated"] = types.UID(name), "n", row
	return pod
}

func auditor() *Auditor {
	return New([]*corev1.Node{testkit.Registered("n", hal.NVIDIA, `[
		{"id":"a","count":2,"devmem":1000,"devcore":100,"type":"NVIDIA A10","health":true},
		{"id":"sick","count":2,"devmem":1000,"devcore":100,"type":"NVIDIA A10"}]`)}, true)
}

func TestEachKindOfViolationIsFound(t *testing.T) {
	elsewhere, picky := placed("p", nil, ""), placed("p", testkit.GPU(1, 1, 0), "a,NVIDIA,1,0:;")
	elsewhere.Spec.NodeName, picky.Annotations["nvidia.com/use-gputype"] = "gone", "T4"
	for want, pods := range map[string][]*corev1.Pod{
		"memory of card a on node n to 1001 of 1000": {placed("p", testkit.GPU(1, 500, 0), "a,NVIDIA,500,0:;"), placed("q", testkit.GPU(1, 501, 0), "a,NVIDIA,501,0:;")},
		"cores of card a on node n to 120 of 100":    {placed("p", testkit.GPU(1, 1, 60), "a,NVIDIA,1,60:;"), placed("q", testkit.GPU(1, 1, 60), "a,NVIDIA,1,60:;")},
		"slots of card a on node n to 3 of 2": {
			placed("p", testkit.GPU(1, 1, 0), "a,NVIDIA,1,0:;"), placed("q", testkit.GPU(1, 1, 0), "a,NVIDIA,1,0:;"), placed("r", testkit.GPU(1, 1, 0), "a,NVIDIA,1,0:;"),
		},
		"cpu on node n to 128001 of 128000":     {placed("p", testkit.Want{}.CPU(128_001), "")},
		"asks for 1 cards and has 0":            {placed("p", testkit.GPU(1, 0, -1), "")},
		"asks for 1000 MiB and 100 cores":       {placed("p", testkit.GPU(1, 0, -1), "a,NVIDIA,999,100:;")},
		`card "sick", which is unknown`:         {placed("p", testkit.GPU(1, 1, 0), "sick,NVIDIA,1,0:;")},
		`card "a", which is unknown, unhealthy`: {placed("p", testkit.GPU(2, 1, 0), "a,NVIDIA,1,0:a,NVIDIA,1,0:;")},
		"or of the wrong model":                 {picky},
		"node gone, which does not exist":       {elsewhere},
		`moved from node n to "gone"`:           {placed("p", nil, ""), elsewhere},
	} {
		a := auditor()
		for _, pod := range pods {
			a.Observe(pod, false)
		}
		require.Len(t, a.Violations, 1, want)
		require.Contains(t, strings.Join(a.Violations, "\n"), want)
	}
}

func TestACardIsFreeOnlyOnceItsPodHasEnded(t *testing.T) {
	a, whole := auditor(), func(name string) *corev1.Pod { return placed(name, testkit.GPU(1, 0, -1), "a,NVIDIA,1000,100:;") }
	done := whole("p")
	done.Status.Phase = corev1.PodSucceeded
	a.Observe(whole("p"), false)
	a.Observe(done, false)
	a.Observe(done, true)
	a.Observe(whole("q"), false)
	require.Empty(t, a.Violations)

	a.Observe(whole("r"), false)
	a.Observe(whole("q"), true)
	require.Len(t, a.Violations, 2, "memory and cores, though the excess is over")
}

func TestMemoryInPercentIsAShareOfTheCard(t *testing.T) {
	percent := func(amount string) testkit.Want {
		return testkit.GPU(1, 0, -1).With("nvidia.com/gpumem-percentage", amount)
	}
	for _, c := range []struct {
		want testkit.Want
		row  string
	}{
		{percent("40"), "a,NVIDIA,400,0:;"},
		{percent("100"), "a,NVIDIA,1000,100:;"},
		{percent("0"), "a,NVIDIA,1000,100:;"},
		{percent("40").With("nvidia.com/gpumem", "300"), "a,NVIDIA,300,0:;"},
		{percent("40").With("nvidia.com/gpucores", "150"), "a,NVIDIA,400,100:;"},
	} {
		a := auditor()
		a.Observe(placed("p", c.want, c.row), false)
		require.Empty(t, a.Violations, c.row)
	}

	a := auditor()
	a.Observe(placed("p", percent("40"), "a,NVIDIA,400,0:;"), false)
	a.Observe(placed("q", percent("61"), "a,NVIDIA,600,0:;"), false)
	require.Equal(t, []string{
		`pod q asks for 610 MiB and 0 cores, and has "a,NVIDIA,600,0"`, "pod q takes memory of card a on node n to 1010 of 1000",
	}, a.Violations)
}

func TestAnAdoptedPodHoldsWhatItsAllocationSays(t *testing.T) {
	for memory, violations := range map[int64]int{700: 0, 701: 1} {
		a := auditor()
		a.Adopt(placed("theirs", testkit.GPU(1, 0, -1), "a,NVIDIA,300,0:;"))
		a.Adopt(placed("faulty", testkit.GPU(1, 0, -1), ""))
		a.Observe(placed("ours", testkit.GPU(1, memory, 0), fmt.Sprintf("a,NVIDIA,%d,0:;", memory)), false)
		require.Len(t, a.Violations, violations)
	}
}
