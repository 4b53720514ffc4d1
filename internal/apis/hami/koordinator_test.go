package hami_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// koordinatorPod takes limits such as "gpu-core=50". One with no prefix has Koordinator's.
func koordinatorPod(limits string) *corev1.Pod {
	want := testkit.Want{}
	for item := range strings.FieldsSeq(limits) {
		name, amount, _ := strings.Cut(item, "=")
		if !strings.Contains(name, "/") {
			name = "koordinator.sh/" + name
		}
		want[corev1.ResourceName(name)] = amount
	}
	return testkit.Pod("p", want)
}

func TestKoordinatorsResourcesBecomeTheVendors(t *testing.T) {
	vendors := hami.DefaultVendors()
	for limits, want := range map[string]string{
		"gpu=30":                                        "1 cards, 0 MiB, 30% memory, 30% cores",
		"gpu=100":                                       "1 cards, 0 MiB, 100% memory, 100% cores",
		"gpu=400":                                       "4 cards, 0 MiB, 100% memory, 100% cores",
		"gpu-core=50 gpu-memory=4Gi":                    "1 cards, 4096 MiB, 0% memory, 50% cores",
		"gpu-core=50 gpu-memory-ratio=60":               "1 cards, 0 MiB, 60% memory, 50% cores",
		"gpu-core=200 gpu-memory-ratio=200":             "2 cards, 0 MiB, 100% memory, 100% cores",
		"gpu-memory=1G":                                 "1 cards, 954 MiB, 0% memory, 0% cores",
		"gpu-memory-ratio=100":                          "1 cards, 0 MiB, 100% memory, 0% cores",
		"gpu.shared=2 gpu-core=150 gpu-memory=8Gi":      "2 cards, 4096 MiB, 0% memory, 75% cores",
		"gpu.shared=3 gpu-memory-ratio=90 gpu=0":        "3 cards, 0 MiB, 30% memory, 0% cores",
		"gpu=0 nvidia.com/gpu=2 nvidia.com/gpumem=1000": "2 cards, 1000 MiB, 0% memory, 0% cores",
	} {
		pod := koordinatorPod(limits)
		// As in a manifest, once admitted, and once admitted again.
		for range 3 {
			requests, err := vendors.Requests(pod)
			require.NoError(t, err, limits)
			require.Len(t, requests, 1, limits)
			r := requests[0]
			require.Equal(t, want, fmt.Sprintf("%d cards, %d MiB, %d%% memory, %d%% cores", r.Count, r.MemoryMib, r.MemoryPercent, r.CorePercent), limits)
			vendors[0].Translate(&pod.Spec.Containers[0])
			pod.ResourceVersion = "1"
		}
	}
}

func TestAMixtureOfKoordinatorsResourcesSaysWhatIsWrong(t *testing.T) {
	vendors := hami.DefaultVendors()
	for limits, want := range map[string]string{
		"gpu=150":                            "above 100 it counts whole cards",
		"gpu=-1":                             "write a number from 1 to 25600",
		"gpu-memory=1E":                      "write a number from 1 to",
		"gpu-memory=8000":                    "it counts bytes",
		"gpu=50 gpu-core=50":                 "is both cores and memory",
		"gpu=50 gpu.shared=1":                "is both cores and memory",
		"gpu-core=50":                        "gpu-core gives no memory",
		"gpu.shared=2":                       "gpu.shared gives no memory",
		"gpu-memory=1Gi gpu-memory-ratio=10": "both give the memory",
		"gpu.shared=2 gpu-memory-ratio=51":   "cannot be divided evenly over 2 cards",
		"gpu.shared=2 gpu-memory-ratio=300":  "with at most 100 each",
		"gpu=100 nvidia.com/gpu=1":           "koordinator.sh/gpu cannot be mixed with nvidia.com/gpu;",
		"gpu=50 nvidia.com/gpumem=1000":      "cannot be mixed with nvidia.com/gpumem;",
	} {
		pod := koordinatorPod(limits)
		vendors[0].Translate(&pod.Spec.Containers[0])
		requests, err := vendors.Requests(pod)
		require.ErrorContains(t, err, want, limits)
		require.Len(t, requests, 1, "a pod that runs holds a card all the same")
	}
	stored := koordinatorPod("gpu=50")
	stored.ResourceVersion = "1"
	_, err := vendors.Requests(stored)
	require.ErrorContains(t, err, "turn on Inlay's pod webhook")
}
