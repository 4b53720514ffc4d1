package simnode

import (
	"testing"

	"github.com/stretchr/testify/require"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"

	"github.com/inlay-scheduler/inlay/hal"
)

func TestANodeHasItsVendorsLabelsUnlessItsOwnSayOtherwise(t *testing.T) {
	want := map[string]map[string]string{
		"H100": {
			"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.count": "2", "nvidia.com/gpu.memory": "81559",
			"nvidia.com/gpu.family": "hopper", "nvidia.com/gpu.compute.major": "9", "nvidia.com/gpu.present": "own",
		},
		"T4":      {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/gpu.family": "turing", "nvidia.com/gpu.compute.minor": "5"},
		"MI300X":  {"amd.com/gpu.product-name": "AMD_Instinct_MI300X", "amd.com/gpu.vram": "192G", "amd.com/gpu.device-id": "74a1"},
		"K100_AI": {"hygon.com/dcu": "true", "hygon.com/dcu.name": "K100_AI"},
	}
	for _, card := range hal.Catalogue() {
		node, err := Spec{Name: "n", Card: card, Cards: 2, Labels: map[string]string{"nvidia.com/gpu.present": "own"}}.Node(t.Context())
		require.NoError(t, err)
		require.Empty(t, metavalidation.ValidateLabels(node.Labels, nil))
		for key, value := range want[card.Name] {
			require.Equal(t, value, node.Labels[key], key)
		}
	}
}
