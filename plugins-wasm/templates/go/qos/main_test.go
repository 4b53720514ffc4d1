package main

import (
	"slices"
	"testing"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestAQuotaIsHalvedAndComesBack(t *testing.T) {
	node, err := sdk.NewTestNode(manifest, policy{}, "")
	if err != nil {
		t.Fatal(err)
	}
	container := &sdk.QosContainer{CpuMilli: 2000, PeriodUs: 100_000, QuotaUs: sdk.NoQuota, OriginalQuotaUs: sdk.NoQuota}
	var quotas []int64
	for _, value := range []float64{7000, 100, 100, 100} {
		rule := &sdk.QosRule{Watermark: 6000, Throttles: true, Candidates: []uint32{0}, Samples: []*sdk.Sample{{Value: value}}}
		plan := node.Plan(&sdk.QosQuery{Rules: []*sdk.QosRule{rule}, Pods: []*sdk.QosPod{{Containers: []*sdk.QosContainer{container}}}})
		for _, quota := range plan.Quotas {
			container.QuotaUs, container.Lowered = quota.QuotaUs, true
		}
		quotas = append(quotas, container.QuotaUs)
	}
	if want := []int64{100_000, 100_000, 100_000, sdk.NoQuota}; !slices.Equal(quotas, want) {
		t.Errorf("got %v, want %v", quotas, want)
	}
}
