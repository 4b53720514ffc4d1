// This Inlay plugin halves the CPU of a rule's candidates while the rule is high, and gives it all back after three
// calm samples. It replaces the built-in qos plugin.
package main

import (
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

var manifest = sdk.Manifest{Name: "my-plugin", Version: "0.1.0"}

func init() { sdk.RegisterQos(manifest, policy{}) }

type policy struct{}

// Plan keeps nothing in the plugin. The state, a byte for each calm sample, comes back with the next query.
func (policy) Plan(query *sdk.QosQuery) *sdk.QosPlan {
	high := slices.IndexFunc(query.Rules, func(r *sdk.QosRule) bool {
		return r.Throttles && !r.Preview && slices.ContainsFunc(r.Samples, r.High)
	})
	plan := &sdk.QosPlan{UnderPressure: high >= 0}
	if high < 0 && len(query.State) < 2 {
		plan.State = append(slices.Clone(query.State), 0)
		return plan
	}
	for i, pod := range query.Pods {
		for j, container := range pod.Containers {
			half := max(sdk.MinQuota, int64(container.CpuMilli)*container.PeriodUs/2000)
			quota := &sdk.QosQuota{Pod: uint32(i), Container: uint32(j), QuotaUs: container.OriginalQuotaUs}
			switch {
			case container.Refused:
			case high < 0 && container.Lowered:
				plan.Quotas = append(plan.Quotas, quota)
			case high >= 0 && slices.Contains(query.Rules[high].Candidates, uint32(i)) && sdk.QuotaBelow(half, container.QuotaUs):
				quota.QuotaUs, quota.Rule = half, uint32(high)
				plan.Quotas = append(plan.Quotas, quota)
			}
		}
	}
	return plan
}

// A module's main function never runs.
func main() {}
